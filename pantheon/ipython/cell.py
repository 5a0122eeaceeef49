"""Showing a run in a notebook's cell while it goes on, and asking there for approval.

The run is on the background loop. Displays, `input` and the stop button work only on the thread
that runs the cell, so that thread waits here and does those jobs for it.
"""

import asyncio
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from contextlib import aclosing, suppress
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from IPython.core.error import StdinNotImplementedError
from IPython.display import display

from pantheon.agent import Answer, Approve, Deny
from pantheon.core import events as ev
from pantheon.core.display import answer_html, remark_html
from pantheon.core.event_html import pending_html, run_html, steps_html
from pantheon.core.pending import typed_answer
from pantheon.core.text import printable
from pantheon.pipeline.policy import Decision

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_OUTPUT_CHARS = 2000


class Cell:
    """One run's place in the notebook."""

    def __init__(self, shell: Any) -> None:
        self._inbox: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._events: list[ev.Event] = []
        self._output: dict[str, str] = {}
        self._text = self._thinking = self._waiting = ""
        self._delegates: dict[tuple[str, str], str] = {}  # What each is saying, by name and id.
        self._stale = True
        self._redraws = hasattr(shell, "kernel")  # A terminal can only add lines.
        self._handle: Any = None

    async def follow(self, stream: AsyncGenerator[ev.Event, None]) -> ev.Run:
        """Pass a run's events to the display, and return the run."""
        async with aclosing(stream):
            async for event in stream:
                self._inbox.put(lambda event=event: self._note(event))  # type: ignore[misc]
        assert isinstance(event, ev.RunFinished)
        assert event.run is not None
        return event.run

    async def approve(self, call: ev.PendingCall) -> Decision:
        return await self.on_cell_thread(lambda: self._ask(call))

    async def on_cell_thread(self, job: Callable[[], T]) -> T:
        outcome: Future[T] = Future()

        def work() -> None:
            if outcome.set_running_or_notify_cancel():
                self._redraw()
                try:
                    outcome.set_result(job())
                except Exception as error:
                    outcome.set_exception(error)

        self._inbox.put(work)
        return await asyncio.wrap_future(outcome)

    def serve(self, outcome: Future[Any]) -> None:
        """Do this thread's jobs until the run has ended."""
        outcome.add_done_callback(lambda _: self._inbox.put(lambda: None))
        due = 0.0
        while not outcome.done():
            if self._stale and monotonic() >= due:
                self._redraw()
                due = monotonic() + _REDRAW_SECONDS
            with suppress(Empty):
                self._inbox.get(timeout=_REDRAW_SECONDS)()

    def show(self, run: ev.Run) -> None:
        ending = f"{run.status}: {run.reason}" if run.reason else ""
        self._draw("\n\n".join(filter(None, [run.content, ending])), run_html(run), essential=True)

    def show_unfinished(self, why: str) -> None:
        self._draw(why, self._progress_html(None, why), essential=True)

    def _note(self, event: ev.Event) -> None:
        self._stale = True
        self._waiting = str(event) if isinstance(event, ev.ModelWaiting) else ""
        self._thinking = (
            (self._thinking + event.text)[-_OUTPUT_CHARS:]
            if isinstance(event, ev.ThinkingDelta)
            else ""
        )
        if isinstance(event, ev.DelegateText):
            key = (event.agent, event.session_id)
            self._delegates[key] = (self._delegates.get(key, "") + event.text)[-_OUTPUT_CHARS:]
        elif isinstance(event, ev.TextDelta):
            self._text += event.text
        elif isinstance(event, ev.ToolProgress):
            so_far = self._output.get(event.call_id, "") + event.text
            self._output[event.call_id] = so_far[-_OUTPUT_CHARS:]
        elif not isinstance(event, ev.LIVE_ONLY):
            self._events.append(event)
            if isinstance(event, ev.ModelResponse):
                self._text, self._delegates = "", {}
            elif isinstance(event, ev.ToolStarted):
                self._output[event.call.id] = ""
            elif isinstance(event, ev.ToolFinished):
                self._output.pop(event.result.call_id, None)

    def _ask(self, call: ev.PendingCall) -> Decision:
        asked = ev.word_question(call)
        html = self._progress_html(self._output, "") + pending_html(call)
        self._draw(str(asked), html, essential=True)
        self._stale = True
        if call.external:
            try:
                typed = input("Your answer, or nothing to decline: ")
            except (StdinNotImplementedError, EOFError):
                return Deny("Nobody is there to answer.")
            return Answer(typed_answer(call, typed)) if typed.strip() else False
        try:
            answer = input(
                f"Allow {asked.tool}? y(es), a(lways: {asked.always}), n(o), or say why not: "
            )
        except (StdinNotImplementedError, EOFError):
            return Deny("Nobody is there to approve it. The user can rerun the cell with --yes.")
        word = answer.strip().lower()
        if word in ("a", "always"):
            return Approve(remember="similar")
        if word in ("y", "yes", "n", "no", ""):
            return word.startswith("y")
        return Deny(answer.strip())

    def _progress_html(self, output: dict[str, str] | None, status: str) -> str:
        shown = [event for event in self._events if not isinstance(event, ev.ModelRequest)]
        thinking = remark_html("Thinking", self._thinking) if self._thinking else ""
        said = "".join(remark_html(agent, text) for (agent, _), text in self._delegates.items())
        return answer_html(
            steps_html(shown, output) + said + thinking, self._text, remark_html(status)
        )

    def _redraw(self) -> None:
        self._stale = False
        status = self._waiting or "Working…"
        self._draw(status, self._progress_html(self._output, status))

    def _draw(self, text: str, html: str, *, essential: bool = False) -> None:
        bundle = {"text/plain": printable(text), "text/html": html}
        if self._handle is not None:
            self._handle.update(bundle, raw=True)
        elif self._redraws:
            self._handle = display(bundle, raw=True, display_id=True)
        elif essential:
            display(bundle, raw=True)
