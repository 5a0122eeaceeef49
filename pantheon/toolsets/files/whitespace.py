"""Carrying a change over from a passage as the model quoted it to how the file really spaces it."""

import re
from collections.abc import Sequence
from itertools import pairwise

from pantheon.toolsets.files.diffs import Block, changed_blocks

# A number with its decimals is one token, so that spacing cannot alter a value.
_TOKEN = re.compile(r"(\w+(?:\.\d\w*)*|\S)")


def tokens(line: str) -> list[str]:
    """Return a line's words and marks. Lines that differ only in whitespace give the same."""
    return _TOKEN.findall(line)


def indent_of(line: str) -> str:
    return line[: len(line) - len(line.lstrip())]


def restyled(quoted: Sequence[str], found: Sequence[str | None], new: Sequence[str]) -> list[str]:
    """Return `new` in the file's spacing.

    Args:
        quoted: The old lines as the model gave them, without line ends.
        found: For each of them, the file's text. It has the same tokens, and may go on over
            blank lines that the quotation lacks. None is for a blank line that the file lacks.
        new: What the model wants in their place.
    """
    indents = _Indents(quoted, [line or "" for line in found], new)
    lines: list[str | None] = []
    at = 0
    for block in changed_blocks(quoted, new):
        lines += found[at : block.start]
        for offset, line in enumerate(new[block.new_start : block.new_end]):
            near = max(min(block.start + offset, block.end - 1), 0)
            if not line.strip():
                lines.append("")
            elif block.start + offset < block.end and quoted[near].strip():
                inner = _respaced(quoted[near], found[near] or "", line)
                lines.append(indents.translate(indent_of(line), near) + inner)
            else:
                lines.append(indents.translate(indent_of(line), near) + line.lstrip())
        at = block.end
    return [line for line in [*lines, *found[at:]] if line is not None]


def _respaced(quoted: str, found: str, new: str) -> str:
    """Return `new` unindented, with the file's gap wherever the model kept the quoted one."""
    was, real, now = (_TOKEN.split(line.lstrip()) for line in (quoted, found, new))
    if len(was) != len(real):
        return new.lstrip()
    # Even items are gaps and odd ones tokens: gap n comes before token n.
    last, new_last = len(was) // 2, len(now) // 2
    shifts = [
        block
        for block in changed_blocks(was[1::2], now[1::2])
        if block.end - block.start != block.new_end - block.new_start
    ]
    at = new_at = 0
    for block in [*shifts, Block(last, last, new_last, new_last)]:
        for gap in range(at, block.start + 1):
            place = 2 * (new_at + gap - at)
            same_place = (gap == 0, gap == last) == (place == 0, place == 2 * new_last)
            between = now[place - 1 : place + 2 : 2] if place else []
            joins_words = not real[2 * gap] and tokens("".join(between)) != between
            if same_place and now[place] == was[2 * gap] and not joins_words:
                now[place] = real[2 * gap]
        at, new_at = block.end, block.new_end
    return "".join(now)


class _Indents:
    """How the model's indentation maps to the file's, learnt from the lines that matched."""

    def __init__(self, quoted: Sequence[str], found: Sequence[str], new: Sequence[str]) -> None:
        self._pairs = {
            at: (indent_of(line), indent_of(found[at]))
            for at, line in enumerate(quoted)
            if line.strip()
        }
        theirs = {indent_of(line) for line in [*quoted, *new] if line.strip()}
        ours = "".join(real for _, real in self._pairs.values()) or "".join(theirs)
        self._unit = "\t" if "\t" in ours else " "
        self._scale = self._learnt_scale() or _assumed_scale(theirs, self._unit)

    def translate(self, indent: str, near: int) -> str:
        by_distance = [self._pairs[at] for at in sorted(self._pairs, key=lambda at: abs(at - near))]
        for quoted, real in by_distance:
            if quoted == indent:
                return real
        if not by_distance:
            return indent
        quoted, real = by_distance[0]
        more = round((len(indent) - len(quoted)) * self._scale)
        return real + self._unit * more if more >= 0 else real[:more]

    def _learnt_scale(self) -> float | None:
        widths = {len(quoted): len(real) for quoted, real in self._pairs.values()}
        if any(quoted == real != "" for quoted, real in self._pairs.values()):
            return 1  # The quotation only began after its first line's indentation.
        steps = [(b - a, widths[b] - widths[a]) for a, b in pairwise(sorted(widths))]
        return next((real / quoted for quoted, real in steps if real > 0), None)


def _assumed_scale(theirs: set[str], unit: str) -> float:
    if ("\t" in "".join(theirs)) == (unit == "\t"):
        return 1
    if unit == " ":
        return 4
    steps = [b - a for a, b in pairwise(sorted({0, *map(len, theirs)}))]
    return 1 / min((step for step in steps if 2 <= step <= 8), default=4)
