"""A tool's arguments: their JSON Schema, their validation, and how they are passed to it."""

from __future__ import annotations

import copy
import functools
import json
import typing
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from inspect import Parameter
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

from pydantic_core import ValidationError, to_jsonable_python
from typing_extensions import NotRequired, ReadOnly, Required, Unpack, get_type_hints  # noqa: UP035

from pantheon.core.errors import ToolError, UsageError, did_you_mean
from pantheon.core.messages import Json
from pantheon.core.records import record
from pantheon.core.text import shorten
from pantheon.toolset.annotations import NotYetDefinedError, Scope
from pantheon.toolset.context import Context
from pantheon.toolset.fields import is_field, typed_field
from pantheon.toolset.generics import substitute, type_arguments
from pantheon.toolset.handle_types import Takes
from pantheon.toolset.plain_fields import KEY, TypedField
from pantheon.toolset.schemas import object_schema, with_nulls

if TYPE_CHECKING:
    from pydantic import BaseModel

_PROBLEMS_SHOWN = 10

_KEY_MARKERS: tuple[Any, ...] = (Required, NotRequired, ReadOnly, Annotated)
_OMITTED: Any = object()  # The default of a TypedDict's optional key.

UNLISTED = object()
"""In `Annotated`, marks an optional argument that still works, but that a model is not shown."""
RARE = object()
"""In `Annotated`, marks an optional argument that only a small in-process model is not shown."""


