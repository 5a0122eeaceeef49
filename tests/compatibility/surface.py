"""What programs can rely on, as facts: `{part: {subject: [fact, ...]}}`.

A later release may add subjects and facts, but not a fact that begins with "needs", which is
something that a program must supply. To pin a new release, add a snapshot beside the others:

    PYTHONPATH=RELEASE python tests/compatibility/surface.py > tests/compatibility/data/NAME.json
"""

import argparse
import asyncio
import contextlib
import dataclasses
import dis
import inspect
import io
import json
import re
import sqlite3
import tempfile
import typing
from importlib import import_module
from pathlib import Path
from unittest import mock

import pantheon
from pantheon import Agent, toolsets
from pantheon.testing import ScriptedModel

TESTS = Path(__file__).parent.parent
TOOLSET_PACKAGES = (
    "automation browser desktop files git knowledge mcp notebook python shell terminal web"
)
MODULES = [
    *("agent", "toolset", "toolsets", "registry", "models", "hosts", "session", "events"),
    *("errors", "testing", "batch", "serve.web", "interop", "ipython"),
    *(f"toolsets.{name}" for name in TOOLSET_PACKAGES.split()),
]
DUNDERS = (
    "call or add getitem iter len contains await aiter anext enter exit aenter aexit class_getitem"
)


def broken(released, today):
    """Return a sentence for each way in which `today` breaks what was `released`."""
    found = []
    for subject, facts in released.items():
        if subject not in today:
            found.append(f"{subject} is gone")
            continue
        now = today[subject]
        found += [f"{subject} lost: {f}" for f in facts if f not in now and f[:6] != "needs "]
        found += [f"{subject} now {f}" for f in now if f not in facts and f[:6] == "needs "]
    return found


def names(*, once=False):
    """With `once`, describe what several modules export under its first name only."""
    found, first = {}, {}
    for module in [*(import_module(f"pantheon.{name}") for name in MODULES), pantheon]:
        for name in getattr(module, "__all__", [n for n in vars(module) if n.endswith("ToolSet")]):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            described = describe(path, value)
            if once and first.setdefault(id(value), path) != path:
                described = {path: described[path]}
            found |= described
    found["pantheon.load_ipython_extension"] = signature(pantheon.load_ipython_extension)
    return found


def describe(path, value):
    if inspect.isclass(value):
        return _class(path, value)
    if inspect.isfunction(value):
        return {path: signature(value)}
    if typing.get_origin(value) is typing.Literal:
        return {path: [f"value {each!r}" for each in typing.get_args(value)]}
    if _is_ours(type(value)):
        return _class(path, type(value))
    return {path: []}


def _is_ours(cls):
    return cls.__module__.startswith(("pantheon.", "tests."))


def _class(path, cls):
    ours = [base for base in cls.__mro__ if _is_ours(base)]
    members = {name for base in ours for name in vars(base)}
    members |= {name for base in ours for name in vars(base).get("__annotations__", ())}
    if inspect.isfunction(cls.__init__):
        stored = dis.get_instructions(cls.__init__)
        members |= {each.argval for each in stored if each.opname == "STORE_ATTR"}
    special = {f"__{name}__" for name in DUNDERS.split()}
    members = sorted(n for n in members if n in special or not n.startswith(("_", "test_")))
    facts = [f"has {name}" for name in members]
    facts += [f"is a {base.__name__}" for base in cls.__mro__[1:-1] if _is_public(base)]
    is_protocol = vars(cls).get("_is_protocol")
    needed = members if is_protocol else sorted(getattr(cls, "__abstractmethods__", ()))
    found = {path: facts + [f"needs {name}" for name in needed]}
    if not is_protocol and inspect.isfunction(cls.__init__):
        found[f"{path}()"] = signature(cls.__init__, bound=True)
    if dataclasses.is_dataclass(cls) and cls.__dataclass_params__.frozen and cls.__hash__:
        found[path].append("hashable")
    for name in members:
        member = inspect.getattr_static(cls, name, None)
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function):
            facts = signature(function, bound=not isinstance(member, staticmethod))
            on_class = ["on the class"] if function is not member else []
            # Users implement a protocol, so even an optional new parameter would break them.
            passed = [f"needs {f}" for f in facts if is_protocol and f.startswith("keyword")]
            found[f"{path}.{name}()"] = facts + on_class + passed
    return found


