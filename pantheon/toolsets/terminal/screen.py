"""What a person would see on a terminal."""

import codecs
import contextlib
import re
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import pyte

SCROLLBACK = 2000
_BEFORE_ESCAPE = re.compile("(?=\x1b)")


class Screen(pyte.Screen):
    """A screen that keeps what scrolls off it.

    Args:
        reply: Sends the answers to a program's questions, such as where the cursor is.
    """

    def __init__(self, columns: int, rows: int, reply: Callable[[bytes], None]) -> None:
        self.history: deque[str] = deque(maxlen=SCROLLBACK)
        self.scrolled = 0
        super().__init__(columns, rows)
        self._reply = reply
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._stream = pyte.Stream(self)

    def feed(self, data: bytes) -> None:
        # pyte raises on sequences with unexpected arguments. Only that piece may be lost.
        for piece in _BEFORE_ESCAPE.split(self._decoder.decode(data)):
            with contextlib.suppress(TypeError, ValueError, LookupError, NameError, AssertionError):
                self._stream.feed(piece)

    def visible(self) -> list[str]:
        lines = [_text(self.buffer[row]) for row in range(self.lines)]
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def index(self) -> None:
        top, bottom = self.margins or (0, self.lines - 1)
        if self.cursor.y == bottom and top == 0:
            self.history.append(_text(self.buffer[0]))
            self.scrolled += 1
        super().index()

    def draw(self, data: str) -> None:
        # pyte drops the rest of the text at a joiner or an emoji's variation selector.
        super().draw(re.sub("[\u200b-\u200f\u2060\ufe00-\ufe0f\ufeff]", "", data))

    def select_graphic_rendition(self, *attrs: int, **private: Any) -> None:
        """Ignore colours, which the model does not see."""

    def write_process_input(self, data: str) -> None:
        self._reply(data.encode())


def _text(line: Mapping[int, pyte.screens.Char]) -> str:
    return "".join(line[column].data for column in range(max(line, default=-1) + 1)).rstrip()
