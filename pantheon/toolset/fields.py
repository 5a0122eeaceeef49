"""One parameter's schema and validator, from pydantic.

Building these is most of what a tool costs to define, and tools share a few types, so each
annotation is built once.
"""

import collections.abc
import functools
import operator
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin, is_typeddict

from pydantic import BaseModel, ConfigDict, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import PydanticJsonSchemaWarning

from pantheon.core.messages import Json
from pantheon.toolset.annotations import Scope
from pantheon.toolset.schemas import tidy
from pantheon.toolset.validation import validate_model

_FIELD = "value"
_LAZY_SEQUENCES = (collections.abc.Iterable, collections.abc.Iterator)
_CACHE_SIZE = 2048


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class TypedField:
    """A model of one field. `key` is the name that the field is read from."""

    model: type[BaseModel]
    key: str
    schema: Json
    required: bool

    @property
    def alias(self) -> str | None:
        return None if self.key == _FIELD else self.key

    def validate(self, value: object) -> Any:
        return getattr(validate_model(self.model, {self.key: value}), _FIELD)

    def default(self) -> Any:
        return getattr(self.model(), _FIELD)


_built: dict[Hashable, TypedField] = {}


def typed_field(annotation: Any, default: object, scope: Scope) -> TypedField:
    """Return the field for an evaluated annotation. `default` matters only if it is a `Field`."""
    if isinstance(default, FieldInfo):
        return _build(annotation, default, scope)
    # Equality alone would take `int | str` for `str | int`, and `Literal[1]` for `Literal[True]`.
    key = (annotation, repr(annotation))
    try:
        found = _built.get(key)
    except TypeError:  # Some metadata cannot be hashed.
        return _build(annotation, ..., scope)
    if found is None:
        if len(_built) >= _CACHE_SIZE:
            _built.clear()
        found = _built[key] = _build(annotation, ..., scope)
    return found


def by_alias(instance: BaseModel) -> Json:
    """Return a model's values under the names that they are given by."""
    fields = type(instance).model_fields
    aliases = {name: each.validation_alias for name, each in fields.items()}
    return {
        a if isinstance(a := aliases.get(name), str) else name: value for name, value in instance
    }


def schema_of(model: type[BaseModel]) -> Json:
    """Return a model's tidy schema, leaving out defaults that JSON cannot hold."""
    with warnings.catch_warnings(action="ignore", category=PydanticJsonSchemaWarning):
        return tidy(model.model_json_schema())


def _build(annotation: Any, default: object, scope: Scope) -> TypedField:
    annotation = _eager(annotation)
    fields: dict[str, Any] = {_FIELD: (annotation, default)}
    model = create_model(
        "Argument", __config__=ConfigDict(defer_build=True, allow_inf_nan=False), **fields
    )
    complete(model, scope.names)
    whole = schema_of(model)
    [(key, schema)] = whole["properties"].items()
    if "$defs" in whole:
        schema["$defs"] = whole["$defs"]
    if get_origin(annotation) is Annotated:
        for note in get_args(annotation)[1:]:
            if isinstance(text := getattr(note, "documentation", note), str):
                schema["description"] = text
    return TypedField(model, key, schema, model.model_fields[_FIELD].is_required())


def _eager(annotation: Any) -> Any:
    """Take a list for an iterable, which pydantic would validate only as the tool reads it."""
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin in _LAZY_SEQUENCES:
        return list[(inner or (Any,))[0]]  # type: ignore[misc]
    if origin in (Union, UnionType) and any(get_origin(each) in _LAZY_SEQUENCES for each in inner):
        return functools.reduce(operator.or_, map(_eager, inner))
    return annotation


def complete(model: type[BaseModel], names: Mapping[str, Any] | None = None) -> None:
    """Build a model's validator, on Python 3.11 too if it holds a `typing.TypedDict`.

    pydantic refuses those there, with no public switch, only because they do not record their
    bases. It wants the bases for inherited validators, which a plain TypedDict has none of.
    """
    from pydantic._internal import _generate_schema

    supported = getattr(_generate_schema, "_SUPPORTS_TYPEDDICT", True)
    _generate_schema._SUPPORTS_TYPEDDICT = True
    try:
        model.model_rebuild(_parent_namespace_depth=0, _types_namespace=names)
    except AttributeError as error:
        if error.name != "__orig_bases__" or not is_typeddict(error.obj):
            raise
        setattr(error.obj, error.name, ())
        complete(model, names)
    finally:
        _generate_schema._SUPPORTS_TYPEDDICT = supported
