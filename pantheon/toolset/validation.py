"""Checking arguments, and wording what is wrong with them for a model."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic_core import ValidationError

from pantheon.core.errors import ToolError, did_you_mean
from pantheon.core.messages import Json
from pantheon.core.text import shorten

if TYPE_CHECKING:
    from pydantic import BaseModel

M = TypeVar("M", bound="BaseModel")

_PROBLEMS_SHOWN = 10


def invalid(problems: Sequence[str]) -> ToolError:
    lines = [f"- {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"- and {len(problems) - _PROBLEMS_SHOWN} more.")
    return ToolError("\n".join(["The arguments are invalid. Fix them and call again.", *lines]))


def missing(name: str, schema: Json) -> str:
    expected = {key: schema[key] for key in schema if key not in ("description", "$defs")}
    return f"`{name}` is required." + (f" Expected: {_shown(expected, 300)}" if expected else "")


def unknown(name: str, known: Iterable[str]) -> str:
    known = list(known)
    choices = f"The arguments are: {', '.join(known)}." if known else "The tool takes none."
    return (
        f"`{shorten(str(name), 80)}` is not an argument.{did_you_mean(str(name), known)} {choices}"
    )


def problems_in(error: ValidationError, name: str | None = None) -> list[str]:
    """Word each of pydantic's findings. `name` stands in for the first step of their paths."""
    problems = []
    for each in error.errors(include_url=False):
        path = each["loc"] if name is None else (name, *each["loc"][1:])
        got = "" if each["type"] == "missing" else f" Got {_shown(each['input'], 120)}."
        problems.append(f"{_place(path)}: {each['msg'].rstrip('.')}.{got}")
    return problems


def validate_model(model: type[M], data: Json) -> M:
    """Validate JSON data. Strict types take a date or a tuple only from JSON text, so try both."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        if not any(each["type"].endswith(("_type", "instance_of")) for each in error.errors()):
            raise
        try:
            return model.model_validate_json(json.dumps(data))
        except (TypeError, ValueError):
            raise error from None


def schema_validator(schema: Json) -> Callable[[Json], Json]:
    """Return a validator for a tool that has a JSON Schema and no Python types.

    Top-level defaults are filled in, so that a policy sees the final arguments.
    """

    @functools.cache
    def checker() -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # With an empty registry, a `$ref` to a URL is never fetched.
        return validator_for(schema, default=Draft202012Validator)(schema, registry=Registry())

    def validate(arguments: Json) -> Json:
        errors = checker().iter_errors(arguments)
        if problems := [f"{_place(e.absolute_path)}: {shorten(e.message, 300)}." for e in errors]:
            raise invalid(problems)
        defaults = {
            name: each["default"]
            for name, each in schema.get("properties", {}).items()
            if isinstance(each, dict) and name not in arguments and each.get("default") is not None
        }
        filled = arguments | json.loads(json.dumps(defaults))
        return filled if not defaults or checker().is_valid(filled) else arguments

    return validate


def _place(path: Iterable[str | int]) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"`{shorten(steps.removeprefix('.'), 120)}`" if steps else "The arguments"


def _shown(value: object, limit: int) -> str:
    try:
        return shorten(json.dumps(value, ensure_ascii=False), limit)
    except (TypeError, ValueError):
        return f"a {type(value).__name__}"
