"""A toolset's attributes that are not `Saved`: which ones its tools change, and which have."""

import ast
import dataclasses
import inspect
import pickle
import textwrap
import types
from collections import deque
from collections.abc import Hashable, Iterator, Set
from enum import Enum
from typing import Any, Literal, TypeAlias

from pantheon._runtime.lazy import base_model
from pantheon.toolset.functions import marked_methods
from pantheon.toolset.saved import has_saved_fields, saved_fields

_AT_START, _USES = "_pantheon_at_start", "__pantheon_uses__"
_VALUE_MODULES = ("datetime", "decimal", "fractions", "ipaddress", "pathlib", "uuid")
_CHANGING_METHODS = frozenset(
    {"append", "appendleft", "extend", "extendleft", "insert", "sort", "reverse", "rotate"}
    | {"add", "update", "setdefault", "subtract", "move_to_end"}
    | {"pop", "popleft", "popitem", "remove", "discard", "clear"}
)
_READING_CALLS = frozenset(
    {"len", "bool", "str", "repr", "sum", "min", "max", "sorted", "any", "all", "join", "dumps"}
    | {"list", "dict", "set", "tuple", "get", "keys", "count", "index", "copy", "model_dump"}
)
_Use: TypeAlias = Literal["changes", "lends", "calls"]


def note_start(toolset: object, *, in_full: bool) -> None:
    """Remember an instance's plain data before its first call.

    That takes time, so it is done `in_full` only if a question may come. If one comes after all,
    every attribute counts as changed.
    """
    if _AT_START not in vars(toolset):
        vars(toolset)[_AT_START] = _digests(toolset) if in_full else {}


def attributes_of(toolset: object) -> tuple[dict[str, str], list[str]]:
    """Return a digest of each unsaved attribute of plain data, and which ones calls changed."""
    now = _digests(toolset)
    start = vars(toolset).get(_AT_START, now)
    return now, sorted(name for name in now if now[name] != start.get(name))


def digest_of(value: object) -> str | None:
    """Return a digest of plain data, or None for anything else."""
    from hashlib import sha256

    digest = sha256()
    try:
        file = types.SimpleNamespace(write=digest.update)
        pickler = _PlainPickler(file, takes_objects=isinstance(value, list | deque | dict))
        # Each process orders a set in its own way.
        pickler.dump(sorted(value, key=repr) if isinstance(value, Set) else value)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):  # Or a thread changed it.
        return None
    return digest.hexdigest()[:16]


def _digests(toolset: object) -> dict[str, str]:
    cls = type(toolset)
    if not (classes := _own_classes(cls)):
        return {}
    # The private attributes of a built-in base class are its own concern.
    has_built_in_base = any(
        each.__module__.startswith("pantheon.toolsets.") for each in cls.__mro__
    )
    private = ("_",) if has_built_in_base else ("__", "_pantheon", "_abc_", "model_config")
    values: dict[str, Any] = {}
    for each in reversed(classes):
        for name, value in vars(each).items():
            if isinstance(value, types.MemberDescriptorType):
                values[name] = getattr(toolset, name, None)
            elif not hasattr(value, "__get__"):
                values[name] = value
    values |= vars(toolset) | (getattr(toolset, "__pydantic_private__", None) or {})
    names = sorted(values.keys() - saved_fields(cls).keys())
    digests = ((name, digest_of(values[name])) for name in names if not name.startswith(private))
    return {name: digest for name, digest in digests if digest}


class _PlainPickler(pickle.Pickler):
    """Gives equal bytes for equal plain data. Nothing ever loads them.

    Args:
        takes_objects: Count an ordinary object by its attributes. That suits a list's items, while
            an object by itself is more often a client.
    """

    def __init__(self, file: Any, *, takes_objects: bool) -> None:
        super().__init__(file, protocol=5)
        self._takes_objects = takes_objects
        self.fast = True  # Without a memo, the bytes do not depend on which parts are shared.

    def reducer_override(self, value: Any) -> Any:
        parts: Any
        if value is list:
            return NotImplemented
        if isinstance(value, Enum) or type(value).__module__.startswith(_VALUE_MODULES):
            parts = repr(value)
        elif isinstance(value, dict):
            parts = list(dict.items(value))
        elif isinstance(value, list | tuple | deque | Set):
            parts = list(value)
        elif isinstance(value, (base_model(), types.SimpleNamespace)):
            parts = dict(vars(value))
        elif dataclasses.is_dataclass(value) and not isinstance(value, type):
            parts = [getattr(value, each.name, None) for each in dataclasses.fields(value)]
        elif hasattr(type(value), "__attrs_attrs__"):
            parts = [getattr(value, each.name, None) for each in value.__attrs_attrs__]
        elif self._takes_objects and _is_ordinary(value):
            parts = dict(vars(value))
        else:
            raise TypeError("This is not plain data.")
        return list, (parts,)


