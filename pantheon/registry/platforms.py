"""The agent that a front end talks to."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal

from pantheon.agent import Agent
from pantheon.agent.attachments import Source
from pantheon.agent.variants import variant
from pantheon.config.arguments import arguments_for
from pantheon.config.entries import Entry, SettingsError
from pantheon.config.settings import Name, Settings
from pantheon.core.errors import ModelError, UsageError
from pantheon.core.events import PendingCall
from pantheon.core.home import home
from pantheon.core.messages import Reply
from pantheon.models.choice import model, resolve_model
from pantheon.pipeline.policy import Approver, Policy, Rule
from pantheon.registry.bundles import Bundle
from pantheon.registry.catalog import REST, Catalog
from pantheon.registry.selection import Selection, select
from pantheon.registry.targets import load_agent
from pantheon.toolset.context import Context
from pantheon.toolset.spec import EFFECTS, ToolSpec

ASKED = ("write", "execute", "desktop")
INSTRUCTIONS = "You are a helpful assistant. Use the tools when they help, and answer briefly."


@dataclass(frozen=True, slots=True)
class Choices:
    """What the flags chose. It is plain data, so it can be sent to another process.

    Attributes:
        agent: `module:name` of the user's own agent.
        toolsets: None leaves the choice to the environment, the settings and the platform.
        trace: A path, or `-` for standard output.
        yes: Approve whatever would be asked about. What the policy denies stays denied.
    """

    model: str | None = None
    agent: str | None = None
    toolsets: tuple[str, ...] | None = None
    disabled_toolsets: tuple[str, ...] = ()
    sandbox: bool = False
    trace: str | None = None
    yes: bool = False


def platform_agent(
    platform: str,
    choices: Choices | None = None,
    *,
    approve: Approver | None = None,
    workspace: Path | Callable[[Context[Any]], Path] | None = None,
    without_model: Literal["refuse", "defer", "embedded"] = "refuse",
    store: bool = True,
    settings: Settings | None = None,
    agent: Agent | None = None,
    **changes: Any,
) -> Agent:
    """Return a front end's agent. Close it when done.

    Args:
        platform: One of `PLATFORMS`. It picks the bundle, the settings and the store.
        choices: From the flags.
        approve: Asks the person. Without it, a run pauses.
        workspace: The folder that the toolsets work in. A function gives each conversation its
            own instances, in the folder that it returns.
        without_model: If none is named and no key is set: raise now, raise at the first request,
            or use the embedded model.
        store: Whether to keep conversations.
        settings: In place of the settings file.
        agent: In place of `choices.agent`.
        **changes: For `variant`, such as `may_pause=False` or `idle_timeout=None`.
    """
    choices, catalog = choices or Choices(), Catalog(settings)
    settings = catalog.settings
    own = agent or (load_agent(choices.agent) if choices.agent else None)
    base = own or Agent("pantheon", settings.instructions or INSTRUCTIONS)
    selection = select(
        catalog, None if own else platform, choices.toolsets, choices.disabled_toolsets
    )
    sandbox = choices.sandbox or settings.sandbox
    if own is not None:
        changes.setdefault("tool_filter", _not_disabled(selection))
        if sandbox:
            _refuse_unconfined(own)
    if choices.yes or approve:
        changes["approve"] = _approve_all if choices.yes else approve
    return variant(
        base,
        toolsets=_toolsets(selection, workspace, sandbox),
        # An MCP client asks its own user, going by each tool's annotations.
        policy=platform_policy(catalog, () if platform == "mcp" else ASKED, strict=own is None),
        store=_store(platform, settings) if store else None,
        trace=sys.stdout if choices.trace == "-" else choices.trace,
        model=_model(choices, base, settings, without_model),
        **changes,
    )


def platform_policy(catalog: Catalog, asked: Iterable[str] = ASKED, *, strict: bool) -> Policy:
    """Return the policy that asks before some effects, with the rules of the settings.

    If `strict`, a rule that looks like a misspelling is an error, since it would guard nothing.
    """
    saved = catalog.settings.policy
    ask, deny, allow = (
        [_rule(catalog, name, strict) for name in saved.get(key, ())]
        for key in ("ask", "deny", "allow")
    )
    if commands := saved.get("allow_commands"):
        allow.append(Policy.command(*(name.text for name in commands)))
    return Policy(ask=[*asked, *ask], deny=deny, allow=allow)


def saved_model(entry: Entry) -> Any:
    """Return what the `model` setting means: names, or `{name: ..., base_url: ...}` items."""
    models = []
    for item in entry.items():
        try:
            if isinstance(item.value, dict):
                models.append(model(**arguments_for(model, item)))
            else:
                models += [model(name) for name in item.names()]
        except SettingsError:
            raise
        except UsageError as error:
            raise item.error(str(error)) from None
    return models or None


def _rule(catalog: Catalog, name: Name, strict: bool) -> Rule:
    """Return a rule that also holds for an agent's own toolsets, and need not match any."""
    if name.text in EFFECTS:
        return name.text
    try:
        picks = catalog.resolve(name, removing=True)
    except UsageError:
        known = [*EFFECTS, *catalog.names(), *catalog.tool_names()]
        close = get_close_matches(name.text.lower(), known, n=1, cutoff=0.85)
        if strict and close and name.entry is not None:
            raise name.entry.error(
                f"No effect, tool or bundle is named {name.text!r}. Did you mean {close[0]!r}?"
            ) from None
        return name.text  # It may be one of the agent's own. If not, the agent warns of it.
    tools = {name.text, *(pick.tool for pick in picks)}
    toolsets = {name.text, *(pick.provider.name for pick in picks if pick.tool == REST)}

    def matches(call: PendingCall) -> bool:
        return call.tool_name in tools or call.toolset in toolsets

    return matches


