"""Declaring `Saved` fields, and giving each reader those of its own conversation."""

from __future__ import annotations

import copy
import inspect
import sys
import threading
import types
from collections.abc import Callable, Hashable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, get_origin

from pantheon._runtime.lazy import base_model
from pantheon._runtime.loops import running_loop
from pantheon.core.changes import copied
from pantheon.core.errors import ToolError, UsageError
from pantheon.core.records import record
from pantheon.toolset.annotations import NotYetDefinedError, Scope, annotations_of, scope_of
from pantheon.toolset.generics import substitute, type_arguments
from pantheon.toolset.saved_types import Codec

T = TypeVar("T")

LAST_USED, _IN_CALLS = "_pantheon_last_used", "_pantheon_in_calls"
_DECLARED, _FIELDS, _SCOPE = "__pantheon_declared__", "__pantheon_saved__", "__pantheon_scope__"
_MISSING: Any = object()


@record()
class Stored:
    """Marks a field. A built-in toolset's has a private attribute, and gives its public `name`."""

    name: str | None = None


Saved: TypeAlias = Annotated[T, Stored()]
"""A toolset's field that belongs to the conversation, and is stored with it.

Write `items: Saved[list[str]] = []` in the class, and use `self.items` as any other attribute.
"""

find_values: ContextVar[Callable[[object], Any] | None] = ContextVar("find_values", default=None)
"""Inside a run: gives an instance's values there, by attribute, or None if it is not attached."""


def unattached(_: object) -> None:
    """As `find_values`, this makes every instance show the values that conversations start from."""


class Field(property):
    """One `Saved` field of one class. It is a `property`, so that pydantic assigns through it.

    What the instance holds itself, in its `__dict__` or a slot, is what conversations start from.
    """

    def __init__(self, cls: type, definer: type, attribute: str, annotation: Any) -> None:
        marks = [each for each in annotation.__metadata__ if isinstance(each, Stored)]
        self.attribute, self.name = attribute, marks[-1].name or attribute
        self.label = f"{cls.__name__}.{self.name}"
        self._cls, self._definer, self._annotation = cls, definer, annotation
        self._codecs: dict[Any, Codec] = {}
        self.default: Any = _MISSING
        self._slot: Any = None

    def codec_in(self, kind: Any) -> Codec:
        """Return the codec for the class, or for a subscripted one such as `Register[Plant]`."""
        if kind in self._codecs:
            return self._codecs[kind]
        annotation = substitute(self._annotation, type_arguments(kind, self._definer))
        try:
            return self._codecs.setdefault(kind, Codec(annotation, _scope_of(self._definer).names))
        except ValueError as error:
            raise UsageError(
                f"The Saved field {self.label} has a type that cannot be stored: {error}. Use "
                "plain data, dataclasses or pydantic models, or make it an ordinary attribute."
            ) from error

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            if self._slot is not None or issubclass(self._cls, base_model()):
                return self
            if self.default is _MISSING:
                raise AttributeError(self.attribute)
            return self.default
        values = _values_of(instance)
        if values is None:
            return self.starting_value(instance)
        if isinstance(values, dict):  # The instance is a copy.
            return values[self.attribute]
        return values.read(self.attribute, sys._getframe(1))

    def __set__(self, instance: Any, value: Any) -> None:
        if isinstance(value, Field):  # attrs took the field itself for its default.
            value = copied(value.default)
        if (values := _values_of(instance)) is not None:
            values[self.attribute] = value
        else:
            self.start_from(instance, value)

    def __delete__(self, instance: Any) -> None:
        raise AttributeError(f"The Saved field {self.label} cannot be deleted. Assign to it.")

    def is_set_on(self, instance: object) -> bool:
        return self._slot is not None or self.attribute in vars(instance)

    def starting_value(self, instance: object) -> Any:
        if self._slot is not None:
            return self._slot.__get__(instance)
        if self.attribute not in vars(instance):
            if self.default is _MISSING:
                raise AttributeError(f"The Saved field {self.label} has no value. Give a default.")
            vars(instance).setdefault(self.attribute, copied(self.default))
        return vars(instance)[self.attribute]

    def start_from(self, instance: object, value: Any) -> None:
        if self._slot is not None:
            self._slot.__set__(instance, value)
        else:
            vars(instance)[self.attribute] = value

    def install(self, *, at_definition: bool) -> None:
        """Become the class's attribute.

        At definition a dataclass, attrs or pydantic has yet to read the class, so only a default
        that instances would otherwise share is replaced. The rest waits for the first agent.
        """
        cls = self._cls
        found = inspect.getattr_static(cls, self.attribute, _MISSING)
        if at_definition and issubclass(cls, base_model()):
            if isinstance(found, Field):  # pydantic would take a base's field for the default.
                setattr(cls, self.attribute, copy.copy(found._cls.model_fields[self.attribute]))  # type: ignore[attr-defined]
            return
        if isinstance(found, Field):
            self.default, self._slot = found.default, found._slot
        elif isinstance(found, types.MemberDescriptorType):
            self._slot = found
        elif at_definition and isinstance(found, Hashable):
            return
        else:
            self.default = found
        setattr(cls, self.attribute, self)
        getattr(cls, "__pydantic_setattr_handlers__", {}).pop(self.attribute, None)

    def check(self) -> None:
        codec = self.codec_in(self._cls)
        if self.default is not _MISSING:
            try:
                codec.load(codec.dump(self.default))
            except ValueError as error:
                raise UsageError(
                    f"The default of the Saved field {self.label} does not fit its type: {error}. "
                    "Give a plain value, such as [], or add `| None` to the type."
                ) from error


