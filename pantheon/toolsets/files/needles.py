"""The plain strings that a regular expression cannot match without.

They let a search skip most files and lines unread by the regular expression. Whatever is not
understood here gives no needles, which is only slower.
"""

import re

_ITEM = re.compile(
    r"""
      (?P<literal> \\[^A-Za-z0-9] | [^\\.^$*+?{}\[\]()|] )
    | (?P<opaque> \\[bBdDsSwWtAZ] | [.^$] | \[\^?\]?(?:\\.|[^\]\[\\])*\] )
    | (?P<repeat> (?:[*+?] | \{\d*,?\d*\})[?+]? )
    | (?P<group> \((?:\?:|(?![?*])) )
    | (?P<look> \(\?<?[=!] )
    | (?P<close> \) )
    | (?P<bar> \| )
    """,
    re.VERBOSE | re.DOTALL,
)
_MAX_DEPTH = 50


def items_of(pattern: str) -> list[tuple[str, str]] | None:
    """Return the kind and the text of each part of a pattern, or None if one is not understood."""
    items, at = [], 0
    while at < len(pattern):
        if not (item := _ITEM.match(pattern, at)):
            return None
        items.append((str(item.lastgroup), item[0]))
        at = item.end()
    return items


def needles_of(pattern: str, ascii_only: bool) -> list[str] | None:
    """Return strings of which every match holds at least one, or None if there are none."""
    if (items := items_of(pattern)) is None or pattern.count("(") > _MAX_DEPTH:
        return None
    if ascii_only:
        items = [(kind if text.isascii() else "opaque", text) for kind, text in items]
    return _alternatives(items[::-1])


def _alternatives(rest: list[tuple[str, str]]) -> list[str] | None:
    """Consume items, which are in reverse, to the end of the group."""
    branches: list[list[list[str]]] = [[]]
    run = ""
    while True:
        kind, text = rest.pop() if rest else ("close", "")
        inner = _alternatives(rest) if kind in ("group", "look") else None
        repeat = rest[-1][1] if rest and rest[-1][0] == "repeat" else ""
        needed = not repeat or repeat[0] == "+"
        if kind == "literal" and needed:
            run += text[-1]
            continue
        if run:
            branches[-1].append([run])
            run = ""
        if kind == "group" and inner and needed:
            branches[-1].append(inner)
        elif kind == "bar":
            branches.append([])
        elif kind == "close":
            break
    if not all(branches):
        return None
    best = (max(options, key=lambda each: min(map(len, each))) for options in branches)
    return [needle for needles in best for needle in needles]
