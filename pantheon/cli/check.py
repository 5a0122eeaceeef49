"""`pantheon check`: review tools with no model."""

import argparse
import asyncio
import inspect
import json
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from pantheon.agent import Agent, describe
from pantheon.cli import reporting
from pantheon.config.projects import settings_in
from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.messages import Json, ToolDefinition
from pantheon.core.text import json_text, printable
from pantheon.models.schemas import review_tools
from pantheon.registry import targets
from pantheon.registry.bundles import list_tools
from pantheon.registry.catalog import Catalog, all_picks
from pantheon.registry.providers import load_plugin
from pantheon.registry.selection import Selection
from pantheon.toolset.docstrings import read_docstring
from pantheon.toolset.spec import ToolSpec
from pantheon.toolset.unsaved import unsaved_writes

# True of nearly every tool, and nothing that its author could act on.
_ROUTINE = ("`additionalProperties` is dropped", "null becomes `nullable`")
_CHARS_PER_TOKEN = 4
_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}
_SAYS_A_TYPE = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "target", metavar="FILE_OR_MODULE", help="FILE.py, MODULE, either with :NAME, or a bundle"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.epilog = "The exit code is 1 if there is a problem. Notes do not count."


def main(args: argparse.Namespace) -> int:
    specs = list({(each.name, each.origin): each for each in _specs(args.target)}.values())
    if not specs:
        raise UsageError(f"{args.target} has no tools. Mark a ToolSet's methods with @tool.")
    findings = review_tools([ToolDefinition(s.name, s.description, s.parameters) for s in specs])

    def found(tool: str, *, rejected: bool) -> list[str]:
        return [
            f"{'Every provider' if each.provider == 'all' else each.provider}: {each.message}."
            for each in findings
            if each.tool == tool and each.rejected == rejected and each.message not in _ROUTINE
        ]

    tools: list[Json] = [
        {
            "name": spec.name,
            "effect": spec.effect,
            "tokens": _tokens_of(spec),
            "problems": [*_problems_of(spec), *found(spec.name, rejected=True)],
            "notes": [*_unsaved_state(spec), *found(spec.name, rejected=False)],
        }
        for spec in specs
    ]
    overall = found("", rejected=True)
    count = len(overall) + sum(len(tool["problems"]) for tool in tools)
    if args.json:
        print(json_text({"tools": tools, "problems": overall}, indent=2))
    else:
        print(printable(_report(tools, overall, count)))
    return reporting.FAILED if count else reporting.DONE


def _report(tools: list[Json], overall: list[str], count: int) -> str:
    width = max(len(tool["name"]) for tool in tools)
    lines = []
    for tool in tools:
        lines.append(f"{tool['name']:<{width}}  {tool['effect']:<7}  ~{tool['tokens']:,} tokens")
        lines += [f"  problem: {each}" for each in tool["problems"]]
        lines += [f"  note: {each}" for each in tool["notes"]]
    lines += [f"problem: {each}" for each in overall]
    total = sum(tool["tokens"] for tool in tools)
    summary = f"{len(tools)} tool{'s' * (len(tools) != 1)}, about {total:,} tokens a request"
    return "\n".join([*lines, "", f"{summary}, {count or 'no'} problem{'s' * (count != 1)}."])


def _specs(target: str) -> list[ToolSpec]:
    catalog = Catalog(settings_in())
    if not targets.is_target(target) and target in (*catalog.names(), "all"):
        return _offered(Selection(catalog, tuple(catalog.resolve(target))))
    try:
        providers, groups = load_plugin(target)
    except UsageError:
        if not _is_agent(targets.load(target)):
            raise
        providers, groups = [], []
    picks = [*all_picks(providers), *(pick for group in groups for pick in catalog.resolve(group))]
    specs = _offered(Selection(catalog, tuple(picks)))
    loaded = targets.load(target)
    if isinstance(loaded, ModuleType):
        agents = [each for each in vars(loaded).values() if isinstance(each, Agent)]
    else:
        agents = [targets.load_agent(target)] if _is_agent(loaded) else []
    return specs + [s for each in agents for s in describe(each).tools()]


def _is_agent(found: object) -> bool:
    return issubclass(found if isinstance(found, type) else type(found), Agent)


def _offered(selection: Selection) -> list[ToolSpec]:
    listed = asyncio.run(list_tools(selection))
    for each in listed:
        if each.spec is None and each.reason:
            reporting.say(f"The toolset {each.name!r} cannot be reviewed. {each.reason}")
    return [each.spec for each in listed if each.spec]


def _tokens_of(spec: ToolSpec) -> int:
    """Estimate what a tool adds to every request."""
    sent = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    text = json.dumps(sent, ensure_ascii=False, separators=(",", ":"))
    return -(-len(text.encode()) // _CHARS_PER_TOKEN)


def _problems_of(spec: ToolSpec) -> Iterator[str]:
    """Yield what is missing or contradictory in a tool's declaration."""
    if not spec.description.strip():
        yield "It has no description, so a model must guess what it does. Add a docstring."
    properties: Json = spec.parameters.get("properties", {})
    source = _declaration(spec)
    docstring = (source and source.__doc__) or ""
    if source is not None:
        declared = {*properties, *inspect.signature(source).parameters}
        for name in read_docstring(docstring).parameters.keys() - declared:
            advice = did_you_mean(name, properties) or " Remove it, or add the parameter."
            yield f"The docstring describes `{name}`, which is not a parameter.{advice}"
    for name, schema in properties.items():
        if not isinstance(schema, dict):
            continue
        if not schema.get("description") and "$ref" not in schema:
            yield f"The parameter `{name}` has no description."
        if not schema.keys() & _SAYS_A_TYPE:
            yield f"The parameter `{name}` has no type, so a model may send anything."
        said, real = _documented_type(docstring, name), schema.get("type")
        if said in _JSON_TYPES and isinstance(real, str) and _JSON_TYPES[said] != real:
            yield f"The docstring calls `{name}` {said}, but the signature makes it {real}."
    for name in set(spec.parameters.get("required", ())) - properties.keys():
        yield f"`{name}` is required, but is not among the properties."


def _unsaved_state(spec: ToolSpec) -> Iterator[str]:
    """Yield a note for each attribute that a tool changes, and that a restart would lose."""
    path, _, method = spec.origin.rpartition(".")
    cls = type(spec.holder)
    if spec.holder is None:  # It is attached as a class.
        module, _, name = path.rpartition(".")
        cls = getattr(sys.modules.get(module), name, cls)
    for attribute in unsaved_writes(cls, method) if isinstance(cls, type) else ():
        yield (
            f"It changes `self.{attribute}`, which a restart or another worker would lose. If that "
            f"is the conversation's data, declare it in the class as `{attribute}: Saved[...]`."
        )


def _declaration(spec: ToolSpec) -> Any:
    """Return the function or Tool class that a tool's origin names, if it can be found."""
    parts = spec.origin.split(".")
    for length in (len(parts) - 1, len(parts) - 2):
        found: Any = sys.modules.get(".".join(parts[:length]))
        for part in parts[length:]:
            found = getattr(found, part, None)
        if callable(found) and parts[-1] in spec.aliases:
            return found
    return None


def _documented_type(docstring: str, name: str) -> str | None:
    name = re.escape(name)
    styles = rf"^\s*(?:{name} ?\(|{name} : |:type {name}: )(\w+)(?:\[.*\])?(?:, optional)?(?:\)|$)"
    found = re.search(styles, docstring, re.MULTILINE)
    return found[1].lower() if found else None
