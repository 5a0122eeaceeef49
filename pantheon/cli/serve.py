"""`pantheon serve mcp`, `acp` and `web`. A server is imported only once it has been chosen."""

import argparse
import asyncio
from dataclasses import replace
from pathlib import Path

from pantheon._launch.platforms import platform_agent
from pantheon._runtime.lazy import require_extra
from pantheon.agent import Agent
from pantheon.cli.flags import add_agent_flags, choices_from
from pantheon.cli.reporting import DONE, say
from pantheon.cli.signals import run_until_stopped
from pantheon.config.projects import settings_in
from pantheon.core.errors import UsageError
from pantheon.registry.targets import load_agent
from pantheon.serve.guards import LOOPBACK, TOKEN_VARIABLE, Guards
from pantheon.serve.process import Wire, claim_stdio

_MCP_PORT = 8765
_WEB_PORT = 8700


def add_arguments(parser: argparse.ArgumentParser, server: str) -> None:
    parser.set_defaults(server=server)
    if server == "mcp":
        parser.add_argument(
            "targets", nargs="*", metavar="TARGET", help="a bundle, MODULE:CLASS or FILE.py:CLASS"
        )
    if server != "acp":
        parser.add_argument(
            "--workspace", type=Path, metavar="FOLDER", help="where the tools work (default: here)"
        )
        title = "HTTP, in place of standard input and output" if server == "mcp" else "HTTP"
        group = parser.add_argument_group(title)
        if server == "mcp":
            group.add_argument("--http", action="store_true", help="serve streamable HTTP")
        port = _MCP_PORT if server == "mcp" else _WEB_PORT
        group.add_argument("--host", help=f"the address to listen on (default: {LOOPBACK})")
        group.add_argument("--port", type=int, help=f"0 picks a free one (default: {port})")
        group.add_argument(
            "--allow-host", action="append", metavar="NAME", help="a name that clients reach it by"
        )
    if server == "web":  # For MCP they stay None, to tell whether they were given without --http.
        parser.set_defaults(host=LOOPBACK, port=_WEB_PORT)
    add_agent_flags(parser)


def main(args: argparse.Namespace) -> int:
    return {"acp": _serve_acp, "mcp": _serve_mcp, "web": _serve_web}[args.server](args)


def _serve_mcp(args: argparse.Namespace) -> int:
    require_extra("mcp", "mcp")
    if not (args.targets or args.toolsets or args.agent):
        raise UsageError("Name what to serve, as in: pantheon serve mcp file tools.py:MyTools")
    if not args.http and (args.host or args.port is not None or args.allow_host):
        raise UsageError("--host, --port and --allow-host go with --http.")
    folder = _workspace(args)
    wire = None if args.http else _claim_stdio(args)
    choices = choices_from(args)
    if args.targets:
        choices = replace(choices, toolsets=(*args.targets, *(choices.toolsets or ())))
    agent = platform_agent(
        "mcp",
        choices,
        workspace=lambda _: folder,
        settings=settings_in(folder),
        without_model="defer",
        store=False,
        default_idle_timeout=None,  # State lasts as long as the client's session.
    )
    from pantheon.serve.mcp.http import PATH, serve_http
    from pantheon.serve.mcp.server import serve_stdio

    if wire is not None:
        run_until_stopped(serve_stdio(agent, wire))
        return DONE
    guards = _guards(args)
    with guards.listen(_MCP_PORT if args.port is None else args.port) as listener:

        def announce() -> None:
            token = guards.token if guards.token_is_new else "$PANTHEON_TOKEN"
            say(f"Serving MCP at {guards.url(listener)}{PATH}")
            say(f"Clients must send the header  Authorization: Bearer {token}")

        run_until_stopped(serve_http(agent, guards, listener, announce))
    return DONE


def _claim_stdio(args: argparse.Namespace) -> Wire:
    if args.trace == "-":
        raise UsageError("Standard output carries the protocol. Give --trace a file.")
    return claim_stdio()


def _guards(args: argparse.Namespace) -> Guards:
    return Guards(LOOPBACK if args.host is None else args.host, allow_hosts=args.allow_host or ())


def _workspace(args: argparse.Namespace) -> Path:
    folder: Path = (args.workspace or Path()).expanduser().resolve()
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Check --workspace.")
    return folder


def _serve_acp(args: argparse.Namespace) -> int:
    require_extra("acp", "acp")
    from pantheon.serve.acp.server import ask_editor, serve_acp

    choices, wire = choices_from(args), _claim_stdio(args)
    own = load_agent(choices.agent) if choices.agent else None

    def agent_in(folder: Path) -> Agent:
        # With no model, the first prompt says so: an editor shows that, but hides an early exit.
        return platform_agent(
            "acp", choices, approve=ask_editor, workspace=folder, without_model="defer", agent=own
        )

    run_until_stopped(serve_acp(agent_in, wire))
    return DONE


def _serve_web(args: argparse.Namespace) -> int:
    from pantheon.serve.web.server import listening
    from pantheon.serve.web.service import PLATFORM

    folder, choices = _workspace(args), choices_from(args)
    guards = _guards(args)
    agent = platform_agent(PLATFORM, choices, workspace=folder)

    async def serve() -> None:
        async with listening(agent, guards, args.port, choices) as site:
            # A lasting token stays out of logs.
            own = f"{site.url} and sign in with ${TOKEN_VARIABLE}"
            say(f"Open {site.link if guards.token_is_new else own}")
            say(f"The tools work in {folder}. Ctrl-C stops the server.")
            await asyncio.Event().wait()

    run_until_stopped(serve())
    return DONE
