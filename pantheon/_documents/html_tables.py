"""An HTML table as a Markdown table, with every value under its own heading."""

import re
from collections.abc import Callable

from pantheon._documents.html_tree import Element
from pantheon._documents.notation import table_row
from pantheon.core.errors import ToolError

_MAX_COLSPAN = 1000  # As in the HTML standard.
_LONGEST_REPEAT = 200
# Merges and ragged rows make a grid larger than its source. Real tables stay far below this.
_PLACES_PER_CELL, _SPARE_PLACES = 50, 5000
_FENCED = re.compile(r"^ *(`{3,})[^\n]*\n(.*?)\n *\1$", re.MULTILINE | re.DOTALL)


def table_text(table: Element, text_of: Callable[[Element], str]) -> str:
    """Return a table's Markdown. One that is inside a cell gets a plain line for each row."""
    grid = _grid(table, text_of)
    if not any(map(any, grid)):
        return ""
    if next(table.iterancestors("table"), None) is not None:
        return "\n".join("; ".join(line) for line in grid if any(line))
    names = [cell.tag for cell in table[0]]
    # A row of a label and its values heads nothing.
    if names[:1] == ["th"] and "td" in names and grid[0][0] and table[0].get("group") != "head":
        grid.insert(0, [""] * len(grid[0]))
    lines = [grid[0], ["---"] * len(grid[0]), *filter(any, grid[1:])]
    return "\n".join(map(table_row, lines))


def _grid(table: Element, text_of: Callable[[Element], str]) -> list[list[str]]:
    rows = list(table)
    room = _SPARE_PLACES + _PLACES_PER_CELL * sum(map(len, rows))
    places: list[dict[int, str]] = [{} for _ in rows]
    group_ends = {row.get("group"): number + 1 for number, row in enumerate(rows)}
    columns: set[int] = set()  # A column in which no cell starts has no width.
    filled = 0
    for top, row in enumerate(rows):
        left, rows_left = 0, group_ends[row.get("group")] - top
        is_title = len(row) == 1 and not places[top] and (top == 0 or row.get("group") != "head")
        for cell in row:
            while left in places[top]:
                left += 1
            text = _one_line(text_of(cell))
            down = min(_span(cell, "rowspan") or rows_left, rows_left)
            across = min(_span(cell, "colspan") or 1, _MAX_COLSPAN)
            if is_title and down == 1:  # It is said once.
                across = 1
            columns.add(left)
            filled += down * across
            if max(filled, len(columns) * len(rows) // 10) > room:
                raise ToolError("A table here has too many merged or missing cells to be read.")
            for y in range(top, top + down):
                for x in range(left, left + across):
                    pointer = "(as above)" if y > top else "(as on the left)" if x > left else text
                    places[y].setdefault(x, pointer if len(text) > _LONGEST_REPEAT else text)
            left += across
    shown = sorted(columns)
    return [[line.get(x, "") for x in shown] for line in places]


def _span(cell: Element, name: str) -> int:
    number = re.match(r"\s*\+?([0-9]{1,9})", cell.get(name, ""))
    return int(number[1]) if number else 1


def _one_line(text: str) -> str:
    def as_spans(code: re.Match[str]) -> str:
        lines = filter(str.strip, code[2].split("\n"))
        return "\n".join(f"`` {line} ``" if "`" in line else f"`{line}`" for line in lines)

    lines = _FENCED.sub(as_spans, text).split("\n")
    return "<br>".join(line.rstrip() for line in lines if line.strip())
