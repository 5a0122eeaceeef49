"""Running a server until it is told to stop."""

import asyncio
import contextlib
import signal
from collections.abc import Coroutine
from typing import Any


def run_until_stopped(server: Coroutine[Any, Any, None]) -> None:
    """Run `server`. SIGTERM and SIGHUP cancel it as Ctrl-C does, so that it cleans up."""

    async def watched() -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        with contextlib.suppress(NotImplementedError):  # Windows has no such handlers.
            for name in ("SIGTERM", "SIGHUP"):
                if signal.getsignal(getattr(signal, name)) is not signal.SIG_IGN:
                    loop.add_signal_handler(getattr(signal, name), task.cancel)
        await server

    with contextlib.suppress(asyncio.CancelledError):
        asyncio.run(watched())
