"""Validators and JSON Schemas for the commonest types, from pydantic's core alone.

The rest of pydantic takes a third of a short program's start to import. A test holds these fields
equal to the ones that it would make.
"""

from collections.abc import Callable
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic_core import CoreSchema, SchemaValidator, core_schema

from pantheon.core.messages import Json
from pantheon.core.records import record
from pantheon.toolset.handle_types import Takes

KEY = "value"

_SCALARS: dict[object, tuple[CoreSchema, str]] = {
    str: (core_schema.str_schema(), "string"),
    int: (core_schema.int_schema(), "integer"),
    float: (core_schema.float_schema(allow_inf_nan=False), "number"),
    bool: (core_schema.bool_schema(), "boolean"),
}


@record(eq=False, repr=False)
class TypedField:
    """One typed value.

    Attributes:
        validate: Returns the value as a tool gets it, or raises pydantic's `ValidationError`.
        default: Makes the default that a `Field` gave it, if one did.
        key: The name that it is read from, which is `KEY` unless it has an alias.
    """

    schema: Json
    validate: Callable[[object], Any]
    default: Callable[[], Any] | None = None
    key: str = KEY
    takes: tuple[Takes, ...] = ()


def plain_field(annotation: Any) -> TypedField | None:
    """Return the field for a scalar or a choice of words, or a list or an option of those."""
    if (schemas := _schemas(annotation)) is None:
        return None
    # In a mapping, so that an error's path is the one that a model would give.
    whole = core_schema.typed_dict_schema({KEY: core_schema.typed_dict_field(schemas[0])})
    validate = SchemaValidator(whole).validate_python
    return TypedField(schemas[1], lambda value: validate({KEY: value})[KEY])


def _schemas(annotation: Any) -> tuple[CoreSchema, Json] | None:
    if type(annotation) is type and annotation in _SCALARS:
        core, name = _SCALARS[annotation]
        return core, {"type": name}
    origin, inner = get_origin(annotation), list(get_args(annotation))
    if origin is Literal and len(inner) > 1 and all(type(each) is str for each in inner):
        return core_schema.literal_schema(inner), {"enum": inner, "type": "string"}
    if origin is list and len(inner) == 1 and (item := _schemas(inner[0])):
        return core_schema.list_schema(item[0]), {"items": item[1], "type": "array"}
    is_option = origin in (Union, UnionType) and inner[1:] == [NoneType]
    if is_option and (some := _schemas(inner[0])):
        return core_schema.nullable_schema(some[0]), {"anyOf": [some[1], {"type": "null"}]}
    return None
