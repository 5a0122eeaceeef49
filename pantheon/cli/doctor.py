"""`pantheon doctor`: what is missing, and how to get it. It asks nothing of the internet."""

import argparse
import asyncio
import os
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Literal

from pantheon._launch.platforms import platform_policy, saved_model
from pantheon._runtime.home import home
from pantheon._runtime.lazy import install_advice, missing_extra
from pantheon.cli import reporting
from pantheon.config.projects import settings_in
from pantheon.config.settings import PLATFORMS, Settings, settings_path
from pantheon.core.errors import ModelError, PantheonError
from pantheon.core.text import json_text, printable
from pantheon.hosts import SandboxHost
from pantheon.hosts.output import capture
from pantheon.models.choice import resolve_model
from pantheon.models.local.weights import missing_runtime
from pantheon.models.providers import EMBEDDED, find_provider, model_advice
from pantheon.registry.bundles import list_tools
from pantheon.registry.catalog import Catalog
from pantheon.registry.selection import Selection, select

_EXTRAS = {
    "gguf": ("The embedded model, and GGUF files", "xllamacpp", "gguf"),
    "local": ("Other models in this process, on PyTorch", "torch", "transformers"),
    "mcp": ("MCP clients and servers", "mcp"),
    "acp": ("Editors, over ACP", "acp"),
    "bedrock": ("Models on Amazon Bedrock", "botocore"),
    "vertex": ("Models on Vertex AI", "google", "google.auth", "requests"),
    "asgi": ("An agent in your own site", "starlette"),
    "ssh": ("SSHHost", "asyncssh"),
    "postgres": ("Conversations in PostgreSQL", "psycopg"),
    "dask": ("Batches on a cluster", "distributed"),
    "otel": ("OpenTelemetry", "opentelemetry"),
    "telegram": ("The gateway's Telegram channel", "telegram"),
    "discord": ("The gateway's Discord channel", "discord"),
    "slack": ("The gateway's Slack channel", "slack_bolt"),
}


@dataclass(frozen=True, slots=True)
class Finding:
    """`missing` is something optional that is absent, and `broken` is something to mend."""

    group: str
    name: str
    status: Literal["ok", "missing", "broken"]
    detail: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.epilog = "The exit code is 1 if something is broken. What is merely missing is not."


def main(args: argparse.Namespace) -> int:
    findings = list(_examine())
    if args.json:
        print(json_text([asdict(each) for each in findings], indent=2))
    else:
        print(printable("\n".join(_report(findings))))
    return reporting.FAILED if any(e.status == "broken" for e in findings) else reporting.DONE


def _report(findings: list[Finding]) -> Iterator[str]:
    width = max(len(each.name) for each in findings)
    for group in dict.fromkeys(each.group for each in findings):
        yield group
        for each in findings:
            if each.group == group:
                detail = each.detail.replace("\n", "\n" + " " * (width + 13))
                yield f"  {each.status:<7}  {each.name:<{width}}  {detail}".rstrip()
        yield ""
    missing, broken = (sum(e.status == kind for e in findings) for kind in ("missing", "broken"))
    yield f"{broken or 'Nothing'} broken, {missing or 'nothing'} missing."


def _examine() -> Iterator[Finding]:
    yield _home()
    try:
        catalog = Catalog(settings_in())
        for platform in PLATFORMS:
            select(catalog, platform)
        for name in catalog.bundles:
            catalog.resolve(name)
        platform_policy(catalog, strict=True)
    except PantheonError as error:
        yield Finding("Setup", "settings", "broken", reporting.described(error))
        catalog = Catalog(Settings())
    else:
        absent = "" if settings_path().exists() else " does not exist, so the defaults hold"
        yield Finding("Setup", "settings", "ok", f"{settings_path()}{absent}")
    yield from _models(catalog.settings)
    yield asyncio.run(_sandbox())
    if catalog.settings.gateway:
        yield _gateway(catalog.settings)
    yield from _toolsets(catalog)
    for extra, (purpose, *modules) in _EXTRAS.items():
        # One at a time: looking for `google.auth` raises if there is no `google`.
        lack = any(missing_extra(extra, each) for each in modules)
        advice = f". {install_advice(extra)}" if lack else ""
        yield Finding("Extras", extra, "missing" if lack else "ok", purpose + advice)


def _home() -> Finding:
    nearest = next(each for each in (home(), *home().absolute().parents) if each.exists())
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("Setup", "home", "ok", str(home()))
    advice = f"{home()} is not a folder that can be written to. Set PANTHEON_HOME to one."
    return Finding("Setup", "home", "broken", advice)


def _models(settings: Settings) -> Iterator[Finding]:
    try:
        saved = None if os.environ.get("PANTHEON_MODEL") else saved_model(settings.model)
        chosen = [resolve_model(each) for each in saved or ()]
        names = os.environ.get("PANTHEON_MODEL", "").split(",")
        chosen = chosen or [resolve_model(name) for name in names if name.strip()]
        chosen = chosen or [resolve_model(None, embedded_default=False)]
    except ModelError:
        has_embedded = not _lacking(EMBEDDED)
        start = f"None is named, so a chat uses the small {EMBEDDED}" if has_embedded else "None"
        yield Finding("Setup", "model", "missing", f"{start}.\n{model_advice()}")
        return
    except PantheonError as error:
        yield Finding("Setup", "model", "broken", reporting.described(error))
        return
    configured = any(isinstance(each.value, dict) for each in settings.model.items()) and saved
    for model in chosen:
        problem = None if configured else _lacking(model.name)
        detail = f"{model.name}. {problem}" if problem else model.name
        yield Finding("Setup", "model", "broken" if problem else "ok", detail)


def _lacking(name: str) -> str | None:
    prefix, _, source = name.partition("/")
    if prefix == "local":
        return missing_runtime(source)
    provider, _ = find_provider(prefix)
    if provider.needs_key and not (provider.key_in_environment() or provider.url_in_environment()):
        return f"Set {provider.key_variables[0]}."
    return None


async def _sandbox() -> Finding:
    with tempfile.TemporaryDirectory() as folder:
        host = SandboxHost(folder)
        try:
            await capture(host, ["true"], timeout=20)
        except PantheonError as error:
            return Finding("Setup", "sandbox", "missing", str(error))
        finally:
            await host.close()
    return Finding("Setup", "sandbox", "ok", "bubblewrap can isolate commands")


def _gateway(settings: Settings) -> Finding:
    from pantheon.serve.gateway.channels import read_gateway

    try:
        _, channels = read_gateway(settings.gateway)
    except PantheonError as error:
        return Finding("Setup", "gateway", "broken", reporting.described(error))
    return Finding("Setup", "gateway", "ok", ", ".join(each.platform for each in channels))


def _toolsets(catalog: Catalog) -> Iterator[Finding]:
    selection = Selection(catalog, tuple(catalog.resolve("all")))
    listed = asyncio.run(list_tools(selection))
    for provider in selection.providers:
        tools = [each for each in listed if each.provider is provider]
        if reasons := dict.fromkeys(each.reason for each in tools if each.reason):
            broken = any(each.spec is None for each in tools)
            detail = "\n".join(reasons)
            yield Finding("Toolsets", provider.name, "broken" if broken else "missing", detail)
        else:
            yield Finding("Toolsets", provider.name, "ok", provider.description)
