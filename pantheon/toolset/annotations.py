"""Evaluating annotations, postponed ones included, in the scope where they were written."""

import inspect
import re
import sys
import traceback
import types
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pantheon.core.errors import UsageError
from pantheon.core.records import record
from pantheon.toolset.context import Context
from pantheon.toolset.generics import substitute

_CONTEXT_TEXT = re.compile(r"['\"]?(?:Optional\[)?(?:\w+\.)*Context\b")


class NotYetDefinedError(UsageError):
    """An annotation names something that may be defined further down its module."""


@record(eq=False, repr=False)
class Scope:
    """The names that a function's annotations can see.

    Attributes:
        local: Names from enclosing functions and classes, copied before their frames end.
        module: Those of its module or notebook.
        mentioned: Names that the enclosing code uses, and so may define further down.
        arguments: What a generic toolset's type variables stand for.
    """

    local: Mapping[str, Any]
    module: dict[str, Any]
    mentioned: frozenset[str]
    arguments: Mapping[Any, Any] = field(default_factory=dict)

    @property
    def names(self) -> Mapping[str, Any]:
        return ChainMap(dict(self.local), self.module)

    def evaluate(self, annotation: object) -> Any:
        """Return an annotation with its strings resolved. Raises NameError for an unknown name."""
        if not isinstance(annotation, type):
            holder = types.SimpleNamespace(__annotations__={"value": annotation})
            # The variables of `class Register[T]` are in no frame or module.
            local = {each.__name__: each for each in self.arguments} | dict(self.local)
            annotation = get_type_hints(holder, self.module, local, include_extras=True)["value"]
        return substitute(annotation, self.arguments) if self.arguments else annotation

    def is_context(self, annotation: object) -> bool:
        """Say whether a parameter wants the Context, even one imported only for type checking."""
        try:
            return _is_context(self.evaluate(annotation))
        except NameError:
            text = getattr(annotation, "__forward_arg__", str(annotation))
            return bool(_CONTEXT_TEXT.match(text))


def scope_of(function: Callable[..., Any]) -> Scope:
    """Capture a function's scope. Call this while the code that defines it is still running."""
    inner = inspect.unwrap(getattr(function, "func", function))
    if not inspect.isroutine(inner):
        inner = type(inner).__call__
    module = getattr(inner, "__globals__", {})
    words = set(re.findall(r"\w+", str(list(_annotations(inner).values()))))
    local: dict[str, Any] = {}
    mentioned: set[str] = set()
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        if frame.f_globals is not module:
            continue
        mentioned |= words.intersection(frame.f_code.co_names)
        if frame.f_locals is not module:
            in_class = "__qualname__" in frame.f_locals
            for name, value in frame.f_locals.items():
                # A method named `list` or `date` must not hide the type of that name.
                if isinstance(value, type) or (name in words and not _is_method(value, in_class)):
                    local.setdefault(name, value)
    return Scope(local, module, frozenset(mentioned))


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    """Return a signature without evaluating names that may exist only for type checking."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def annotations_of(cls: type) -> dict[str, Any]:
    """Return a class's own annotations, as they were written."""
    return _annotations(cls) if sys.version_info >= (3, 14) else inspect.get_annotations(cls)


def _annotations(function: Callable[..., Any]) -> dict[str, Any]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format, get_annotations

        return get_annotations(function, format=Format.FORWARDREF)
    return getattr(function, "__annotations__", {})


def _is_method(value: object, in_class: bool) -> bool:
    return in_class and (inspect.isroutine(value) or isinstance(value, property))


def _is_context(annotation: Any) -> bool:
    origin = get_origin(annotation)
    if origin in (Union, types.UnionType, Annotated):
        return any(_is_context(each) for each in get_args(annotation))
    return (origin or annotation) is Context
