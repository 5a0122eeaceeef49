"""What to ask ripgrep, so that it lists every file that a pattern could match, in any encoding.

ripgrep sees bytes, and has a dialect of its own. So it gets a wider pattern, in which ASCII is
spelled out and any other character stands for every other.
"""

import re

from pantheon.toolsets.files.line_search import LinePattern
from pantheon.toolsets.files.needles import items_of

_WIDE = r"\x00"  # UTF-16 and UTF-32, which only the decoder can judge.
_NOT_ASCII = r"[\x80-\xff].{0,3}"  # In Asian code pages, the later bytes may look like ASCII.
_LINE_START = r"(?:^|[\r\xbf])"  # A lone CR ends a line too, and a BOM comes before the first.
_LINE_END = r"(?:$|\r)"
_NO_WIDTH = ("^", "$", r"\b", r"\B", r"\A", r"\Z")


def byte_pattern(pattern: LinePattern) -> str | None:
    """Return the pattern for ripgrep, or None if every file has to be read."""
    plain = [max(re.split(r"[^ -~]", needle), key=len)[:100] for needle in pattern.needles or [""]]
    if min(map(len, plain)) >= 3:
        flags = "(?i-u)" if pattern.ignore_case else "(?-u)"
        return flags + "|".join([_WIDE, *map(_escaped, plain)])
    widened = _widened(items_of(pattern.source) or [], pattern.ignore_case)
    return f"(?-u){_WIDE}|{widened}" if widened else None


def _widened(items: list[tuple[str, str]], ignore_case: bool) -> str | None:
    parts: list[str] = []
    groups: list[tuple[str, int]] = []
    for at, (kind, text) in enumerate(items):
        if kind == "repeat":
            counts = re.match(r"[*+?]|\{\d+,?\d*\}|\{,\d+\}", text)
            if not counts or not at or items[at - 1][0] not in ("literal", "opaque", "close"):
                return None
            if items[at - 1][0] == "close" and counts[0].endswith(("*", "+", ",}")):
                return None  # It may run away, which has to end alike with ripgrep and without.
            parts[-1] = "(?:)" if items[at - 1][1] in _NO_WIDTH else parts[-1]
            parts.append(counts[0].replace("{,", "{0,"))
        elif kind in ("group", "look"):
            groups.append((kind, len(parts)))
            parts.append("(?:")
        elif kind == "close":
            if not groups:
                return None
            opener, start = groups.pop()
            if opener == "look":
                del parts[start + 1 :]
            parts.append(")")
        elif kind == "bar":
            parts.append("|")
        elif text in _NO_WIDTH:
            ends = {(0, "^"): _LINE_START, (len(items) - 1, "$"): _LINE_END}
            parts.append(ends.get((at, text), "(?:)"))
        elif kind == "literal" and text.isascii() and not ignore_case:
            parts.append(_escaped(text[-1]))
        elif character := _character(text, ignore_case):
            parts.append(character)
        else:
            return None
    return "".join(parts)


def _character(item: str, ignore_case: bool) -> str | None:
    """Try an item on each ASCII character, so that no dialect has to be translated."""
    import regex

    try:
        matches = regex.compile(item, regex.IGNORECASE if ignore_case else 0).fullmatch
    except regex.error:
        return None
    members = "".join(each for each in map(chr, range(128)) if each != "\n" and matches(each))
    return f"(?:[{_escaped(members)}]|{_NOT_ASCII})" if members else f"(?:{_NOT_ASCII})"


def _escaped(text: str) -> str:
    return "".join(f"\\x{byte:02x}" for byte in text.encode())
