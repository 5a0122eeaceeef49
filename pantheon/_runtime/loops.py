"""The lasting background event loop, and moving work between loops.

Processes, kernels and connections belong to the loop that opened them. Built-in toolsets open
theirs on the background loop, so they outlast any `asyncio.run` and can be closed at exit.
"""

import asyncio
import functools
import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from concurrent.futures import Future, wait
from contextvars import copy_context
from typing import Any, Generic, ParamSpec, TypeVar

from pantheon._runtime.pacing import pauses
from pantheon.core.errors import UsageError

P = ParamSpec("P")
T = TypeVar("T")

_lock = threading.Lock()
_background: asyncio.AbstractEventLoop | None = None
_blocked: set[asyncio.AbstractEventLoop] = set()


def background_loop() -> asyncio.AbstractEventLoop:
    """Return the background loop, starting it if this is its first use."""
    global _background
    if _background is not None:
        return _background
    with _lock:
        if _background is None:
            if sys.platform == "win32":  # Jupyter sets a policy whose loops start no processes.
                loop = asyncio.ProactorEventLoop()
            else:
                loop = asyncio.new_event_loop()
            running = threading.Event()
            loop.call_soon(running.set)
            threading.Thread(target=loop.run_forever, name="pantheon-loop", daemon=True).start()
            running.wait()
            _background = loop
        return _background


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def can_run(loop: asyncio.AbstractEventLoop) -> bool:
    """Say whether `loop` can run a new task: it is running, and not stuck in `block_on`."""
    return loop.is_running() and loop not in _blocked


def block_on(
    coroutine: Coroutine[Any, Any, T], meanwhile: Callable[[Future[Any]], object] | None = None
) -> T:
    """Run `coroutine` on the background loop and wait. Ctrl-C cancels it.

    `meanwhile` gets the outcome to come, and may work on this thread until that is done.
    """
    loop, caller = background_loop(), running_loop()
    if caller is loop:
        coroutine.close()
        raise UsageError(
            "A blocking call was made from async code that another blocking call is running, "
            "and would wait for ever. Use the async form here, such as `await agent.run(...)`."
        )
    if caller is not None:
        _blocked.add(caller)
    remote = _RemoteTask(coroutine, loop)
    try:
        if meanwhile is not None:
            meanwhile(remote.outcome)
        while sys.platform == "win32" and not wait([remote.outcome], 0.1).done:
            pass  # There, Ctrl-C cannot end a wait that has no timeout.
        return remote.outcome.result()
    except BaseException:
        if not remote.outcome.done():
            remote.cancel()
            remote.outcome.exception()
        raise
    finally:
        if caller is not None:
            _blocked.discard(caller)


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Await `coroutine` on `loop`. A cancel reaches it, and waits until it has unwound."""
    if loop is asyncio.get_running_loop():
        return await coroutine
    remote = _RemoteTask(coroutine, loop)
    outcome = asyncio.wrap_future(remote.outcome)
    # Marks an error as seen. The original is raised below, unconverted.
    outcome.add_done_callback(lambda done: done.cancelled() or done.exception())
    try:
        await _wait_while_running(outcome, loop)
    except asyncio.CancelledError:
        remote.cancel()
        await _wait_while_running(outcome, loop)
        raise
    if not remote.outcome.done():
        raise UsageError("The event loop that this work belongs to stopped before it was done.")
    return remote.outcome.result()


async def _wait_while_running(
    outcome: "asyncio.Future[Any]", loop: asyncio.AbstractEventLoop
) -> None:
    while not outcome.done() and loop.is_running():
        await asyncio.wait([outcome], timeout=None if loop is _background else 0.5)


def on_background_loop(
    function: Callable[P, Coroutine[Any, Any, T]],
) -> Callable[P, Coroutine[Any, Any, T]]:
    """Make an async function always run on the background loop, whichever loop awaits it."""

    @functools.wraps(function)
    async def moved(*args: P.args, **kwargs: P.kwargs) -> T:
        return await on_loop(background_loop(), function(*args, **kwargs))

    moved.on_background_loop = True  # type: ignore[attr-defined]
    return moved


async def await_if_needed(value: T | Awaitable[T]) -> T:
    """Return a callback's result, awaiting it first if the callback was async."""
    return await value if inspect.isawaitable(value) else value


async def uninterrupted(work: Awaitable[T]) -> T:
    """Finish `work` even if the caller is cancelled meanwhile, then pass the cancel on."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled is not None:  # It wins over a failure, which a caller might catch and go on from.
        raise cancelled from None if task.cancelled() else task.exception()
    return task.result()


async def together(coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run coroutines at once. If one raises or the caller is cancelled, none is left running."""
    if len(coroutines) == 1:
        return [await coroutines[0]]
    tasks = [asyncio.create_task(each) for each in coroutines]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            if not task.cancelling():
                task.cancel()
        await uninterrupted(asyncio.wait(tasks))
        raise


async def in_turn(
    step: Callable[[T], Awaitable[object]], items: Iterable[T], patience: float = 2
) -> None:
    """Await `step` for each item in order, so that one that hangs does not hold up the rest.

    After `patience` seconds on one item, another task goes on with the next, in half the time.
    """
    remaining, loop = iter(items), asyncio.get_running_loop()
    relief: list[asyncio.Task[None]] = []

    def relieve(seconds: float) -> None:
        relief.append(loop.create_task(work(seconds / 2)))

    async def work(seconds: float) -> None:
        for item in remaining:
            timer = loop.call_later(seconds, relieve, seconds)
            try:
                await step(item)
            finally:
                timer.cancel()

    try:
        await work(patience)
        for task in relief:
            await task
    except BaseException:
        for task in relief:
            task.cancel()
        raise


class Mutex:
    """An async lock that works across event loops. It polls, so it suits rare contention."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holder: asyncio.AbstractEventLoop | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Mutex, ()  # A copy of its owner gets a new one.

    async def __aenter__(self) -> None:
        waits = pauses(0.001, 0.05)
        while not self._lock.acquire(blocking=False):
            if (holder := self._holder) is not None and not can_run(holder):
                raise UsageError(
                    "This waits for work on an event loop that is stopped, or held by a blocking "
                    "call. Use the async form here, such as `await agent.run(...)`."
                )
            await asyncio.sleep(next(waits))
        self._holder = asyncio.get_running_loop()

    async def __aexit__(self, *_: object) -> None:
        self._holder = None
        self._lock.release()


class _RemoteTask(Generic[T]):
    """A coroutine on another thread's loop. `outcome` is set only once it has fully ended."""

    def __init__(self, coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> None:
        self.outcome: Future[T] = Future()
        self._loop = loop
        loop.call_soon_threadsafe(self._start, coroutine, context=copy_context())

    def cancel(self) -> None:
        # Two hops, so that the task takes its first step and can report how it ended.
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(lambda: self._loop.call_soon(self._task.cancel))

    def _start(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self._task = self._loop.create_task(self._run(coroutine))

    async def _run(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        try:
            self.outcome.set_result(await coroutine)
        except BaseException as error:  # Even SystemExit must not stop the loop.
            self.outcome.set_exception(error)


def _forget_loop() -> None:
    global _background, _lock
    _background, _lock = None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_loop)
