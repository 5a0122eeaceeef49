"""A run's events as a protocol's frames: the part that every protocol shares."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from json.encoder import encode_basestring_ascii
from typing import Any, Literal, TypeAlias

from pantheon.core import events as ev
from pantheon.core.messages import Json, Outcome, Reply, Thinking, ToolCall, Usage
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.http import event_frame
from pantheon.serve.web.protocols.requests import ClientRequest, Question
from pantheon.serve.web.protocols.threads import Waiting
from pantheon.serve.web.views import event_view
from pantheon.session.log import DENIED, NESTED

Block: TypeAlias = Literal["text", "reasoning"]
DONE = "data: [DONE]\n\n"

_HERE = "\0"


@dataclass(frozen=True, slots=True)
class Ending:
    """How an answer ended, as its caller may see it.

    Attributes:
        status: That of the run, which may be `failed`.
        is_cut_off: The model's reply reached its limit on tokens.
        pending: The calls that it waits for.
    """

    status: str
    reason: str = ""
    content: str = ""
    output: Any = None
    usage: Usage = Usage()
    is_cut_off: bool = False
    pending: Sequence[ev.PendingCall] = ()


class Writer(ABC):
    """Writes one response. It is told only what the caller may see, and no delegate's work.

    A call is shown once it starts, waits or ends: only then is it known who must run it.

    Attributes:
        ending: Set once the last frame is written.
        agent: Who is answering, which a handoff changes.
        shown: The ids of the calls that the client has been told of.
        asked: The questions that were put to it in an earlier response.
    """

    def __init__(self, session_id: str, caller: Caller, request: ClientRequest) -> None:
        self.session_id, self.request, self._caller = session_id, request, caller
        self.ending: Ending | None = None
        self.agent = ""
        self.shown = set(request.shown)
        self.asked: set[Question] = set()
        self._out: list[str] = []
        self._waiting = Waiting()
        self._calls: dict[str, ToolCall] = {}
        self._reply = Reply(())
        self._pieces: list[str] = []
        self._block: Block | None = None
        self._around = ("", "")
        self._step_is_due = True
        self._shows_reasoning = bool(event_view(ev.ThinkingDelta("", session_id, "."), caller))

    @abstractmethod
    def begin(self) -> None:
        """Send what opens the response."""

    @abstractmethod
    def step(self) -> None:
        """Note that another reply of the model's begins."""

    @abstractmethod
    def open(self, block: Block) -> tuple[str, str] | None:
        """Begin a block, and return what goes `around` each piece of it, or None to drop them."""

    @abstractmethod
    def close(self, block: Block) -> None:
        """End a block."""

    @abstractmethod
    def replied(self, reply: Reply) -> None:
        """Send what a reply holds beside its text and its calls."""

    @abstractmethod
    def call(self, call: ToolCall) -> None:
        """Show a call that the server runs."""

    @abstractmethod
    def result(self, call_id: str, outcome: Outcome, content: str) -> None:
        """Show how a call ended."""

    @abstractmethod
    def finish(self, ending: Ending) -> None:
        """Send what ends the response."""

    def send(self, data: Json) -> None:
        self._out.append(event_frame(data))

    def send_raw(self, frame: str) -> None:
        self._out.append(frame)

    def take(self) -> bytes:
        """Return the frames that have been sent since last time."""
        frames, self._out = self._out, []
        return "".join(frames).encode()

    def recall(self, events: Iterable[ev.Event]) -> None:
        """Take note of events that the client had in an earlier response."""
        for event in events:
            self._waiting.note(event)
            if isinstance(event, ev.ModelResponse):
                self._note_reply(event)
            elif isinstance(event, ev.RunFinished) and event.status == "paused":
                put = map(Question.of, self._waiting.calls.values())
                self.asked.update(each for each in put if each.call_id in self.shown)

    def write(self, event: ev.Event) -> None:
        """Write one event. The end of a run is the end of the response."""
        if type(event) is ev.TextDelta:
            if event.text:
                self._pieces.append(event.text)
                self._say("text", event.text, event.agent)
            return
        if event.session_id != self.session_id:
            return
        self._waiting.note(event)
        match event:
            case ev.ThinkingDelta() if event.text and self._shows_reasoning:
                self._say("reasoning", event.text, event.agent)
            case ev.ModelResponse():
                self._write_reply(event)
            case ev.ToolStarted(parent=None):
                self._show(event.call)
            case ev.ToolFinished(parent=None):
                self._write_result(event)
            case ev.ApprovalDecided() if NESTED in event.call_id and event.call_id in self.shown:
                # Its real result is the delegate's own business.
                if not event.approved:
                    self.result(event.call_id, "denied", DENIED)
                elif event.call_id not in self.request.results:
                    self.result(event.call_id, "success", "Passed on to the delegate.")
            case ev.RunFinished() if event.status != "paused" or self._waiting.calls:
                self._write_ending(event)

    def skip(self, event: ev.RunFinished) -> None:
        """Pass over the end of a run that another has continued."""
        self._waiting.note(event)

    def end(self, ending: Ending) -> None:
        self._close()
        self.finish(ending)
        self.ending = ending

    def _say(self, block: Block, text: str, agent: str) -> None:
        if self._block != block:
            self._close()
            self._begin_step(agent)
            self._block, self._around = block, self.open(block) or ("", "")
        before, after = self._around
        if before:
            self._out.append(f"{before}{encode_basestring_ascii(text)}{after}")

    def _close(self) -> None:
        if self._block is not None:
            self.close(self._block)
            self._block = None

    def _begin_step(self, agent: str) -> None:
        if self._step_is_due:
            self.agent, self._step_is_due = agent, False
            self.step()

    def _note_reply(self, event: ev.ModelResponse) -> None:
        self._reply, self.agent = event.reply, event.agent
        self._calls |= {call.id: call for call in event.reply.calls}

    def _write_reply(self, event: ev.ModelResponse) -> None:
        if self._step_is_due and self._shows_reasoning:  # This reader got no piece of the reply.
            for part in event.reply.parts:
                if isinstance(part, Thinking) and part.content:
                    self._say("reasoning", part.content, event.agent)
        said, text = "".join(self._pieces), event.reply.text
        if len(text) > len(said) and text.startswith(said):  # A late reader has missed pieces.
            self._say("text", text[len(said) :], event.agent)
        self._close()
        self._begin_step(event.agent)
        self._note_reply(event)
        self.replied(event.reply)
        self._pieces, self._step_is_due = [], True

    def _show(self, call: ToolCall) -> None:
        if call.id not in self.shown:
            self.shown.add(call.id)
            self.call(call)

    def _write_result(self, event: ev.ToolFinished) -> None:
        result = event.result
        answered = Question("answer", result.call_id)
        if answered in self.asked and result.call_id in self.request.results:
            return  # The client made it.
        self._show(self._calls.get(result.call_id, ToolCall(result.call_id, result.tool_name, {})))
        visible = event_view(event, self._caller) or {}
        self.result(result.call_id, result.outcome, visible.get("content", ""))

    def _write_ending(self, event: ev.RunFinished) -> None:
        if event.status == "done" and event.content and event.content != self._reply.text:
            self._say("text", event.content, event.agent)  # A final tool gave it.
        reason = (event_view(event, self._caller) or {}).get("reason") or ""
        is_cut_off = event.status == "limit" and self._reply.finish == "length"
        pending = list(self._waiting.calls.values()) if event.status == "paused" else []
        answer = (event.content, event.output, event.usage)
        self.end(Ending(event.status, reason, *answer, is_cut_off, pending))


def around(make_frame: Callable[[str], Json]) -> tuple[str, str]:
    """Return what goes before and after a piece of text, so that each costs one join."""
    before, _, after = event_frame(make_frame(_HERE)).rpartition(json.dumps(_HERE))
    return before, after
