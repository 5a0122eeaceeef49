"""Reading one YAML document as JSON data, with nothing that could run code or multiply."""

import re
from typing import Any

import yaml

from pantheon.core.errors import FormatError

_DEEPEST = 128
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile("[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


def from_yaml(text: str) -> Any:
    """Return the document's data, or None if it has none. Bare words follow YAML 1.2."""
    # Each open collection gathers its items; a mapping's are keys and values in turn.
    opened: list[list[Any]] = [[]]
    try:
        for event in yaml.parse(text, _LOADER):
            if isinstance(event, yaml.ScalarEvent):
                is_bare = event.implicit[0] and not (event.value and _takes_text(opened))
                opened[-1].append(_bare(event.value) if is_bare else event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append([])
                if len(opened) > _DEEPEST:
                    raise FormatError(f"It is nested more than {_DEEPEST} levels deep.")
            elif isinstance(event, yaml.CollectionEndEvent):
                items = opened.pop()
                is_list = isinstance(event, yaml.SequenceEndEvent)
                opened[-1].append(items if is_list else _mapping(items))
            elif isinstance(event, yaml.AliasEvent):
                raise FormatError("It has a YAML alias (*name). Write the value out instead.")
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise FormatError(f"It is not valid YAML: {problem}.") from error
    if len(opened[0]) > 1:
        raise FormatError("Put each `---` on a line of its own.")
    return opened[0][0] if opened[0] else None


def _takes_text(opened: list[list[Any]]) -> bool:
    """Say whether the next value is a `content`, where a hand-written 12 or true means the text."""
    keys = [items[-1] if len(items) % 2 else None for items in opened[1::2]]
    return len(opened) in (2, 4) and keys in (["content"], ["messages", "content"])


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if isinstance(key, dict | list):
            raise FormatError("A key must be text.")
        if str(key) in mapping:
            raise FormatError(f"The key `{str(key)[:60]}` occurs twice. Is a `---` missing?")
        mapping[str(key)] = value
    return mapping


def _bare(text: str) -> object:
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text) if len(text) <= 4300 else text
    return float(text) if _FLOAT.fullmatch(text) else text
