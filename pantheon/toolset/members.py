"""Finding the tools that a class declares or inherits."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from inspect import Parameter
from typing import Any

from pantheon.core.errors import UsageError
from pantheon.toolset.annotations import scope_of, signature_of
from pantheon.toolset.decorators import CLASS_MARKS, Mark, ToolOptions, mark_of
from pantheon.toolset.functions import method_spec
from pantheon.toolset.spec import ToolSpec, refuse_clashes

_COMPILED = "__pantheon_specs__"
_RESERVED = ("name", "instructions", "setup", "cleanup", "single_thread", "Tools")


def method_specs(cls: type) -> tuple[ToolSpec, ...]:
    """Return the class's tool methods, inherited ones first. They are compiled once."""
    if _COMPILED not in vars(cls):
        specs = refuse_clashes(
            _compile(cls, attribute, mark) for attribute, mark in marked(cls).items()
        )
        setattr(cls, _COMPILED, tuple(specs.values()))
    compiled: tuple[ToolSpec, ...] = getattr(cls, _COMPILED)
    return compiled


def marked(cls: type) -> dict[str, Mark]:
    """Return the class's tool methods by attribute. An override keeps the options it omits."""
    marks: dict[str, Mark] = {}
    for each in reversed(cls.__mro__):
        for attribute, mark in _own_marks(each).items():
            inherited = marks[attribute].options.copy() if attribute in marks else ToolOptions()
            inherited.pop("exclude", None)
            if mark.function.__doc__:
                inherited.pop("description", None)
            marks[attribute] = replace(mark, options=inherited | mark.options)
    return {
        attribute: mark
        for attribute, mark in marks.items()
        if not mark.options.get("exclude") and getattr(cls, attribute) is not None
    }


def callback(instance: object, attribute: str) -> Any:
    """Return an attribute, leaving unbound a function of the class that takes no `self`."""
    value = getattr(instance, attribute)
    if inspect.ismethod(value) and value.__self__ is instance:
        first = next(iter(signature_of(value.__func__).parameters), None)
        return value if first == "self" else value.__func__
    return value


def listed(cls: type, attribute: str) -> list[Any]:
    """Return what `Tools` or `Toolsets` lists. A class that does not say gets all its bases'."""
    found: list[Any] = []
    for declarer in _declarers(cls, attribute):
        declared = vars(declarer)[attribute]
        function = getattr(declared, "__func__", declared)
        items = function(cls) if inspect.isfunction(function) else declared
        if not isinstance(items, list | tuple):
            raise UsageError(f"{declarer.__name__}.{attribute} must return a list, not {items!r}.")
        found += [item for item in items if item not in found]
    return found


def _declarers(cls: type, attribute: str) -> list[type]:
    """Return the classes that define `attribute`, less those that another of them overrides."""
    every = [each for each in cls.__mro__ if attribute in vars(each)]
    return [a for a in every if not any(b is not a and issubclass(b, a) for b in every)]


def _own_marks(cls: type) -> dict[str, Mark]:
    marks = {name: mark for name, member in vars(cls).items() if (mark := mark_of(member))}
    for mark in vars(cls).get(CLASS_MARKS, ()):
        name = mark.function.__name__
        if name in vars(cls) and mark not in marks.values():
            marks.setdefault(name, mark)
    return {name: marks[name] for name in vars(cls) if name in marks}


def _compile(cls: type, attribute: str, mark: Mark) -> ToolSpec:
    if attribute in _RESERVED:
        raise UsageError(
            f"Tool {attribute!r}: ToolSet uses that attribute itself. Call the method something "
            f"else and mark it @tool(name={attribute!r})."
        )
    member = inspect.getattr_static(cls, attribute)
    if not callable(getattr(cls, attribute)):
        raise UsageError(
            f"Tool {attribute!r} of {cls.__name__} must stay a method, but is now {member!r}. "
            "To hide it, override it with @tool(exclude=True)."
        )
    versions = list(_versions(cls, attribute))
    # An override or a wrapper that only passes *args and **kwargs on has the signature it wraps.
    function = next((each for each in versions if not _only_forwards(each)), mark.function)
    parameters = list(signature_of(function).parameters.values())
    if not isinstance(member, staticmethod):
        if not parameters:
            raise UsageError(f"Tool {attribute!r} is a method, so it needs a `self` parameter.")
        parameters = parameters[1:]
    same = inspect.unwrap(function) is inspect.unwrap(mark.function)
    return method_spec(
        cls,
        attribute,
        parameters=parameters,
        docstring=next((doc for each in versions if (doc := each.__doc__)), mark.function.__doc__),
        scope=mark.scope if same else scope_of(function),
        options=mark.options,
    )


def _versions(cls: type, attribute: str) -> Iterator[Any]:
    """Yield each definition of a method, the overriding one first."""
    for each in cls.__mro__:
        member = vars(each).get(attribute)
        function = getattr(member, "__func__", member)
        if inspect.isfunction(function) or hasattr(function, "__wrapped__"):
            yield function


def _only_forwards(function: Any) -> bool:
    kinds = [each.kind for each in signature_of(function).parameters.values()]
    return kinds[-2:] == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD] and len(kinds) <= 3
