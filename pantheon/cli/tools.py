"""`pantheon tools`: the picker, and listing and calling tools."""

import argparse
import asyncio
import contextlib
import shutil
import sys
from collections.abc import Sequence

from pantheon.cli import reporting
from pantheon.cli.flags import add_agent_flags, choices_from
from pantheon.cli.signals import cancelled_by_signals
from pantheon.config.projects import settings_in
from pantheon.config.settings import PLATFORMS, settings_path
from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.messages import Json, ToolResult
from pantheon.core.text import json_text, printable, shorten
from pantheon.registry.automatic import SKILL_TOOLS
from pantheon.registry.bundles import ToolListing, list_tools
from pantheon.registry.catalog import REST, Catalog
from pantheon.registry.selection import removed_by_project, select, with_automatic


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no action, it opens a full-screen picker that saves to the settings."
    actions = parser.add_subparsers(dest="action", metavar="ACTION")
    listing = actions.add_parser("list", help="show the tools that flags and settings select")
    listing.add_argument("--platform", choices=PLATFORMS, default="cli", metavar="NAME")
    add_agent_flags(listing, without=["model", "agent", "sandbox", "trace", "max-cost", "yes"])
    bundles = actions.add_parser("bundles", help="show every name that --toolsets takes")
    calling = actions.add_parser("call", help="call one tool, as a model would")
    calling.add_argument("name", metavar="NAME")
    calling.add_argument(
        "arguments", metavar="JSON", nargs="?", default="{}", help="its arguments; - reads them"
    )
    add_agent_flags(calling)
    for each in (listing, bundles, calling):
        each.add_argument("--json", action="store_true", help="print JSON")


def main(args: argparse.Namespace) -> int:
    if args.action is None:
        if not (sys.stdin.isatty() and sys.stdout.isatty()):
            raise UsageError("The picker needs a terminal. Use `pantheon tools list` instead.")
        from pantheon.cli.picker import Picker, everything_in

        catalog = Catalog()
        if Picker(catalog, asyncio.run(everything_in(catalog))).run():
            print(f"Saved to {settings_path()}.")
        return reporting.DONE
    return {"list": _list, "bundles": _bundles, "call": _call}[args.action](args)


def _list(args: argparse.Namespace) -> int:
    selection = select(
        Catalog(settings_in()), args.platform, args.toolsets, args.disabled_toolsets or ()
    )
    listed = asyncio.run(list_tools(with_automatic(selection, args.platform, None)))
    if args.json:
        print(json_text([_as_json(each) for each in listed], indent=2))
    elif not listed:
        reporting.say("No tool is selected. `pantheon tools bundles` lists what there is.")
    else:
        rows = [
            (each.name, each.provider.name, *_effect_and_summary(each, above))
            for each, above in zip(listed, [None, *listed], strict=False)
        ]
        _print_table([("TOOL", "TOOLSET", "EFFECT", "DESCRIPTION"), *rows])
    return reporting.DONE


def _as_json(tool: ToolListing) -> Json:
    return {
        "name": tool.name,
        "toolset": tool.provider.name,
        "available": tool.reason is None,
        "reason": tool.reason,
        "effect": tool.spec and tool.spec.effect,
        "description": tool.spec and tool.spec.description,
        "parameters": tool.spec and tool.spec.parameters,
    }


def _effect_and_summary(tool: ToolListing, above: ToolListing | None) -> tuple[str, str]:
    if tool.reason is not None:
        return "unavailable", "As above." if above and above.reason == tool.reason else tool.reason
    if tool.spec is None:
        return "", "It offers no tools."
    return tool.spec.effect, tool.spec.description.partition("\n")[0]


def _bundles(args: argparse.Namespace) -> int:
    catalog, found = Catalog(settings_in()), []
    for name in catalog.names():
        picks = catalog.resolve(name)
        about = catalog.bundles[name] if name in catalog.bundles else picks[0].provider
        tools = [pick.tool for pick in picks if pick.tool != REST]
        found.append((name, about.description, tools))
    if args.json:
        keys = ("name", "description", "tools")
        print(json_text([dict(zip(keys, each, strict=True)) for each in found], indent=2))
    else:
        rows = [(name, str(len(tools) or "?"), about) for name, about, tools in found]
        _print_table([("BUNDLE", "TOOLS", "DESCRIPTION"), *rows])
    return reporting.DONE


def _call(args: argparse.Namespace) -> int:
    from pantheon._launch.platforms import platform_agent
    from pantheon.cli.turns import open_for_command

    if args.toolsets is None and args.agent is None:
        args.toolsets = [_holder_of(args.name)]
    # Whoever typed the call has approved it. What the policy denies stays denied.
    args.yes = True
    arguments = sys.stdin.read() if args.arguments == "-" else args.arguments
    choices = choices_from(args)
    agent = platform_agent("cli", choices, without_model="defer", store=False)

    async def call() -> ToolResult:
        async with open_for_command(agent, choices):
            return await cancelled_by_signals(agent.call_tool(args.name, arguments))

    try:
        with contextlib.redirect_stdout(sys.stderr):
            result = asyncio.run(call())
    except asyncio.CancelledError:
        return reporting.INTERRUPTED
    if args.json:
        keys = ("tool_name", "outcome", "content")
        print(json_text({key: getattr(result, key) for key in keys}))
    elif result.outcome == "success":
        print(printable(result.content))
    else:
        reporting.say(result.content)
    codes = {"success": reporting.DONE, "denied": reporting.DENIED}
    return codes.get(result.outcome, reporting.FAILED)


def _holder_of(tool: str) -> str:
    """Return the name that selects just this tool, so that nothing else has to start."""
    catalog = Catalog(settings_in())
    if (pick := catalog.find_tool(tool)) is None and tool not in SKILL_TOOLS:
        known = catalog.tool_names()
        advice = did_you_mean(tool, known) or " `pantheon tools list --toolsets all` lists them."
        raise UsageError(f"No tool is named {tool!r}.{advice}")
    if pick in removed_by_project(catalog):
        raise UsageError(f"The tool {tool!r} is disabled in this project's .pantheon/config.yaml.")
    if pick in select(catalog, "cli").removed:
        raise UsageError(f"The tool {tool!r} is disabled. To call it, add: --toolsets {tool}")
    return tool


def _print_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[" ".join(printable(cell).split()) for cell in row] for row in rows]
    widths = [max(len(row[n]) for row in cells) + 2 for n in range(len(cells[0]) - 1)]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for *start, last in cells:
        line = "".join(cell.ljust(width) for cell, width in zip(start, widths, strict=True)) + last
        print(line if "unavailable" in start else shorten(line, max(columns, sum(widths) + 20)))