def _values_of(instance: object) -> Any:
    if (find := find_values.get()) is not None:
        return find(instance)
    calls = set(vars(instance).get(_IN_CALLS) or ())
    if not calls or running_loop() or threading.current_thread() is threading.main_thread():
        return vars(instance).get(LAST_USED)
    if len(calls) > 1:  # A tool's own thread lacks the context variables that say whose it is.
        raise ToolError(
            "A thread used a Saved field while this toolset served several conversations, so it "
            "cannot tell whose is meant. Try again. The programmer can fix this: attach the class, "
            "or start the work with `asyncio.to_thread` or `contextvars.copy_context().run`."
        )
    return calls.pop()


class _Calls(list[Any]):
    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        return _Calls, ()  # A copy of the instance has no call in progress.


def calls_in_progress(instance: object) -> list[Any]:
    """Return the list that holds, for each of the instance's running calls, its values."""
    calls: list[Any] = vars(instance).setdefault(_IN_CALLS, _Calls())
    return calls


def is_attached(instance: object) -> bool:
    """Say whether this is inside a run, in whose conversation the instance's fields are stored."""
    find = find_values.get()
    return find is not None and find(instance) is not None


def declare_fields(cls: type) -> None:
    """Check a class's `Saved` fields as it is defined. One with an undefined name waits."""
    setattr(cls, _DECLARED, True)
    try:
        fields = _find_fields(cls)
    except NotYetDefinedError:
        return
    for field in fields.values():
        field.install(at_definition=True)
        if not _is_built_in(cls):
            field.check()


def saved_fields(cls: type) -> Mapping[str, Field]:
    """Return a class's `Saved` fields by attribute, ready to serve conversations."""
    fields: Mapping[str, Field] | None = vars(cls).get(_FIELDS)
    if fields is None:
        fields = _find_fields(cls)
        for field in fields.values():
            field.install(at_definition=False)
            if not _is_built_in(cls):
                field.check()
        setattr(cls, _FIELDS, fields)
    return fields


def _is_built_in(cls: type) -> bool:
    """Their fields need no check, which would slow every start."""
    return cls.__module__.startswith("pantheon.")


def is_holder(instance: object) -> bool:
    """Say whether it is a toolset or a harness. The attributes of no other class are looked at."""
    return hasattr(type(instance), _DECLARED)


def has_saved_fields(instance: object) -> bool:
    return is_holder(instance) and bool(saved_fields(type(instance)))


def _find_fields(cls: type) -> dict[str, Field]:
    fields = {}
    for each in reversed(cls.__mro__):
        if each.__module__ in ("builtins", "pydantic.main", "pantheon.toolset.base"):
            continue
        for attribute, written in annotations_of(each).items():
            if not isinstance(written, str) and not _mentions_saved(written):
                continue
            scope, label = _scope_of(each), f"{each.__name__}.{attribute}"
            scope = replace(scope, arguments=type_arguments(cls, each))
            try:
                annotation = scope.evaluate(written)
            except Exception as error:  # Any other annotation is no concern of Pantheon's.
                if isinstance(written, str) and "Saved[" not in written:
                    continue
                problem = NotYetDefinedError if isinstance(error, NameError) else UsageError
                raise problem(
                    f"The type of the Saved field {label} is unknown: {error}."
                ) from error
            if _is_saved(annotation):
                fields[attribute] = Field(cls, each, attribute, annotation)
            elif _mentions_saved(annotation):
                raise UsageError(f"In {label}, Saved must be outermost, as in Saved[int | None].")
    return fields


def _is_saved(annotation: Any) -> bool:
    marks = annotation.__metadata__ if get_origin(annotation) is Annotated else ()
    return any(isinstance(each, Stored) for each in marks)


def _mentions_saved(annotation: Any) -> bool:
    return _is_saved(annotation) or any(map(_mentions_saved, get_args(annotation)))


def _scope_of(cls: type) -> Scope:
    """Return the names that a class's annotations see. They are kept from the first look."""
    if _SCOPE not in vars(cls):
        methods = (inspect.unwrap(each) for each in vars(cls).values() if inspect.isfunction(each))
        names = next(
            (f.__globals__ for f in methods if f.__globals__.get("__name__") == cls.__module__),
            getattr(sys.modules.get(cls.__module__), "__dict__", {}),
        )
        stand_in = types.FunctionType((lambda: None).__code__, names)
        stand_in.__annotations__ = annotations_of(cls)
        scope = scope_of(stand_in)
        nested = {key: each for key, each in vars(cls).items() if isinstance(each, type)}
        setattr(cls, _SCOPE, Scope({**scope.local, **nested}, names, scope.mentioned))
    found: Scope = getattr(cls, _SCOPE)
    return found
