"""What an agent is, as JSON data that can be stored, and a diff of two such records."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import fields
from difflib import unified_diff
from typing import Any

from pantheon._runtime.secrets import hide_secrets_in
from pantheon.agent import Conversation
from pantheon.agent.offers import instructions_for
from pantheon.agent.settings import BaseAgent
from pantheon.core.messages import Json, ToolDefinition
from pantheon.models.options import Options
from pantheon.pipeline.output import TypedOutput
from pantheon.pipeline.rendering import as_json
from pantheon.toolset.spec import ToolSpec

_ENVIRONMENT = re.compile(r"\s*<environment>(?:(?!<environment>).)*?</environment>", re.DOTALL)

# These say how a model is reached and paid for, and may hold keys. They change no reply.
_CONNECTION = (
    *("base_url", "api_key", "headers", "timeout", "max_retries"),
    *("prices", "region", "project"),
)


def without_environment(text: str) -> str:
    """Drop each `<environment>…</environment>` block, which holds the date and the like."""
    return _ENVIRONMENT.sub("", text).strip() if "</environment>" in text else text


def setup_record(instructions: str, tools: Iterable[ToolDefinition | ToolSpec]) -> Json:
    """Return what a model is told before any prompt, without the environment or any secret."""
    described = {t.name: {"description": t.description, "parameters": t.parameters} for t in tools}
    record = {"instructions": without_environment(instructions), "tools": described}
    hidden: Json = hide_secrets_in(record)
    return hidden


def model_label(choice: Any) -> str:
    """Name a model with the options that shape its replies. With none chosen, it is empty."""
    if choice is None:
        return ""
    if isinstance(choice, str | os.PathLike):
        return str(choice).strip()
    several = getattr(choice, "_pantheon_alternatives", choice)
    if isinstance(several, list | tuple):
        return ", ".join(map(model_label, several))
    name = str(getattr(choice, "name", type(choice).__name__))
    held = getattr(choice, "__dict__", {}).values()
    if (options := next((each for each in held if isinstance(each, Options)), None)) is None:
        return name
    usual = Options()
    changed = {
        field.name: value
        for field in fields(options)
        if field.name not in _CONNECTION
        and (value := getattr(options, field.name)) != getattr(usual, field.name)
    }
    shown = json.dumps(hide_secrets_in(as_json(changed)), sort_keys=True)
    return f"{name} {shown}" if changed else name


async def fingerprint(
    agent: BaseAgent, *, deps: Any = None, found: list[ToolSpec] | None = None
) -> Json:
    """Return an agent's `instructions` and `tools`, and what else it sets that shapes a reply.

    That is its `model`, `output`, `tool_choice`, `sampling` and `delegates`, each only if it has
    any. No model is asked and nothing is stored, but toolsets are set up to learn their tools.
    Those tools, and its delegates', are added to `found`.
    """
    return await _fingerprint(agent, deps, (), [] if found is None else found)


async def _fingerprint(
    agent: BaseAgent, deps: Any, callers: tuple[object, ...], found: list[ToolSpec]
) -> Json:
    talk: Conversation = Conversation(agent, deps=deps, recorded=False)
    try:
        async with talk._using() as state:
            settings, offer = state.settings, await state.offered()
            told = await instructions_for(
                settings.instructions, state.toolsets, offer, state.ctx, settings.policies
            )
    finally:
        await talk.end()
    specs = {**offer.shown, **offer.deferred}.values()
    callers, delegates = (*callers, settings.toolbox), {}
    found += specs
    for spec in specs:
        find = getattr(spec.owner, "_pantheon_agent_settings", None)
        if find and (below := find()).toolbox not in callers:
            delegates[spec.name] = await _fingerprint(BaseAgent(below), deps, callers, found)
    more = {
        "model": model_label(settings.model),
        "output": None if settings.output is None else TypedOutput(settings.output).schema,
        "tool_choice": settings.tool_choice,
        "sampling": settings.sampling,
        "delegates": delegates,
    }
    record: Json = as_json(setup_record(told, specs) | {k: v for k, v in more.items() if v})
    return record


def changes(before: Json, after: Json) -> list[str]:
    """Return a sentence, with a diff, for each difference between two records. Any key counts."""
    return list(_changes(before, after, ""))


def _changes(before: Json, after: Json, whose: str) -> Iterator[str]:
    for key in {**before, **after}:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if key == "tools":
            yield from _tool_changes(old or {}, new or {}, whose)
        elif key == "delegates":
            for name in [name for name in old or {} if name in (new or {})]:
                yield from _changes(before[key][name], after[key][name], f" of {name!r}{whose}")
        else:
            yield _diff(f"The {key}{whose} changed:", old, new)


def _tool_changes(before: Json, after: Json, whose: str) -> Iterator[str]:
    for name in {**before, **after}:
        if name not in before or name not in after:
            yield f"The tool {name!r}{whose} {'is new' if name in after else 'is gone'}."
            continue
        for key, word in (("description", "description"), ("parameters", "schema")):
            if (old := before[name].get(key)) != (new := after[name].get(key)):
                yield _diff(f"The {word} of the tool {name!r}{whose} changed:", old, new)


def _diff(heading: str, old: object, new: object) -> str:
    def lines(value: object) -> list[str]:
        if not isinstance(value, str | None):
            value = json.dumps(value, indent=1, sort_keys=True, ensure_ascii=False)
        return value.split("\n") if value else []

    diff = unified_diff(lines(old), lines(new), "recorded", "now", lineterm="")
    return "\n".join([heading, *diff])
