"""Cutting one page of numbered lines out of a stream of text."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class Page:
    """Collects lines from `offset` on, keeping no more than fits in `room` characters.

    Attributes:
        column: Where in the first line to start, from 1.
        more: Whether text follows the page.
        cut_at: The column at which the page's only line goes on, if it did not fit.
    """

    offset: int
    limit: int
    room: int
    column: int = 1
    lines: list[str] = field(default_factory=list)
    more: bool = False
    cut_at: int | None = None
    _newlines: int = 0
    _unterminated: bool = False
    _current: str = ""
    _skipped: int = 0

    @property
    def total(self) -> int:
        """How many lines have been fed."""
        return self._newlines + self._unterminated

    def feed(self, text: str) -> None:
        """Take the next piece, which is not empty."""
        to_skip = self.offset - 1 - self._newlines
        newlines = text.count("\n")
        self._newlines += newlines
        self._unterminated = not text.endswith("\n")
        if self.more or to_skip > newlines:
            return
        if to_skip > 0:
            text = text.split("\n", to_skip)[-1]
        at = 0
        while at < len(text) and not self.more:
            end = text.find("\n", at)
            self._extend(text[at:] if end == -1 else text[at:end])
            if end == -1 or self.more:
                break
            self._end_line()
            at = end + 1

    def finish(self) -> None:
        """Say that the text has ended."""
        if self._unterminated and not self.more and self.total >= self.offset:
            self._end_line()

    def numbered(self) -> str:
        return "\n".join(f"{number}\t{line}" for number, line in enumerate(self.lines, self.offset))

    def _extend(self, part: str) -> None:
        if not self.lines:
            skip = min(len(part), self.column - 1 - self._skipped)
            self._skipped += skip
            part = part[skip:]
        fits = self.room - self._overhead()
        self._current += part[: max(fits, 0) + 1]
        if len(self.lines) == self.limit or len(self._current) > fits:
            self.more = True
            if not self.lines:
                self.lines.append(self._current[:fits])
                self.cut_at = self.column + fits

    def _end_line(self) -> None:
        self.room -= len(self._current) + self._overhead()
        self.lines.append(self._current)
        self._current = ""

    def _overhead(self) -> int:
        return len(str(self.offset + len(self.lines))) + 2
