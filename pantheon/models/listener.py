"""Passing a reply's text to `on_text`, each character once."""

from collections.abc import Callable

from pantheon.core.messages import Reply
from pantheon.models.wire_json import mended


class Listener:
    """Passes on a reply's text, and remembers how much has gone."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.heard = 0
        self._on_text = on_text
        self._half = ""

    def hear(self, text: str) -> None:
        if self._on_text is None or not text:
            return
        text, self._half = self._half + text, ""
        if "\ud800" <= text[-1] <= "\udbff":  # The other half of this character comes next.
            text, self._half = text[:-1], text[-1]
        if text := mended(text):
            self.heard += len(text)
            self._on_text(text)

    def hear_rest(self, reply: Reply) -> None:
        if self._on_text is not None:
            self._half = ""
            self.hear(reply.text[self.heard :])
