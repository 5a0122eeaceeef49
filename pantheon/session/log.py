"""A conversation's log, and the views of it that a run needs: history, open calls, decisions."""

import re
from copy import deepcopy
from dataclasses import asdict, replace
from time import time
from typing import Any

from pantheon._runtime.loops import Mutex
from pantheon.core import events as ev
from pantheon.core.changes import SavedData
from pantheon.core.chat_messages import from_chat
from pantheon.core.event_json import grants_from_json
from pantheon.core.messages import Json, Message, Prompt, Reply, ToolCall, ToolResult
from pantheon.session.history import History
from pantheon.session.store import ARTIFACT_CHARS_PER_SESSION, SessionStatus
from pantheon.toolset.switches import DISABLED

NESTED = "/"
"""Joins the id of a delegating call to the id of a call that its agent made."""

NEW_BASES = "pantheon.question-bases"
"""The key under which a call changes what the open questions of its reply expect."""

STEERS_READ = "pantheon.steers-read"
"""The key under which a run says how many of the waiting messages join the history."""

TRANSFER = "transfer_to_"
"""Begins the name of a tool that hands the conversation to another agent."""

TASK = "pantheon.task."
"""Begins the key that holds a background task while it is open, and None after."""

WITHDRAWN = "pantheon.withdrawn"
"""The key under which grants are taken back."""

_DIRECT_CHANGES_KEPT = 200
_REWOUND = (
    *("branch", "history", "setup", "guards", "unanswered", "started", "asked", "decisions"),
    *("bases", "overtaken", "grants", "state", "_results", "_notices", "_direct_changes"),
    *("steers", "transfers", "tasks", "_granted_to"),
)

DENIED = "Action denied by user"
BLOCKED_MIDWAY = "Blocked after it began: "
CANCELLED_MIDWAY = "The call was cancelled while it ran. It may have had some of its effect."
CANCELLED_BEFORE = "The call was cancelled before it started, and did not run."
CRASHED_MIDWAY = (
    "The call was interrupted when the program stopped, and its result is unknown. "
    "Check whether it had its effect before you make it again."
)