def _is_ordinary(value: Any) -> bool:
    """Say whether an object is all in its attributes, with no part that C code holds."""
    kind: Any = type(value)
    return kind.__new__ is object.__new__ and not callable(value)


def _own_classes(cls: type) -> list[type]:
    """Return the classes that the programmer wrote."""
    foreign = ("pantheon", "builtins", "pydantic", "typing", "abc")
    return [each for each in cls.__mro__ if each.__module__.partition(".")[0] not in foreign]


def has_only_saved_state(toolset: Any) -> bool:
    """Say whether a new instance can stand in for an old one, with nothing to tell the model."""
    if not has_saved_fields(toolset):
        return False
    if toolset._pantheon_keeps_process or toolset._pantheon_starts_processes:
        return False
    return not any(changed_by(toolset, method) for method in marked_methods(type(toolset)))


def changed_by(toolset: object, method: str) -> list[str]:
    """Return the attributes, not `Saved`, that a method may change.

    That includes plain, changeable data that it lends to other code, as to `heapq.heappush`.
    """
    cls = type(toolset)
    if (lent := _attributes_used(cls, method, "lends")) == ["*"]:
        lent = list(_digests(toolset))
    values = ((name, getattr(toolset, name, None)) for name in lent)
    changeable = (name for name, v in values if not isinstance(v, Hashable) and digest_of(v))
    return list(dict.fromkeys([*unsaved_writes(cls, method), *changeable]))


def unsaved_writes(cls: type, method: str) -> list[str]:
    """Return the attributes, not `Saved`, that a method or one that it calls visibly changes."""
    return _attributes_used(cls, method, "changes")


def _attributes_used(cls: type, method: str, how: _Use) -> list[str]:
    if not (classes := _own_classes(cls)):
        return []
    if _USES not in vars(cls):
        setattr(cls, _USES, {})
    known: dict[str, list[tuple[str, _Use]]] = getattr(cls, _USES)
    found: dict[str, None] = {}
    methods = [method]
    for name in methods:
        if name not in known:
            known[name] = [use for each in classes for use in _uses(vars(each).get(name))]
        for attribute, use in known[name]:
            if use == how:
                found[attribute] = None
            elif use == "calls" and attribute not in methods:
                methods.append(attribute)
    saved = saved_fields(cls) if found else {}
    return [
        name
        for name in (["*"] if "*" in found else found)
        if name not in saved and not isinstance(inspect.getattr_static(cls, name, None), property)
    ]


def _uses(function: Any) -> Iterator[tuple[str, _Use]]:
    """Yield what a function does with attributes of `self`. With no source, it lends all: `*`."""
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        own = next(iter(inspect.signature(function).parameters))
    except (OSError, SyntaxError):
        yield "*", "lends"
        return
    except (TypeError, ValueError, StopIteration):  # It is no method.
        return

    def attribute_of(target: ast.AST, use: _Use) -> Iterator[tuple[str, _Use]]:
        while isinstance(target, ast.Attribute | ast.Subscript):
            inner = target.value
            if isinstance(target, ast.Attribute) and getattr(inner, "id", None) == own:
                yield target.attr, use
            target = inner

    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            yield from attribute_of(node, "changes")
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
            yield from attribute_of(node.value, "lends")
        elif isinstance(node, ast.For):
            yield from attribute_of(node.iter, "lends")
        elif isinstance(node, ast.Call):
            name = getattr(node.func, "attr", getattr(node.func, "id", ""))
            target = getattr(node.func, "value", node)
            if getattr(target, "id", None) == own:
                yield name, "calls"
            elif name in _READING_CALLS:
                continue
            yield from attribute_of(target, "changes" if name in _CHANGING_METHODS else "lends")
            for given in (*node.args, *(each.value for each in node.keywords)):
                if isinstance(given, ast.Attribute):
                    yield from attribute_of(given, "lends")
