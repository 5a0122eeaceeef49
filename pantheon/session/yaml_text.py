"""Writing JSON data as YAML that YAML 1.1 and 1.2 loaders read alike.

PyYAML's emitter does not fit: it is slow, leaves `1e3` and `0o7` bare for a 1.2 loader to take as
numbers, and gives up block style at the first tab or trailing space.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from pantheon.core.text import well_formed

_LONGEST_INLINE = 100

# What only an escape can carry: control characters, and YAML 1.1's extra line breaks.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_BEYOND_ASCII = re.compile("[^\t\n -~]")
_ESCAPES = {"\\": "\\\\", '"': '\\"', "\t": "\\t", "\r": "\\r", "\n": "\\n", "\x1b": "\\e"}
_QUOTE_ESCAPES = re.compile('[\\\\"\t\n]')
_NOT_TEXT = re.compile(
    r"y|n|yes|no|on|off|true|false|null|~|=|<<|[-+]?\.(inf|nan)"
    r"|[-+._\d][-+.,:\d_a-fox]*|\d{4}-\d[-+.:\d tz]*|e[-+]?\d+",
    re.IGNORECASE,
)
_INDICATORS = frozenset("-?:,[]{}#&*!|>'\"%@` ")


def to_yaml(mapping: Mapping[str, Any], *, ascii_only: bool = False) -> str:
    """Return a mapping that is not empty as one YAML document, with no `---`."""
    writer = _Writer(_BEYOND_ASCII if ascii_only else _UNPRINTABLE)
    writer.mapping(mapping, "", "")
    return "".join(writer.pieces)


class _Writer:
    def __init__(self, unprintable: re.Pattern[str]) -> None:
        self.pieces: list[str] = []
        self._unprintable = unprintable

    def mapping(self, mapping: Mapping[Any, Any], lead: str, indent: str) -> None:
        """Write at `indent`. The first line starts with `lead`, which may hold a list's dash."""
        for key, value in mapping.items():
            name = self._inline(well_formed(str(key)))
            # Loaders give up on a bare key after 1,024 characters or bytes.
            head = f"{lead}{name}:" if len(name) < 128 else f"{lead}? {name}\n{indent}:"
            if value and isinstance(value, dict):
                self.pieces.append(head + "\n")
                self.mapping(value, indent + "  ", indent + "  ")
            elif value and isinstance(value, list | tuple):
                self.pieces.append(head + "\n")
                self._sequence(value, indent, indent)
            else:
                self.pieces.append(f"{head} {self._scalar(value, indent)}\n")
            lead = indent

    def _sequence(self, items: Sequence[Any], lead: str, indent: str) -> None:
        for item in items:
            if item and isinstance(item, dict):
                self.mapping(item, lead + "- ", indent + "  ")
            elif item and isinstance(item, list | tuple):
                self._sequence(item, lead + "- ", indent + "  ")
            else:
                self.pieces.append(f"{lead}- {self._scalar(item, indent)}\n")
            lead = indent

    def _scalar(self, value: object, indent: str) -> str:
        match value:
            case str():
                return self._text(well_formed(value), indent + "  ")
            case None:
                return "null"
            case bool():
                return "true" if value else "false"
            case int():
                return int.__repr__(value)
            case float():
                return _float(value)
            case dict():
                return "{}"
            case list() | tuple():
                return "[]"
        return self._scalar(str(value), indent)

    def _text(self, text: str, indent: str) -> str:
        if (len(text) <= _LONGEST_INLINE and "\n" not in text) or text.isspace():
            return self._inline(text)
        if not self._unprintable.search(text):
            return _block(text, indent)
        # The nearest thing to a block that can hold escapes: quoted, but line by line.
        lines = [self._escaped(line) for line in re.findall("[^\n]*\n|[^\n]+", text)]
        lines[1:] = ["\\" + line if line[0] == " " else line for line in lines[1:]]
        return '"' + f"\\\n{indent}".join(lines) + '"'

    def _inline(self, text: str) -> str:
        if "\t" in text or "\n" in text or self._unprintable.search(text):
            return f'"{self._escaped(text)}"'
        if (
            not text
            or text[0] in _INDICATORS
            or text[-1] in ": "
            or ": " in text
            or " #" in text
            or text.startswith("...")
            or _NOT_TEXT.fullmatch(text)
        ):
            return "'" + text.replace("'", "''") + "'"
        return text

    def _escaped(self, text: str) -> str:
        return self._unprintable.sub(_escape, _QUOTE_ESCAPES.sub(_escape, text))


def _block(text: str, indent: str) -> str:
    depth = "2" if text[0] in " \t\n" else ""
    chomp = "+" if text.endswith("\n\n") else "" if text.endswith("\n") else "-"
    lines = text.removesuffix("\n").split("\n")
    return f"|{depth}{chomp}\n" + "\n".join([line and indent + line for line in lines])


def _escape(match: re.Match[str]) -> str:
    if match[0] in _ESCAPES:
        return _ESCAPES[match[0]]
    code = ord(match[0])
    if code < 0x100:
        return f"\\x{code:02x}"
    return f"\\u{code:04x}" if code < 0x10000 else f"\\U{code:08x}"


def _float(value: float) -> str:
    if not math.isfinite(value):
        return ".nan" if math.isnan(value) else ".inf" if value > 0 else "-.inf"
    text = float.__repr__(value)
    return text if "." in text else text.replace("e", ".0e")  # YAML 1.1 needs the point.