def _toolsets(
    selection: Selection, workspace: Path | Callable[[Context[Any]], Path] | None, sandbox: bool
) -> Iterable[Source]:
    if not selection.picks:
        return []
    if not callable(workspace):
        return [Bundle("toolsets", selection, folder=workspace, sandbox=sandbox)]

    def toolsets(ctx: Context[Any]) -> Bundle:
        return Bundle("toolsets", selection, folder=workspace(ctx), sandbox=sandbox)

    return [toolsets]


def _not_disabled(selection: Selection) -> Callable[[Context[Any], ToolSpec], bool] | None:
    names = {pick.tool for pick in selection.removed}
    return (lambda _, spec: names.isdisjoint((spec.name, *spec.former_names))) if names else None


def _refuse_unconfined(agent: Agent) -> None:
    """A sandbox that was asked for must not quietly leave the agent's own shell outside it."""
    for spec in agent._settings().toolbox.known_specs().values():
        place = getattr(spec.owner, "_place", None)
        is_builtin = spec.origin.startswith("pantheon.toolsets.")
        if is_builtin and spec.effect == "execute" and (place is None or place.host.local):
            raise UsageError(
                f"The sandbox cannot confine the toolset {spec.toolset!r}, which the agent made "
                "itself. Give that toolset host=SandboxHost(path), or add it with --toolsets."
            )


def _store(platform: str, settings: Settings) -> str | Path:
    if not settings.store:
        return home() / "conversations" / f"{platform}.db"
    text = settings.store.text()
    return text if "://" in text else home() / os.path.expanduser(text)


def _model(choices: Choices, base: Agent, settings: Settings, without_model: str) -> Any:
    chosen: Any = [name for name in (choices.model or "").split(",") if name.strip()] or None
    chosen = chosen or base._settings().model
    if chosen is None and not os.environ.get("PANTHEON_MODEL", "").strip():
        chosen = saved_model(settings.model)
    try:
        return resolve_model(chosen, embedded_default=without_model == "embedded")
    except ModelError as error:
        if without_model != "defer":
            raise
        return _NoModel(str(error))


async def _approve_all(_: PendingCall) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class _NoModel:
    reason: str
    name: str = "none"

    async def respond(self, *_: object, **__: object) -> Reply:
        raise ModelError(self.reason)