def _is_public(cls):
    modules = ("builtins", "pantheon.errors", "pantheon.events", "pantheon.toolset")
    exported = (getattr(import_module(name), cls.__name__, None) for name in modules)
    return cls in [*exported, Agent]


def signature(function, *, bound=False):
    facts = ["async" if inspect.iscoroutinefunction(function) else "not async"]
    for position, each in enumerate(list(inspect.signature(function).parameters.values())[bound:]):
        if each.name.startswith("_"):
            continue
        if each.kind is each.VAR_POSITIONAL:
            facts.append(f"any arguments from position {position}")
        elif each.kind is each.VAR_KEYWORD:
            facts += _keywords(function, each.annotation)
        else:
            name = f"#{position}" if each.kind is each.POSITIONAL_ONLY else each.name
            if each.kind is not each.KEYWORD_ONLY:
                facts.append(f"position {position} {name}")
            if each.kind is not each.POSITIONAL_ONLY:
                facts.append(f"keyword {name}")
            facts += (
                [f"needs {name}"] if each.default is each.empty else _default(name, each.default)
            )
    return facts


def _keywords(function, annotation):
    # Only text is read, as in the snapshots: each Python prints the object in its own way.
    if not (isinstance(annotation, str) and "Unpack[" in annotation):
        return ["any keywords"]
    annotation = eval(annotation, vars(typing) | inspect.unwrap(function).__globals__)
    return [f"keyword {name}" for name in typing.get_args(annotation)[0].__annotations__]


def _default(name, value):
    is_plain = value is None or isinstance(value, int | float | str | tuple | list)
    return [f"default {name}={value!r}"] if is_plain else []


def tools():
    from pantheon.cli import main

    found = {}
    for name in set(toolsets.__all__) - {"MCPToolSet"}:
        for spec in getattr(toolsets, name)()._pantheon_specs():
            found[f"{name} {spec.name}"] = [f"effect {spec.effect}", *_schema(spec.parameters)]
    for each in asyncio.run(_own_tools()):
        found[f"Agent {each['function']['name']}"] = _schema(each["function"]["parameters"])
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["tools", "bundles", "--json"])
    for each in json.loads(printed.getvalue()):
        found[f"bundle {each['name']}"] = [f"has {name}" for name in each["tools"]]
    return found


async def _own_tools():
    def long() -> str:
        return "x" * 1_000_000

    async with Agent("a", toolsets=[toolsets.TodoToolSet().deferred()]) as agent:
        agent.tool(long)
        await agent.call_tool("long", session="s")
        offered = await agent.definitions(session="s")
    return [each for each in offered if each["function"]["name"] != "long"]


def _schema(schema, path=""):
    facts = [f"needs {path}{name}" for name in schema.get("required", ())]
    kinds = schema.get("type", ())
    facts += [f"type {path} {kind}" for kind in ([kinds] if isinstance(kinds, str) else kinds)]
    facts += [f"value {path} {value!r}" for value in schema.get("enum", ())]
    facts += _default(path, schema["default"]) if "default" in schema else []
    for name, each in schema.get("properties", {}).items():
        facts += [f"argument {path}{name}", *_schema(each, f"{path}{name}.")]
    for each in schema.get("anyOf", ()):
        facts += _schema(each, path)
    return facts + (_schema(schema["items"], f"{path}item.") if "items" in schema else [])