def invalid_arguments(problems: Sequence[str]) -> ToolError:
    lines = [f"- {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    if len(problems) > _PROBLEMS_SHOWN:
        lines.append(f"- and {len(problems) - _PROBLEMS_SHOWN} more.")
    return ToolError("\n".join(["The arguments are invalid. Fix them and call again.", *lines]))


def _describe_missing(name: str, schema: Json) -> str:
    expected = {key: schema[key] for key in schema if key not in ("description", "$defs")}
    hint = f" Expected: {_short_json(expected, 300)}" if expected else ""
    return f"`{name}` is required.{hint}"


def _describe_unknown(name: str, known: Iterable[str]) -> str:
    known = list(known)
    choices = f"The arguments are: {', '.join(known)}." if known else "The tool takes none."
    hint = did_you_mean(str(name), known)
    return f"`{shorten(str(name), 80)}` is not an argument.{hint} {choices}"


def describe_errors(error: ValidationError, name: str | None = None) -> list[str]:
    """Return a sentence for each pydantic error. `name` replaces the first step of its path."""
    problems = []
    for each in error.errors(include_url=False):
        path = each["loc"] if name is None else (name, *each["loc"][1:])
        is_clear = each["type"] in ("missing", "handle")
        got = "" if is_clear else f" Got {_short_json(each['input'], 120)}."
        problems.append(f"{_describe_path(path)}: {each['msg'].rstrip('.')}.{got}")
    return problems


def by_alias(instance: BaseModel) -> Json:
    """Return a model's values under the names that they are given by."""
    fields = type(instance).model_fields
    aliases = {name: each.validation_alias for name, each in fields.items()}
    return {
        a if isinstance(a := aliases.get(name), str) else name: value for name, value in instance
    }


class Filled(dict[str, Any]):
    """Arguments with a schema's defaults added. `given` holds those that the caller sent."""

    given: Json


def schema_validator(schema: Json) -> Callable[[Json], Json]:
    """Return a validator for a tool that has a JSON Schema and no Python types.

    Top-level defaults are filled in, so that a policy sees the final arguments.
    """

    @functools.cache
    def checker() -> Any:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        # With an empty registry, a `$ref` to a URL is never fetched.
        kind = validator_for(schema, default=Draft202012Validator)
        return kind(with_nulls(schema), registry=Registry())

    def validate(arguments: Json) -> Json:
        errors = checker().iter_errors(arguments)
        problems = [
            f"{_describe_path(e.absolute_path)}: {shorten(e.message, 300)}." for e in errors
        ]
        if problems:
            raise invalid_arguments(problems)
        defaults = {
            name: each["default"]
            for name, each in schema.get("properties", {}).items()
            if isinstance(each, dict) and name not in arguments and each.get("default") is not None
        }
        filled = Filled(arguments | json.loads(json.dumps(defaults)))
        filled.given = arguments
        return filled if defaults and checker().is_valid(filled) else arguments

    return validate


def _describe_path(path: Iterable[str | int]) -> str:
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
    return f"`{shorten(steps.removeprefix('.'), 120)}`" if steps else "The arguments"


def _short_json(value: object, limit: int) -> str:
    try:
        return shorten(json.dumps(value, ensure_ascii=False), limit)
    except (TypeError, ValueError):
        return f"a {type(value).__name__}"


@record(eq=False, repr=False)
class _Argument:
    name: str
    field: TypedField
    default: Any

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty and self.field.default is None

    def default_value(self) -> Any:
        if self.default is Parameter.empty and self.field.default:
            return self.field.default()
        if self.field.takes:
            return self.default
        # One conversation must not see what another did to `tags: list[str] = []`.
        mutable = not isinstance(self.default, Hashable)
        return copy.deepcopy(self.default) if mutable else self.default

    def schema(self, description: str | None) -> Json:
        schema = dict(self.field.schema)
        if description:
            own = schema.get("description")
            adds_nothing = own in (None, description)
            schema["description"] = description if adds_nothing else f"{description}\n{own}"
        if self.default is not Parameter.empty and self.default is not _OMITTED:
            try:
                default = to_jsonable_python(self.default)
                json.dumps(default, allow_nan=False)
            except (TypeError, ValueError):
                return schema
            schema["default"] = default
        return schema


class Arguments:
    """The parameters of one tool.

    Raises:
        UsageError: One cannot be filled from JSON or by a handle. The message names it.
    """

    def __init__(self, tool: str, parameters: Sequence[Parameter], scope: Scope) -> None:
        self._named: dict[str, _Argument] = {}
        self._others: TypedField | None = None
        self._contexts: list[str] = []
        self.unlisted = _marked(parameters, UNLISTED)
        self.rare = _marked(parameters, RARE)
        self._positional = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
        for parameter in _unpacked(parameters, scope):
            where = f"Tool {tool!r}, parameter {parameter.name!r}"
            if parameter.kind is Parameter.VAR_POSITIONAL:
                raise UsageError(
                    f"{where}: a model passes arguments by name, so *{parameter.name} cannot be "
                    f"filled. Take `{parameter.name}: list[...]` instead."
                )
            field = _field_for(parameter, scope, where)
            if field is None:
                self._contexts.append(parameter.name)
            elif parameter.kind is Parameter.VAR_KEYWORD:
                self._others = field
            else:
                in_field = is_field(parameter.default)
                default = Parameter.empty if in_field else parameter.default
                key = parameter.name if field.key == KEY else field.key
                self._named[key] = _Argument(parameter.name, field, default)

    @property
    def takes(self) -> tuple[Takes, ...]:
        fields = [*(each.field for each in self._named.values()), self._others]
        return tuple(each for field in fields if field for each in field.takes)

    def schema(self, descriptions: Mapping[str, str]) -> Json:
        named = self._named
        properties = {key: each.schema(descriptions.get(each.name)) for key, each in named.items()}
        others: Json | bool = False
        if self._others is not None:
            others = self._others.schema or True
            declared = {each.name for each in named.values()} | {*self._contexts, "kwargs"}
            for key, text in descriptions.items():
                if key not in declared:
                    properties[key] = self._others.schema | {"description": text}
        return object_schema(properties, [key for key in named if named[key].required], others)

    def validate(self, given: Json) -> Json:
        """Return every argument as the tool will get it, defaults included."""
        final: Json = {}
        problems: list[str] = []
        for key, value in given.items():
            field = self._named[key].field if key in self._named else self._others
            if field is None or key in self._contexts:
                problems.append(_describe_unknown(key, self._named))
                continue
            try:
                final[key] = field.validate(value)
            except ValidationError as error:
                problems += describe_errors(error, key)
        for key, argument in self._named.items():
            if key in given:
                continue
            if argument.required:
                problems.append(_describe_missing(key, argument.field.schema))
            elif argument.default is not _OMITTED:
                final[key] = argument.default_value()
        if problems:
            raise invalid_arguments(problems)
        return final

    def call(self, function: Callable[..., Any], final: Json, ctx: Context[Any]) -> Any:
        named = self._named
        keywords = {named[key].name if key in named else key: final[key] for key in final}
        for name in self._contexts:
            keywords[name] = ctx
        positional = [keywords.pop(name) for name in self._positional]
        return function(*positional, **keywords)


def _marked(parameters: Sequence[Parameter], mark: object) -> frozenset[str]:
    """Return the names of those with a mark. It is not seen in an annotation that is postponed."""
    notes = {each.name: getattr(each.annotation, "__metadata__", ()) for each in parameters}
    return frozenset(name for name in notes if any(each is mark for each in notes[name]))


def _unpacked(parameters: Sequence[Parameter], scope: Scope) -> Sequence[Parameter]:
    """Turn `**options: Unpack[SomeTypedDict]` into a parameter for each key."""
    if not parameters or parameters[-1].kind is not Parameter.VAR_KEYWORD:
        return parameters
    try:
        annotation = scope.evaluate(parameters[-1].annotation)
        if get_origin(annotation) not in (Unpack, typing.Unpack):
            return parameters
        [keys] = get_args(annotation)
        cls = get_origin(keys) or keys
        hints = get_type_hints(cls, localns=dict(scope.local), include_extras=True)
    except NameError:  # It is reported with the parameter's name when its field is built.
        return parameters
    origin: Any
    arguments, each_key = type_arguments(keys, cls), []
    for key, hint in hints.items():
        required, notes = key in cls.__required_keys__, list[Any]()
        # With postponed annotations, `__required_keys__` does not know of these markers.
        while (origin := get_origin(hint)) in _KEY_MARKERS:
            required = origin is Required or (required and origin is not NotRequired)
            hint, *more = get_args(hint)
            notes = more + notes
        hint = substitute(Annotated[(hint, *notes)] if notes else hint, arguments)
        default = Parameter.empty if required else _OMITTED
        each_key.append(Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=hint))
    return [*parameters[:-1], *each_key]


def _field_for(parameter: Parameter, scope: Scope, where: str) -> TypedField | None:
    """Return how to validate a parameter, or None if it takes the Context."""
    annotation = Any if parameter.annotation is Parameter.empty else parameter.annotation
    try:
        if scope.is_context(annotation):
            return None
        annotation = scope.evaluate(annotation)
        return typed_field(annotation, parameter.default, scope, or_handle=True)
    except NameError as error:
        from pydantic.errors import PydanticUndefinedAnnotation

        later = error.name in scope.mentioned or isinstance(error, PydanticUndefinedAnnotation)
        raise (NotYetDefinedError if later else UsageError)(
            f"{where}: the name {error.name!r} in its annotation is not defined. Define or import "
            "it above the tool, and not only under TYPE_CHECKING."
        ) from error
    except Exception as error:  # An annotation is arbitrary code, and pydantic raises many kinds.
        raise UsageError(
            f"{where}: {annotation!r} cannot be read from JSON or passed by handle. Use a class, "
            f"such as str, a dataclass or a DataFrame. The cause: {shorten(str(error), 300)}"
        ) from error
