"""What Ctrl-C and SIGTERM do to a command."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

T = TypeVar("T")

_STOPPING = (signal.SIGINT, signal.SIGTERM)


async def cancelled_by_signals(
    work: Coroutine[Any, Any, T], signals: tuple[int, ...] = _STOPPING
) -> T:
    """Await `work`. Ctrl-C cancels it alone, so the caller can clean up or go on."""
    task = asyncio.create_task(work)
    with _handled(signals, task.cancel):
        return await task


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


@contextlib.contextmanager
def stop_event() -> Iterator[asyncio.Event]:
    """Yield an event that SIGTERM or Ctrl-C sets. A second signal cancels the current task."""
    task, stop = asyncio.current_task(), asyncio.Event()

    def on_signal() -> None:
        if stop.is_set() and task is not None:
            task.cancel()
        stop.set()

    with _handled(_STOPPING, on_signal):
        yield stop


@contextlib.contextmanager
def _handled(signals: tuple[int, ...], act: Callable[[], object]) -> Iterator[None]:
    """Call `act` on the running loop at each signal. Only the main thread gets any."""
    loop = asyncio.get_running_loop()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in signals:
                before = signal.signal(number, lambda *_: loop.call_soon_threadsafe(act))
                stack.callback(signal.signal, number, before)
        yield
