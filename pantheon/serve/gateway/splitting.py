"""Long answers, cut to a platform's limit at the least harmful places."""

import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator

from pantheon.serve.gateway.markup import Block, blocks, ended

_BREAKS = ("\n\n", "\n", ". ", "。", " ")
_JOINER = "\u200d"


def split(text: str, limit: int, size: Callable[[str], int] = len) -> list[str]:
    """Return messages of at most `limit`, none of them blank.

    A code block that fits in one message is never cut. A longer one is cut between lines, and
    closed and opened again so that each message holds valid code.

    Args:
        size: Counts at least 1 for each character, and never less for a longer text.
    """
    messages = [""]
    for block in blocks(text.replace("\r\n", "\n")):
        for piece in _pieces(block, limit, size):
            if size(messages[-1] + piece) <= limit:
                messages[-1] += piece
            else:
                messages.append(piece)
    return [each.lstrip("\n").rstrip() for each in messages if each.strip()]


def _pieces(block: Block, limit: int, size: Callable[[str], int]) -> Iterator[str]:
    opening, closing = block.opening, ended(block.closing)
    room = limit - size(f"{opening}\n{closing}")
    if size(str(block)) <= limit:
        yield str(block)
    elif opening and room >= limit // 2:
        for piece in _cut(block.body, room, size, ("\n",)):
            yield opening + ended(piece) + closing
    else:
        yield from _cut(str(block), limit, size, _BREAKS)


def _cut(
    text: str, room: int, size: Callable[[str], int], breaks: tuple[str, ...]
) -> Iterator[str]:
    start = 0
    while start < len(text):
        window = text[start : start + room]
        fits = bisect_right(range(1, len(window) + 1), room, key=lambda n: size(window[:n]))
        end = start + max(fits, 1)
        if end < len(text):
            end = _last_break(text, start, end, breaks)
        yield text[start:end]
        start = end


def _last_break(text: str, start: int, end: int, breaks: tuple[str, ...]) -> int:
    # Prose takes a worse break over a short message. Code has no worse break to take.
    earliest = (start + end) // 2 if len(breaks) > 1 else start
    for mark in breaks:
        if (found := text.rfind(mark, earliest, end)) >= 0:
            return found + len(mark)
    ends = range(end, (start + end) // 2, -1)
    return next((each for each in ends if not _joined(text[each - 1], text[each])), end)


def _joined(before: str, after: str) -> bool:
    """Say whether two characters are drawn as one, as a letter and its accent are."""
    skin_tone = "\U0001f3fb" <= after <= "\U0001f3ff"
    return _JOINER in (before, after) or skin_tone or unicodedata.category(after).startswith("M")
