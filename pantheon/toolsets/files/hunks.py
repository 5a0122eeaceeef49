"""Finding where a patch's hunks belong in a text."""

from itertools import accumulate, pairwise

from pantheon.core.errors import ToolError
from pantheon.toolsets.files.patch_parser import Hunk
from pantheon.toolsets.files.splicing import Edit
from pantheon.toolsets.files.text_edits import nearest_passage
from pantheon.toolsets.files.whitespace import restyled, tokens


def hunk_edits(text: str, hunks: list[Hunk]) -> list[Edit]:
    """Return the edits that apply `hunks` to `text`, in order, or say which one does not fit."""
    lines = text.removesuffix("\n").split("\n") if text else []
    placed: list[tuple[int, int, list[str]]] = []
    ends_with_newline = not text or text.endswith("\n")
    cursor = drift = 0
    for number, hunk in enumerate(hunks, 1):
        try:
            start = _place(hunk, lines, cursor, drift)
        except ToolError as error:
            raise ToolError(f"Hunk {number} {error}") from None
        cursor = start + len(hunk.old)
        drift = 0 if hunk.start is None else start - hunk.start
        found = lines[start:cursor]
        new = hunk.new if found == hunk.old else restyled(hunk.old, found, hunk.new)
        placed.append((start, cursor, new))
        if hunk.unterminated and cursor == len(lines):
            ends_with_newline = hunk.unterminated == "-"
    placed.sort(key=lambda each: each[:2])
    starts = list(accumulate((len(line) + 1 for line in lines), initial=0))
    edits = [Edit(starts[a], starts[b], "".join(f"{x}\n" for x in new)) for a, b, new in placed]
    edits = _without_overlaps(edits, text if text.endswith("\n") else text + "\n")
    return _with_final_newline(edits, text, ends_with_newline)


def _place(hunk: Hunk, lines: list[str], cursor: int, drift: int) -> int:
    old = hunk.old
    after = _past_anchors(hunk.anchors, lines, cursor)
    if not old:
        if hunk.start is not None and hunk.start + drift > len(lines) > 0:
            raise ToolError("has no context, and its line number is past the end of the file.")
        if hunk.start is not None:
            return max(min(hunk.start + drift, len(lines)), 0)
        return len(lines) if after is None else after
    places = _occurrences(old, lines) or _occurrences(_keys(old), _keys(lines))
    if not places:
        near = nearest_passage("\n".join(lines), "\n".join(old))
        raise ToolError(f"does not match the file.{near}")
    if hunk.at_end and len(lines) - len(old) in places:
        return len(lines) - len(old)
    if hunk.start is not None:
        for claimed in (hunk.start + drift, hunk.start):
            if claimed in places:
                return claimed
    if after is not None and (anchored := [at for at in places if at >= after - 1]):
        return anchored[0]
    places = [at for at in places if at >= cursor] or places
    if len(places) > 1:
        numbers = ", ".join(str(at + 1) for at in places[:5])
        raise ToolError(f"fits in more than one place (lines {numbers}). Give it more context.")
    return places[0]


def _past_anchors(anchors: list[str], lines: list[str], cursor: int) -> int | None:
    """Return the index after the last anchor, or None if there are none or one is missing."""
    for start in (cursor, 0) if anchors else ():
        at: int | None = start
        for anchor in anchors:
            rest = range(len(lines) if at is None else at, len(lines))
            found = [n + 1 for n in rest if lines[n].strip() == anchor]
            found = found or [n + 1 for n in rest if lines[n].strip().startswith(anchor)]
            at = found[0] if found else None
        if at is not None:
            return at
    return None


def _keys(lines: list[str]) -> list[str]:
    return [" ".join(tokens(line)) for line in lines]


def _occurrences(wanted: list[str], lines: list[str]) -> list[int]:
    first, size = wanted[0], len(wanted)
    return [
        at for at, line in enumerate(lines) if line == first and lines[at : at + size] == wanted
    ]


def _without_overlaps(edits: list[Edit], text: str) -> list[Edit]:
    """Let neighbouring hunks share context, but not a line that one of them changes."""
    for at, (first, second) in enumerate(pairwise(list(edits))):
        first = edits[at]
        if shared := text[second.start : first.end]:
            if first.end <= second.end and second.new.startswith(shared):
                edits[at + 1] = Edit(first.end, second.end, second.new.removeprefix(shared))
            elif first.start <= second.start and first.new.endswith(shared):
                edits[at] = Edit(first.start, second.start, first.new.removesuffix(shared))
            else:
                raise ToolError("Two hunks change the same lines. Merge them into one.")
    return edits


def _with_final_newline(edits: list[Edit], text: str, wanted: bool) -> list[Edit]:
    """Settle the end of the file. So far the edits assume that every line has its newline."""
    whole = text if not text or text.endswith("\n") else text + "\n"
    if whole == text and wanted:
        return edits
    start, new = len(whole), ""
    while edits and edits[-1].end == start:
        last = edits.pop()
        start, new = last.start, last.new + new
    if start:  # Take in the newline before, which goes if all after it was deleted.
        start, new = start - 1, "\n" + new
    return [*edits, Edit(start, len(text), new if wanted else new.removesuffix("\n"))]