def commands():
    from pantheon.cli import main
    from pantheon.ipython import load_ipython_extension

    found, waiting = {}, [[]]
    for words in waiting:
        with (
            mock.patch.object(argparse.ArgumentParser, "print_help", autospec=True) as shown,
            contextlib.redirect_stdout(io.StringIO()),
        ):
            main([*words, "--help"])
        parser = shown.call_args.args[0]
        found |= flags(" ".join(["pantheon", *words]), parser)
        if (parser.description or "").startswith("commands:"):
            waiting += [
                [*words, word] for word in re.findall(r"^  (\w+)", parser.description, re.M)
            ]
    load_ipython_extension(shell := mock.Mock())
    magic, kind, name = shell.register_magic_function.call_args.args
    with (
        mock.patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=InterruptedError
        ) as parse,
        contextlib.suppress(InterruptedError),
    ):
        magic("", "Hello")
    return found | flags(f"{kind} magic {name}", parse.call_args.args[0])


def flags(command, parser):
    found, position = {command: []}, 0
    for action in parser._actions:
        for name in action.option_strings or [f"#{position}"]:
            facts = [f"{name} takes {1 if action.nargs is None else action.nargs}"]
            facts += [f"{name} may be {choice}" for choice in action.choices or ()]
            facts += [f"needs {name}"] if action.required else []
            facts += _default(name, action.default) if action.default and name[0] == "-" else []
            found[command] += facts if "--help" not in action.option_strings else []
        position += not action.option_strings
        if isinstance(action.choices, dict):
            for word, inner in action.choices.items():
                found |= flags(f"{command} {word}", inner)
    return found


def settings():
    from pantheon.config import settings as module
    from pantheon.serve.gateway.options import Limits

    found = {"top": list(module._KEYS), "mcpServers.NAME": list(module._SERVER_KEYS)}
    entry = type(module.Settings().gateway)
    with mock.patch.object(entry, "mapping", autospec=True, side_effect=entry.mapping) as read:
        module.load_settings(TESTS / "config" / "version_1.yaml")
    found |= {each.args[0].key: list(each.args[1]) for each in read.call_args_list if each.args[1:]}
    sections = {"gateway": Limits} | {
        f"gateway.{name}": import_module(f"pantheon.serve.gateway.channels.{name}").Options
        for name in module.MESSAGING
    }
    for key, section in sections.items():
        found[key] = [f"{name} from ${variable}" for name, variable in section.environment.items()]
        for name, field in section.model_fields.items():
            found[key] += [name, *([f"needs {name}"] if field.is_required() else [])]
    return found


def routes():
    from aiohttp import web

    from pantheon.serve.web import serving

    async def serve():
        async with serving(Agent("a", model=ScriptedModel([]))):
            pass

    with mock.patch.object(web, "AppRunner", side_effect=web.AppRunner) as runner:
        asyncio.run(serve())
    served = [(r.method, r.resource.canonical) for r in runner.call_args.args[0].router.routes()]
    return {f"{method} {path}": [] for method, path in served if not path.startswith("/static/")}


def events():
    from pantheon.session import event_from_json

    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript((TESTS / "session" / "data" / "store-v1.sql").read_text("utf-8"))
        stored = [json.loads(text) for (text,) in db.execute("SELECT json FROM pantheon_events")]
    written = [event_from_json(each).to_json() for each in stored]
    return {each["event"]: sorted(set(_keys(each))) for each in written}


def _keys(data, path=""):
    for key, value in data.items():
        yield path + key
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, dict) and key not in ("args", "native", "value"):
                yield from _keys(each, f"{path}{key}.{each.get('kind', '')}.".replace("..", "."))


PARTS = {part.__name__: part for part in (names, tools, commands, settings, routes, events)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home, mock.patch.dict("os.environ", PANTHEON_HOME=home):
        snapshot = {name: part() for name, part in PARTS.items()} | {"names": names(once=True)}
    parts = [
        f'"{name}": {{\n'
        + ",\n".join(f"  {json.dumps(key)}: {json.dumps(part[key])}" for key in sorted(part))
        for name, part in snapshot.items()
    ]
    print("{" + "\n},\n".join(parts) + "\n}}")
