"""A cell's time limit, which stands still while a person is being asked."""

import asyncio
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from pantheon.core.errors import UsageError

_SHORTEST_WAIT = 0.1


class Clock:
    def __init__(self, seconds: float) -> None:
        self._left = seconds
        self._since = monotonic()
        self._pauses = 0
        self._lock = threading.Lock()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock. Safe from any thread, and from several at once."""
        self._settle(+1)
        try:
            yield
        finally:
            self._settle(-1)

    async def wait(self, future: "asyncio.Future[Any]") -> bool:
        """Wait for `future`, and say whether it finished in time."""
        while not future.done() and (left := self._settle(0)) > 0:
            await asyncio.wait([future], timeout=max(left, _SHORTEST_WAIT))
        return future.done()

    def _settle(self, pauses: int) -> float:
        with self._lock:
            now = monotonic()
            if not self._pauses:
                self._left -= now - self._since
            self._since = now
            self._pauses += pauses
            return self._left


def checked_timeout(seconds: float) -> float:
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise UsageError(f"`timeout` must be a number of seconds above 0, not {seconds!r}.")
    return seconds
