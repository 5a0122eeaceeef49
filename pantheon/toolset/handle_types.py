"""Parameters whose type has no JSON form. The model fills one with a handle, such as `$load_1`."""

from __future__ import annotations

import collections.abc
import functools
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import UnionType
from typing import Annotated, Any, Protocol, TypeVar, Union, get_args, get_origin

from pydantic_core import PydanticCustomError, core_schema
from typing_extensions import get_protocol_members, is_protocol

from pantheon.core.messages import Json
from pantheon.core.records import record

_SEQUENCES = (
    *(list, tuple, set, frozenset, collections.deque),
    *(collections.abc.Sequence, collections.abc.MutableSequence),
    *(collections.abc.Iterable, collections.abc.Collection),
)
_MAPPINGS = (dict, collections.abc.Mapping, collections.abc.MutableMapping)


class Finder(Protocol):
    """The handles that one call may use."""

    def knows(self, text: str) -> bool:
        """Say whether `text` is a handle that was given out, even if its object is gone."""

    def find(self, given: object, wanted: Takes) -> object:
        """Return the object that `given` stands for, or raise LookupError with advice."""

    def name_of(self, value: object) -> str | None:
        """Return the handle by which `find` found `value`."""


finder: ContextVar[Finder | None] = ContextVar("finder", default=None)
"""Set while a call's arguments are checked and approved."""


@record()
class Takes:
    """Pydantic metadata for a place in an argument where a handle may stand.

    Attributes:
        classes: The object must be an instance of one of them.
        within: `list` or `dict`, if the handle stands for a whole collection of such objects.
        alone: Whether the annotated type is only a placeholder, and no JSON data fits here.
    """

    classes: tuple[type, ...]
    within: type | None = None
    alone: bool = False

    def __str__(self) -> str:
        names = " or ".join(each.__name__ for each in self.classes)
        return f"{self.within.__name__} of {names}" if self.within else names

    @property
    def hint(self) -> str:
        return f"The handle ($name) of a {self}."

    def fits(self, value: Any) -> bool:
        if self.within is None:
            return any(_is_instance(value, each) for each in self.classes)
        if not isinstance(value, dict if self.within is dict else (list, tuple)) or not value:
            return False
        items = value.values() if isinstance(value, dict) else value
        return all(map(Takes(self.classes).fits, items))

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> core_schema.CoreSchema:
        return core_schema.no_info_wrap_validator_function(self._validate, handler(source))

    def __get_pydantic_json_schema__(self, schema: core_schema.CoreSchema, handler: Any) -> Json:
        own = {"type": "string", "description": self.hint}
        if self.within or not self.alone:
            other: Json = handler(schema)
            return other if self.within else {"anyOf": [own, *other.get("anyOf", [other])]}
        return own

    def _validate(self, value: Any, as_json_data: Callable[[Any], Any]) -> Any:
        handles = finder.get()
        if isinstance(value, str) and handles and handles.knows(value):
            found = self._find(value, handles)
            return as_json_data(found) if self.within else found
        if not self.within and not isinstance(value, str) and self.fits(value):
            return value  # A program passed the object itself.
        if not self.alone:
            try:
                return as_json_data(value)
            except ValueError:
                if not isinstance(value, str):
                    raise
        return self._find(value, handles)

    def _find(self, value: object, handles: Finder | None) -> object:
        try:
            if handles is None:
                raise LookupError(f"Pass a {self}. A handle works only in a conversation.")
            return handles.find(value, self)
        except LookupError as error:
            raise PydanticCustomError("handle", "{advice}", {"advice": str(error)}) from None


def with_handles(annotation: Any, has_json_form: Callable[[Any], bool]) -> Any:
    """Return `annotation` with `Takes` on each part that has no JSON form.

    Raises:
        TypeError: Such a part is not a class, so no object can be checked against it.
    """
    if annotation is ... or has_json_form(annotation):
        return annotation
    annotation = _unaliased(annotation)
    origin, inner = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[(with_handles(inner[0], has_json_form), *inner[1:])]
    if origin in (Union, UnionType):
        return _union([with_handles(each, has_json_form) for each in inner])
    if origin in _SEQUENCES or origin in _MAPPINGS:
        parts = tuple(with_handles(each, has_json_form) for each in inner)
        outer: Any = origin
        if origin in (collections.abc.Iterable, collections.abc.Collection):
            outer = list
        held = tuple(dict.fromkeys(c for each in takes_in(outer[parts]) for c in each.classes))
        whole = Takes(held, dict if origin in _MAPPINGS else list)
        return Annotated[outer[parts], whole] if held else outer[parts]
    if not isinstance(cls := origin or annotation, type):
        raise TypeError(f"{annotation!r} is not a class.")
    return Annotated[Any, Takes((cls,), alone=True)]


def takes_in(annotation: Any) -> Iterator[Takes]:
    """Yield each `Takes` that `with_handles` put into an annotation."""
    if isinstance(annotation, Takes):
        yield annotation
    for each in get_args(annotation):
        yield from takes_in(each)


def with_hint(schema: Json, annotation: Any) -> Json:
    """Return a schema that still says it takes a handle, if its own description replaced that."""
    hints = [each.hint for each in takes_in(annotation) if each.alone]
    if hints and schema.get("type") == "string" and hints[0] not in schema["description"]:
        return schema | {"description": f"{schema['description']}\n{hints[0]}"}
    return schema


def _union(options: list[Any]) -> Any:
    """Join the classes, so that a wrong handle gets one error and not one for each."""
    classes: list[type] = []
    others = []
    for each in options:
        notes: Any = getattr(each, "__metadata__", ())
        if len(notes) == 1 and isinstance(notes[0], Takes) and notes[0].alone:
            classes += notes[0].classes
        else:
            others.append(each)
    rest = functools.reduce(operator.or_, others) if others else Any
    return Annotated[rest, Takes(tuple(classes), alone=not others)] if classes else rest


def _unaliased(annotation: Any) -> Any:
    """Look through a type variable, a `NewType` and a `type` statement."""
    if isinstance(annotation, TypeVar):
        return _unaliased(annotation.__bound__ or Union[annotation.__constraints__])  # noqa: UP007
    alias = get_origin(annotation) or annotation
    if type(alias).__name__ == "TypeAliasType":
        value, inner = alias.__value__, get_args(annotation)
        return _unaliased(value[inner] if inner else value)
    meant = getattr(annotation, "__supertype__", None)
    return annotation if meant is None else _unaliased(meant)


def _is_instance(value: object, cls: type) -> bool:
    if is_protocol(cls):  # `isinstance` refuses one that is not marked `runtime_checkable`.
        return all(hasattr(value, name) for name in get_protocol_members(cls))
    return isinstance(value, cls)
