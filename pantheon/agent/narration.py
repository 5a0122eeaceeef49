"""Turning what a model reports during one request into live events."""

from collections.abc import Callable
from typing import Any

from pantheon._runtime.secrets import hide_secrets
from pantheon.core import events as ev
from pantheon.core.messages import Reply, Thinking
from pantheon.core.text import well_formed
from pantheon.models.wire import TextRelay
from pantheon.pipeline.output import Draft


class Narrator:
    """Listens to one request.

    Args:
        source: The first two arguments of every event.
        send: Takes each event, on any thread.
        draft: Reads a typed answer as it grows.
        streams: Whether reasoning may be shown before the reply is whole.
    """

    def __init__(
        self,
        source: tuple[str, str],
        send: Callable[[ev.Event], Any],
        draft: Draft | None,
        streams: bool,
    ) -> None:
        self._source, self._send, self._draft, self._streams = source, send, draft, streams
        self._spoke = False
        self._thoughts: TextRelay | None = None

    def say(self, text: str) -> None:
        self._spoke = True
        self._send(ev.TextDelta(*self._source, text))
        if text and self._draft:
            self._read(text)

    def thinking(self, text: str) -> None:
        if self._streams:
            source, send = self._source, self._send
            if self._thoughts is None:
                self._thoughts = TextRelay(lambda piece: send(ev.ThinkingDelta(*source, piece)))
            self._thoughts.send(text)

    def waiting(self, reason: str, seconds: float, attempt: int) -> None:
        shown = hide_secrets(well_formed(reason))
        self._send(ev.ModelWaiting(*self._source, shown, seconds, attempt))

    def finish(self, reply: Reply, *, was_held: bool) -> None:
        """Show what was not streamed. With `was_held`, a middleware may have kept the text back."""
        if not self._spoke and self._thoughts is None and reply.finish != "refusal":
            self._streams = True
            for part in reply.parts:
                if isinstance(part, Thinking):
                    self.thinking(part.content)
        if reply.text and not self._spoke:
            (self.say if was_held else self._read)(reply.text)
        if not reply.calls:
            self._read("")

    def _read(self, text: str) -> None:
        if self._draft is not None and self._draft.add(text):
            self._send(ev.PartialOutput(*self._source, self._draft.value))
