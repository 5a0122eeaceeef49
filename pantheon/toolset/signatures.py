"""A Python signature as a tool's arguments: their schema, their checks and how to pass them."""

import copy
import json
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from inspect import Parameter
from typing import Any

from pydantic.errors import PydanticUndefinedAnnotation
from pydantic.fields import FieldInfo
from pydantic_core import ValidationError, to_jsonable_python

from pantheon.core.errors import UsageError
from pantheon.core.messages import Json
from pantheon.toolset import validation
from pantheon.toolset.annotations import NotYetDefinedError, Scope
from pantheon.toolset.context import Context
from pantheon.toolset.fields import TypedField, typed_field
from pantheon.toolset.schemas import object_schema


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class _Argument:
    name: str
    field: TypedField
    default: Any

    @property
    def required(self) -> bool:
        return self.default is Parameter.empty and self.field.required

    def default_value(self) -> Any:
        if self.default is Parameter.empty:
            return self.field.default()
        # One conversation must not see what another did to `tags: list[str] = []`.
        mutable = not isinstance(self.default, Hashable)
        return copy.deepcopy(self.default) if mutable else self.default

    def schema(self, description: str | None) -> Json:
        schema = dict(self.field.schema)
        if description:
            own = schema.get("description")
            schema["description"] = (
                f"{description}\n{own}" if own not in (None, description) else description
            )
        if self.default is not Parameter.empty:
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
        UsageError: One cannot be filled from JSON. The message names it and the tool.
    """

    def __init__(self, tool: str, parameters: Sequence[Parameter], scope: Scope) -> None:
        self._named: dict[str, _Argument] = {}
        self._others: TypedField | None = None
        self._contexts: list[str] = []
        self._positional = [each.name for each in parameters if each.kind is each.POSITIONAL_ONLY]
        for parameter in parameters:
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
                in_field = isinstance(parameter.default, FieldInfo)
                default = Parameter.empty if in_field else parameter.default
                self._named[field.alias or parameter.name] = _Argument(
                    parameter.name, field, default
                )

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
                problems.append(validation.unknown(key, self._named))
                continue
            try:
                final[key] = field.validate(value)
            except ValidationError as error:
                problems += validation.problems_in(error, key)
        for key, argument in self._named.items():
            if key in given:
                continue
            if argument.required:
                problems.append(validation.missing(key, argument.field.schema))
            else:
                final[key] = argument.default_value()
        if problems:
            raise validation.invalid(problems)
        return final

    def call(self, function: Callable[..., Any], final: Json, ctx: Context[Any]) -> Any:
        named = self._named
        keywords = {named[key].name if key in named else key: final[key] for key in final}
        for name in self._contexts:
            keywords[name] = ctx
        positional = [keywords.pop(name) for name in self._positional]
        return function(*positional, **keywords)


def _field_for(parameter: Parameter, scope: Scope, where: str) -> TypedField | None:
    """Return how to validate a parameter, or None if it takes the Context."""
    annotation = Any if parameter.annotation is Parameter.empty else parameter.annotation
    try:
        if scope.is_context(annotation):
            return None
        return typed_field(scope.evaluate(annotation), parameter.default, scope)
    except (NameError, PydanticUndefinedAnnotation) as error:
        later = error.name in scope.mentioned or isinstance(error, PydanticUndefinedAnnotation)
        raise (NotYetDefinedError if later else UsageError)(
            f"{where}: the name {error.name!r} in its annotation is not defined. Define or import "
            "it above the tool, and not only under TYPE_CHECKING."
        ) from error
    except Exception as error:  # An annotation is arbitrary code, and pydantic raises many kinds.
        raise UsageError(
            f"{where}: a model cannot supply {annotation!r}, as it has no JSON form. Use a type "
            "that does, such as str, a dataclass or a pydantic model, or pass the object in "
            "`deps` and take a `Context`."
        ) from error
