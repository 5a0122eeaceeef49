"""Checking a mapping in the settings against the function that will be called with it."""

import inspect
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from pantheon.config.entries import Entry
from pantheon.core.errors import did_you_mean

_TEXT = {"str", "Path", "PathLike"}
_LISTS = {"list", "tuple", "set", "frozenset", "Iterable", "Sequence", "Collection"}
_MAPPINGS = {"dict", "Mapping"}


def arguments_for(
    function: Callable[..., Any], given: Entry, *, supplied: Collection[str] = ()
) -> dict[str, Any]:
    """Return keyword arguments, each of the type that `function` declares.

    Args:
        function: A class or a function.
        given: The mapping that the user wrote.
        supplied: Parameters that the caller fills in.
    """
    declared = inspect.signature(function).parameters.values()
    named = {p.name: p for p in declared if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in declared)
    entries, owner = given.mapping(), function.__name__
    for key, entry in entries.items():
        if key not in named and not takes_any:
            known = [name for name in named if name not in supplied]
            advice = did_you_mean(key, known) or f" It takes: {', '.join(known) or 'nothing'}."
            raise entry.error(f"{owner} has no argument {key!r}.{advice}")
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in (*entries, *supplied):
            raise given.error(f"{owner} needs the argument {name!r}. Add it here.")
    return {
        key: _typed(entry, _words(named[key].annotation)) if key in named else entry.data()
        for key, entry in entries.items()
    }


def _words(annotation: object) -> tuple[set[str], set[str]]:
    """Return the names of the outer types of a union, and of those within their brackets.

    Reading the annotation's text needs none of its names to be importable.
    """
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"^(?:\w+\.)?(?:Optional|Union)\[(.*)\]$", r"\1", text)
    outer = text
    while (flatter := re.sub(r"\[[^\[\]]*\]", "", outer)) != outer:
        outer = flatter
    word = re.compile(r"(\w+)\b(?!\.)")
    names = set(word.findall(outer))
    return names - {"None", "NoneType"}, set(word.findall(text)) - names | names & _TEXT


def _typed(entry: Entry, words: tuple[set[str], set[str]]) -> Any:
    outer, inner = words
    if not entry or not outer or not outer <= {"bool", "int", "float", *_TEXT, *_LISTS, *_MAPPINGS}:
        return entry.data()
    of_text = bool(inner) and inner <= _TEXT
    if (isinstance(entry.value, dict) and outer & _MAPPINGS) or outer <= _MAPPINGS:
        return {k: each.text() if of_text else each.data() for k, each in entry.mapping().items()}
    if (isinstance(entry.value, list) and outer & _LISTS) or outer <= _LISTS:
        return [each.text() if of_text else each.data() for each in entry.items()]
    if outer == {"bool"}:
        return entry.flag()
    if outer <= {"int", "float"}:
        if not isinstance(number := entry.number(), int) and outer == {"int"}:
            raise entry.error("Expected a whole number.")
        return number
    if outer == {"Path"}:
        return Path(entry.text()).expanduser()
    return entry.text() if outer <= _TEXT | _LISTS else entry.data()
