"""Running blocking functions without blocking the event loop."""

import asyncio
import contextlib
import os
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_Job = tuple["asyncio.Future[Any]", Callable[[], Any]]
_awaited: "ContextVar[asyncio.Future[Any]]" = ContextVar("awaited")

_STALL_SECONDS = 1

working_for: ContextVar[str] = ContextVar("working_for", default="")
"""A name for the jobs that this context starts, by which `abandoned` counts them."""


class Unstoppable(asyncio.Future[None]):
    """A task that is cancelled while it awaits this gets the cancel only once this is done."""

    def cancel(self, msg: object = None) -> bool:
        return False

    def give_up(self) -> None:
        super().cancel()


class Workers:
    """Threads that start on demand.

    Unlike the standard executor's they are daemons, so a tool that outlives its timeout cannot
    keep the interpreter from exiting.

    Args:
        limit: The most threads at once. Further jobs wait their turn.
        linger: Seconds that an idle thread stays. With None it stays until `stop`.
        elastic: Go past `limit` to make up for threads that hang: those whose caller has given
            up, and all of them if no job ends for a while.
    """

    def __init__(self, limit: int, linger: float | None, *, elastic: bool = False) -> None:
        self._limit, self._linger, self._elastic = limit, linger, elastic
        self._names: dict[asyncio.Future[Any], str] = {}
        self._running: set[asyncio.Future[Any]] = set()
        self._finished = 0
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0

    @property
    def busy(self) -> bool:
        return bool(self._names)

    def run(
        self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> "asyncio.Future[T]":
        """Call `function` in a thread, with the caller's context variables."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self.fulfil(future, partial(function, *args, **kwargs))
        return future

    def fulfil(self, future: "asyncio.Future[T]", call: Callable[[], T]) -> None:
        """As `run`, for a future of the caller's making."""
        context = copy_context()
        context.run(_awaited.set, future)
        job = (future, partial(context.run, call))
        with self._lock:
            self._names[future] = working_for.get()
            if self._threads < len(self._names):
                if self._has_room():
                    self._add_thread()
                elif self._elastic:
                    self._watch(future)
            staffed = self._threads > 0
        if staffed:
            self._jobs.put(job)
        else:
            self._finish(*job)

    def abandoned(self, name: str, at_least: int) -> bool:
        """Say whether so many jobs called `name` still run, though their callers have given up."""
        if len(self._running) < at_least:
            return False
        with self._lock:
            return at_least <= sum(f.cancelled() and self._names[f] == name for f in self._running)

    def stop(self) -> None:
        """Let the threads end once the queued jobs are done."""
        with self._lock:
            for _ in range(self._threads):
                self._jobs.put(None)

    def _has_room(self) -> bool:
        over = self._threads - self._limit
        return over < 0 or (self._elastic and over < sum(f.cancelled() for f in self._running))

    def _add_thread(self) -> None:
        with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread at exit.
            threading.Thread(target=self._work, name="pantheon-worker", daemon=True).start()
            self._threads += 1

    def _watch(self, future: "asyncio.Future[Any]") -> None:
        """Add a thread for a job that waits, if the others are getting nowhere."""
        finished = self._finished

        def look() -> None:
            with self._lock:
                if future.done() or future in self._running or future not in self._names:
                    return
                if finished == self._finished or self._has_room():
                    self._add_thread()
                self._watch(future)

        future.get_loop().call_later(_STALL_SECONDS, look)

    def _work(self) -> None:
        while True:
            try:
                job = self._jobs.get(timeout=self._linger)
            except Empty:
                job = None
            if job is not None:
                self._finish(*job)
                del job
                continue
            with self._lock:
                if len(self._names) < self._threads:
                    self._threads -= 1
                    return

    def _finish(self, future: "asyncio.Future[Any]", call: Callable[[], Any]) -> None:
        value, error = None, None
        with self._lock:
            self._running.add(future)
        try:
            if not future.cancelled():
                value = call()
        except StopIteration as raised:  # A future cannot hold it, and would never finish.
            error = RuntimeError("The function raised StopIteration.")
            error.__cause__ = raised
        except BaseException as raised:
            error = raised  # type: ignore[assignment]
        with self._lock:
            self._running.remove(future)
            del self._names[future]
            self._finished += 1
        with contextlib.suppress(RuntimeError):  # The loop has closed: nobody is waiting.
            future.get_loop().call_soon_threadsafe(_settle, future, value, error)


def _settle(future: "asyncio.Future[Any]", value: object, error: BaseException | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)


_shared = Workers(limit=512, linger=30, elastic=True)


def in_thread(
    function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> "asyncio.Future[T]":
    """Call `function` on the shared worker threads."""
    return _shared.run(function, *args, **kwargs)


def abandoned(name: str, at_least: int) -> bool:
    """As `Workers.abandoned`, for the shared threads."""
    return _shared.abandoned(name, at_least)


def caller_cancelled() -> bool:
    """Say whether the task that awaits this thread's function was cancelled."""
    return (future := _awaited.get(None)) is not None and future.cancelled()


def _forget_threads() -> None:
    global _shared
    _shared = Workers(limit=512, linger=30, elastic=True)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)


class Lock:
    """A thread lock that lets its owner be copied. The copy gets a new one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Lock, ()
