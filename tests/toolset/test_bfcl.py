"""Every function of the Berkeley Function Calling Leaderboard, as a signature and docstring."""

import json
import keyword
from typing import Annotated, Any, Literal, NotRequired, TypedDict

import jsonschema
import pytest
from pydantic import Field

from pantheon import Agent
from tests.support import shared_data

SETS = ("simple_python", "multiple", "parallel")
SCALARS = {"string": str, "integer": int, "float": float, "boolean": bool, "any": Any}

# Questions none of whose accepted answers fits their own function definition.
CONTRADICTORY = {}


def questions(name):
    folder = shared_data("bfcl")
    read = lambda path: map(json.loads, path.read_text(encoding="utf-8").splitlines())  # noqa: E731
    truths = {
        e["id"]: e["ground_truth"] for e in read(folder / f"possible_answer/BFCL_v4_{name}.json")
    }
    return [each | {"truth": truths[each["id"]]} for each in read(folder / f"BFCL_v4_{name}.json")]


def annotation(schema):
    kind = schema["type"]
    if kind in ("array", "tuple"):
        item = annotation(schema["items"]) if "items" in schema else Any
        return list[item] if kind == "array" else tuple[item, ...]
    if kind == "dict" and schema.get("properties"):
        required = schema.get("required", ())
        fields = {name: annotation(each) for name, each in schema["properties"].items()}
        return TypedDict(
            "Fields", {n: t if n in required else NotRequired[t] for n, t in fields.items()}
        )
    if kind == "dict":
        return dict
    return Literal[tuple(schema["enum"])] if "enum" in schema else SCALARS[kind]


def function_for(definition):
    """Return a function, compiled from source, that gives back the arguments it was passed."""
    schema = definition["parameters"]
    scope, parameters, entries, pairs = {"OMITTED": object()}, [], [], []
    for number, (name, each) in enumerate(schema["properties"].items()):
        own, hint = name, annotation(each)
        if keyword.iskeyword(name):
            own, hint = f"{name}_", Annotated[hint, Field(alias=name)]
        scope[f"T{number}"] = hint
        parameters.append(
            f"{own}: T{number}" + ("" if name in schema["required"] else " = OMITTED")
        )
        entries.append(f"    {own}: {each.get('description', '')}")
        pairs.append(f"{name!r}: {own}")
    docstring = "\n".join([definition["description"], "", "Args:", *entries])
    exec(
        f"def function({'*, ' * bool(parameters)}{', '.join(parameters)}):\n    {docstring!r}\n"
        f"    return {{k: v for k, v in {{{', '.join(pairs)}}}.items() if v is not OMITTED}}",
        scope,
    )
    return scope["function"]


def chosen(accepted):
    """Return the first accepted value of each parameter. "" means that it may be left out."""
    values = {k: next((v for v in options if v != ""), None) for k, options in accepted.items()}
    return {key: concrete(value) for key, value in values.items() if value is not None}


def concrete(value):
    if isinstance(value, dict):
        nested = all(isinstance(each, list) for each in value.values())
        return chosen(value) if nested else value
    return [concrete(each) for each in value] if isinstance(value, list) else value


@pytest.mark.parametrize("name", SETS)
async def test_every_function_gives_a_valid_schema_and_receives_its_ground_truth(name):
    refused = {}
    for question in questions(name):
        agent = Agent("bfcl")
        for each in question["function"]:
            agent.tool(function_for(each), name=each["name"])
        for ours, theirs in zip(await agent.definitions(), question["function"], strict=True):
            schema = ours["function"]["parameters"]
            jsonschema.Draft202012Validator.check_schema(schema)
            assert ours["function"]["description"] == theirs["description"].strip()
            assert set(schema.get("required", ())) == set(theirs["parameters"]["required"])
            for key, each in theirs["parameters"]["properties"].items():
                described = schema["properties"][key].get("description", "")
                assert described == each.get("description", "").strip()
        for [(function, accepted)] in map(dict.items, question["truth"]):
            result = await agent.call_tool(function, chosen(accepted))
            if result.outcome != "success":
                refused[question["id"]] = result.content
            else:
                assert json.loads(result.content) == chosen(accepted), question["id"]

    assert refused == {key for key in CONTRADICTORY if key.startswith(name)}
