"""The Berkeley Function Calling Leaderboard's functions, as signatures and docstrings."""

import json
import keyword
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import Field

SETS = ("simple_python", "multiple", "parallel")
SCALARS = {"string": str, "integer": int, "float": float, "boolean": bool, "any": Any}


def questions(folder, name):
    """Return one set's questions, each with its accepted answers under `truth`."""

    def read(path):
        return map(json.loads, path.read_text(encoding="utf-8").splitlines())

    file = f"BFCL_v4_{name}.json"
    truths = {each["id"]: each["ground_truth"] for each in read(folder / "possible_answer" / file)}
    return [each | {"truth": truths[each["id"]]} for each in read(folder / file)]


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