class Log:
    """A conversation's state. It is computed from the events, so reloading restores it.

    Attributes:
        length: How many events the log holds. A program's own calls are counted but not kept.
        branch: The events that no rewind has taken back, with what a program's own calls saved.
        unanswered: The last reply's calls that have no result yet.
        started: The ids of those that began to run.
        steers: What the user has said to the run, and the model has yet to be sent.
        transfers: The handoff tools that have succeeded, in order.
        tasks: The background tasks that have yet to report, by name.
        asked: The questions put about calls that have not finished, by call id.
        decisions: The answers to them.
        deciding: Held from seeing that a call has no decision until one is in the log.
        bases: What each question rests on.
        overtaken: The questions since which another call to the same toolset was approved and ran.
        grants: What was approved for the whole conversation.
        called: Every tool that has run in it.
        outdated: For each tool, how long the log was when its latest call was rewound, or was read
            from the store. An instance that is older than that has missed something.
        saved: The values of its `Saved` fields.
        saving: Held from comparing those fields until their changes are in the log.
        guards: What its latest run must be given again to be resumed.
        limits: The limits that its latest run was given, until that run has ended for good.
        one_off: Whether its toolsets close when its run is over. This is not logged.
    """

    def __init__(self, session_id: str, user: str | None) -> None:
        self.id, self.user = session_id, user
        self.created = self.updated = time()
        self.status: SessionStatus = "done"
        self.events: list[ev.Event] = []
        self.branch: list[ev.Event] = []
        self.length = 0
        self.one_off = False
        self.guards: tuple[str, ...] = ()
        self.limits: dict[str, Any] = {}
        self.history = History()
        self.setup: ev.Setup | None = None
        self.unanswered: dict[str, ToolCall] = {}
        self.started: set[str] = set()
        self.steers: list[str] = []
        self.transfers: list[str] = []
        self.tasks: dict[str, Json] = {}
        self.asked: dict[str, ev.PendingCall] = {}
        self.decisions: dict[str, ev.ApprovalDecided] = {}
        self.deciding = Mutex()
        self.bases: dict[str, Json] = {}
        self.overtaken: set[str] = set()
        self.grants: list[ev.Grant] = []
        self.called: set[str] = set()
        self.outdated: dict[str, int] = {}
        self.state: dict[str, ev.StateSaved] = {}
        self.saved, self.saving = SavedData(), Mutex()
        self.artifacts: dict[str, str] = {}
        self._last_calls: dict[str, int] = {}
        self._granted_to: dict[ev.Grant, set[str]] = {}
        self._direct_changes = 0
        self._moved_at = (0, 0)
        self._call_ids: set[str] = set()
        self._results: dict[str, ToolResult | None] = {}
        self._notices: list[Message] = []

    @property
    def pending(self) -> list[ev.PendingCall]:
        """The calls that wait for a decision, in call order."""
        waiting = [call for call in self.asked.values() if call.id not in self.decisions]
        tops = (*self.unanswered, *self._receipts()) if waiting else ()
        return [deepcopy(c) for top in dict.fromkeys(tops) for c in waiting if _top(c.id) == top]

    @property
    def prompts(self) -> int:
        return sum(isinstance(each, ev.ModelRequest) for each in self.branch)

    def calls_beside(self, call_id: str) -> list[ToolCall]:
        """Return the calls of the reply that made an open call, or none if the model did not."""
        reply = self.history.messages[-1] if call_id in self.unanswered else None
        return reply.calls if isinstance(reply, Reply) else []

    def up_to(self, prompts: int) -> "Log":
        """Return the conversation as it stood before the prompt that follows the first ones."""
        branch = list(self.branch)
        asked = [n for n, each in enumerate(branch) if isinstance(each, ev.ModelRequest)]
        if 0 <= prompts < len(asked):
            since = range(asked[prompts] - 1, asked[prompts - 1] if prompts else -1, -1)
            starts = (n for n in since if isinstance(branch[n], ev.RunStarted))
            del branch[next(starts, asked[prompts]) :]
        earlier = Log(self.id, self.user)
        for event in branch:
            earlier.apply(event)
        return earlier

    def results_for_open_calls(self, *, everything: bool, deny: bool = False) -> list[ToolResult]:
        """Return results for the calls that started and never ended, or for `everything` open.

        With `deny`, those that wait for a decision are denied.
        """
        waiting = {_top(call.id) for call in self.pending} if deny else set()
        results = []
        for call in self.unanswered.values():
            if receipt := self._receipts().get(call.id):  # All that it had to do is logged.
                results.append(ToolResult(call.id, call.tool_name, "success", receipt))
            elif call.id in self.started:
                results.append(ToolResult(call.id, call.tool_name, "interrupted", CRASHED_MIDWAY))
            elif everything and (call.id in waiting or self._was_denied(call.id)):
                results.append(ToolResult(call.id, call.tool_name, "denied", DENIED))
            elif everything:
                results.append(ToolResult(call.id, call.tool_name, "interrupted", CANCELLED_BEFORE))
        return results

    def grants_of(self, agent: str) -> list[ev.Grant]:
        """Return an agent's own. After a handoff, a tool's name may stand for another tool."""
        return [g for g in self.grants if not self.transfers or agent in self._granted_to[g]]

    def withdrawals_since(self, earlier: "Log") -> list[ev.Event]:
        """Return the events that keep an earlier state from bringing withdrawn grants back."""
        if not (gone := [asdict(each) for each in earlier.grants if each not in self.grants]):
            return []
        agent = earlier.events[-1].agent
        return [ev.StateSaved(agent, self.id, WITHDRAWN, {"grants": gone}, time=self.updated)]

    def has_moved(self, seen: int, is_stored: bool) -> bool:
        """Say whether a run or a rewind follows the first events, or they are no longer there."""
        in_store, in_memory = self._moved_at
        return not (in_store if is_stored else in_memory) <= seen <= self.length

    def recall(self, key: str) -> Any:
        return self.state[key].value if key in self.state else None

    def keep_artifact(self, name: str, text: str) -> None:
        self.artifacts.pop(name, None)
        self.artifacts[name] = text
        while sum(map(len, self.artifacts.values())) > ARTIFACT_CHARS_PER_SESSION:
            del self.artifacts[next(iter(self.artifacts))]

    def with_own_ids(self, reply: Reply) -> Reply:
        """Return `reply` with any empty, repeated or confusing call id replaced."""
        parts, renamed = list(reply.parts), False
        for n, part in enumerate(parts):
            if isinstance(part, ToolCall):
                call_id, count = part.id, len(self._call_ids)
                while not call_id or call_id in self._call_ids or NESTED in call_id:
                    call_id, count = f"call{count:05}", count + 1
                self._call_ids.add(call_id)
                if call_id != part.id:
                    parts[n], renamed = replace(part, id=call_id), True
        return replace(reply, parts=tuple(parts)) if renamed else reply

    def apply(self, event: ev.Event, *, live: bool = False) -> None:
        """Add an event. In a damaged log, drop results with no call, and add missing ones.

        Args:
            live: It has just happened, in this process.
        """
        self.length += 1
        self.updated = event.time
        match event:
            case ev.ToolStarted():
                self.called.add(event.call.tool_name)
                self._last_calls[event.call.tool_name] = len(self.branch)
                if not live:
                    self.outdated[event.call.tool_name] = self.length
                if event.parent == "":
                    return
                approved = self.asked.get(event.call.id)
                if not (approved and approved.external):  # A stored answer can be used again.
                    self.started.add(event.call.id)
                if approved:
                    alike = (
                        each for each in self.asked.values() if each.toolset == approved.toolset
                    )
                    self.overtaken.update(each.id for each in alike)
            case ev.ToolFinished():
                self.saved.apply(event.saved)
                event = self._finished(event)
                if event.parent == "":
                    self._keep_changes(event)
                    return
            case ev.ModelResponse():
                self._abandon_calls()
                self.history.add(event.reply)
                self.unanswered = {call.id: call for call in event.reply.calls}
                self._results = dict.fromkeys(self.unanswered)
                self._call_ids.update(self.unanswered)
            case ev.ModelRequest():
                self._abandon_calls()
                self.history.add_task(event.prompt)
            case ev.HistoryGiven():
                given = from_chat(event.messages)
                self.history.begin_with(given)
                self._call_ids.update(m.call_id for m in given if isinstance(m, ToolResult))
            case ev.RunStarted():
                self._moved_at = (self.length, len(self.events) + 1)
                self.status, self.guards, self.limits = "running", event.guards, dict(event.limits)
                if self.steers and event.prompt is not None:  # Their own run was cut short.
                    self._read_steers(len(self.steers))
                if event.parent and event.prompt is not None:  # Its caller cannot withdraw them.
                    self.grants, self._granted_to = [], {}
            case ev.RunFinished():
                self.status = event.status
                if event.status in ("done", "limit"):
                    self.limits = {}
                event = replace(event, run=None)
            case ev.Setup():
                self.setup = event
            case ev.Notice():
                self._notices.append(Prompt((f"[{event.content}]",)))
                self._close_turn()
            case ev.Steered():
                self.steers.append(event.content)
            case ev.StateSaved() if event.key == STEERS_READ:
                self._read_steers(event.value)
            case ev.ApprovalRequested():
                if (top := _top(event.call.id)) in self.started:  # A delegate paused again.
                    self.started.remove(top)
                    self._forget_questions(top + NESTED)
                self.asked[event.call.id] = deepcopy(event.call)  # Listeners get the original.
                if event.call.external:  # Its approval, if it needed one, is no answer.
                    self.decisions.pop(event.call.id, None)
                if event.basis is not None:
                    self.bases[event.call.id] = event.basis
            case ev.ApprovalDecided():
                self.decisions[event.call_id] = event
                if NESTED not in event.call_id:
                    granted = [ev.Grant(event.tool_name)] if event.remember else event.grants
                    self.grants += [each for each in granted if each not in self.grants]
                    for each in granted:
                        self._granted_to.setdefault(each, set()).add(event.agent)
            case ev.StateSaved() if event.key == WITHDRAWN:
                gone = grants_from_json(event.value)
                self.grants = [each for each in self.grants if each not in gone]
                self._granted_to = {each: self._granted_to[each] for each in self.grants}
            case ev.Rewound():
                self._rewind(event.to)
                self._moved_at = (self.length, len(self.events) + 1)
                self.events.append(event)
                return
            case ev.StateSaved() if event.key == NEW_BASES:
                if not live:  # Or else they are in force already.
                    self.bases |= {k: v for k, v in event.value.items() if k in self.asked}
            case ev.StateSaved():
                if event.key.startswith(TASK):
                    self._note_task(event.key.removeprefix(TASK), event.value)
                self.state[event.key] = event
            case ev.Compacted():
                by_key = {k: each.reminder for k, each in self.state.items()} | self.saved.reminders
                reminders = [text for text in by_key.values() if text]
                self.history.compact(event.messages, event.summary, reminders)
        self.events.append(event)
        self.branch.append(event)
        self._direct_changes = 0

    def _receipts(self) -> dict[str, str]:
        """Return the result of each call that started an open task, by the call's id."""
        return {task["call_id"]: task["receipt"] for task in self.tasks.values()}

    def _note_task(self, name: str, task: Json | None) -> None:
        if earlier := self.tasks.pop(name, None):
            self._forget_questions(earlier["call_id"] + NESTED)
        if task is not None:
            self.tasks[name] = task

    def _read_steers(self, count: int) -> None:
        self._notices += [Prompt((text,)) for text in self.steers[:count]]
        del self.steers[:count]
        self._close_turn()

    def _was_denied(self, call_id: str) -> bool:
        return call_id in self.decisions and not self.decisions[call_id].approved

    def _keep_changes(self, event: ev.ToolFinished) -> None:
        """Keep what a program's call saved. A long row is merged, so that a server stays level."""
        if not event.saved:
            return
        bare = ToolResult(event.result.call_id, event.result.tool_name, event.result.outcome, "")
        self.branch.append(replace(event, result=bare))
        self._direct_changes += 1
        if self._direct_changes > _DIRECT_CHANGES_KEPT:
            row = self.branch[-self._direct_changes :]
            changes = (c for each in row if isinstance(each, ev.ToolFinished) for c in each.saved)
            self.branch[-len(row) :] = [
                replace(event, result=bare, saved=self.saved.merge(changes))
            ]
            self._direct_changes = 1

    def _rewind(self, prompts: int) -> None:
        earlier = self.up_to(prompts)
        cut = len(earlier.branch)
        agent = self.events[-1].agent if self.events else ""
        for result in earlier.results_for_open_calls(everything=True):
            earlier.apply(ev.ToolFinished(agent, self.id, result, time=self.updated))
        if earlier.status != "done":
            earlier.apply(ev.RunFinished(agent, self.id, "done", time=self.updated))
        for withdrawal in self.withdrawals_since(earlier):
            earlier.apply(withdrawal)
        if switches := self.state.get(DISABLED):  # What a person has switched off stays off.
            earlier.apply(switches)
        undone = [name for name, position in self._last_calls.items() if position > cut]
        self.outdated |= dict.fromkeys(undone, self.length)
        self._last_calls |= dict.fromkeys(undone, cut)
        self.called = self.called.difference(undone) | earlier.called
        self.saved.restore(earlier.saved)
        self.limits = {}
        for name in _REWOUND:
            setattr(self, name, getattr(earlier, name))

    def _finished(self, event: ev.ToolFinished) -> ev.ToolFinished:
        result = event.result
        if result.value is not None and result.value is not result.content:
            # A conversation may outlive its run by far, and must not keep large objects alive.
            event = replace(event, result=replace(result, value=None))
        self.started.discard(result.call_id)
        if self.asked:
            self.asked.pop(result.call_id, None)
            self.decisions.pop(result.call_id, None)
            self.bases.pop(result.call_id, None)
            self.overtaken.discard(result.call_id)
            if result.call_id not in self._receipts():
                self._forget_questions(result.call_id + NESTED)
        if event.parent is None and result.call_id in self.unanswered:
            del self.unanswered[result.call_id]
            self._results[result.call_id] = event.result
            self._close_turn()
        return event

    def _forget_questions(self, prefix: str) -> None:
        for call_id in [each for each in self.asked if each.startswith(prefix)]:
            del self.asked[call_id]
            self.decisions.pop(call_id, None)

    def _abandon_calls(self) -> None:
        for call in list(self.unanswered.values()):
            lost = ToolResult(call.id, call.tool_name, "interrupted", CRASHED_MIDWAY)
            self._finished(ev.ToolFinished("", self.id, lost))

    def _close_turn(self) -> None:
        if not self.unanswered:
            for message in (*self._results.values(), *self._notices):
                assert message is not None
                self.history.add(message)
                if type(message) is ToolResult and _is_transfer(message):
                    self.transfers.append(message.tool_name)
            self._results, self._notices = {}, []


def is_direct(event: ev.Event) -> bool:
    """Say whether it is the result of a call that a program made."""
    return isinstance(event, ev.ToolFinished) and event.parent == ""


def transfer_name(agent: str) -> str:
    return TRANSFER + re.sub(r"[^\w-]+", "_", agent)


def _is_transfer(result: ToolResult) -> bool:
    return result.tool_name.startswith(TRANSFER) and result.outcome == "success"


def _top(call_id: str) -> str:
    return call_id.partition(NESTED)[0]
