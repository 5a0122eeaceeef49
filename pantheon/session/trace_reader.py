"""Reading a trace, in either view, back into events. Its YAML cannot run code or expand."""

import codecs
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from pantheon._runtime.formats import NewerFormatError
from pantheon.core import events
from pantheon.core.errors import FormatError
from pantheon.core.events import Event, event_from_json
from pantheon.core.messages import Json, ToolCall
from pantheon.core.records import record
from pantheon.session.log import transfer_name
from pantheon.session.trace_views import FORMAT

logger = logging.getLogger(__name__)

_LARGEST = 1 << 30
SEPARATOR = re.compile(r"^---[ \t]*(?:(?<=[ \t])#.*)?$\n?", re.MULTILINE)
_CONFLICT = re.compile(r"^(<{7}|={7}|>{7})( |$)", re.MULTILINE)
_DEEPEST = 128
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile("[-+]?[0-9]+")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")


@record()
class Forked(Event):
    """The conversation began as a copy `of` another. Only a trace has this event."""

    kind = "fork"
    of: str
    at: int | None


@dataclass(slots=True)
class TraceContent:
    """What a trace holds. The default view has no ids, so they are made up, and times are 0.

    Attributes:
        events: The events of all conversations, in the file's order.
        delegated: The conversations that another agent's call began.
    """

    events: list[Event] = field(default_factory=list)
    delegated: set[str] = field(default_factory=set)

    def conversations(self) -> dict[str, list[Event]]:
        """Return the events by session id, in the order in which the conversations began."""
        grouped: dict[str, list[Event]] = {}
        for event in self.events:
            grouped.setdefault(event.session_id, []).append(event)
        return grouped


def read_trace(path: str | os.PathLike[str]) -> TraceContent:
    """Read a trace. A last document that was cut short is left out, with a warning.

    Raises:
        FormatError: The file is unreadable, is not a trace, or is from a newer Pantheon.
    """
    text = text_of(Path(path).expanduser(), "trace")
    reader, line = _Reader(), 1
    documents = SEPARATOR.split(text)
    for number, document in enumerate(documents, 1):
        try:
            if (data := from_yaml(document)) is not None:
                reader.add(data)
        except FormatError as error:
            is_last_of_several = number == len(documents) and reader.content.events
            if not (is_last_of_several and _is_cut_short(document, error)):
                raise FormatError(
                    f"{path}, the document at line {line}: {error} "
                    "Correct or remove it, or record the trace again with trace=."
                ) from error
            logger.warning("%s: left out the half-written document at line %d.", path, line)
        line += document.count("\n") + 1
    if not reader.content.events:
        raise FormatError(f"{path} holds no events. Record a trace with Agent(trace=...).")
    return reader.content


def _is_cut_short(document: str, error: FormatError) -> bool:
    """Distinguish a document that was cut short from a complete one that has a mistake."""
    if isinstance(error, NewerFormatError):
        return False
    stops_midway = not document.endswith("\n") or document.endswith((":\n", "\\\n"))
    return stops_midway or str(error).endswith("is missing.")


def text_of(path: Path, kind: str) -> str:
    """Return the text of a file of YAML documents. `kind` is what errors call it."""
    try:
        with path.open("rb") as file:
            data = bytearray()
            while len(data) <= _LARGEST and (chunk := file.read(1 << 20)):
                data += chunk
    except OSError as error:
        raise FormatError(f"Cannot read the {kind} {path}: {error.strerror}.") from error
    if len(data) > _LARGEST:
        raise FormatError(f"{path} is over 1 GB. Split it at a `---` line.")
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        # Incremental, so that a character cut in half at the very end is no error.
        text = codecs.getincrementaldecoder("utf-16" if wide else "utf-8")().decode(data)
    except UnicodeError as error:
        raise FormatError(f"{path} is not UTF-8 text. Save the {kind} as UTF-8.") from error
    text = text.replace("\ufeff", "").replace("\r\n", "\n").replace("\r", "\n")
    if conflict := _CONFLICT.search(text):
        line = text.count("\n", 0, conflict.start()) + 1
        raise FormatError(
            f"{path} has a merge conflict at line {line}. Keep one side of the whole file, as "
            f"with `git checkout --ours`, and record what the {kind} then lacks."
        )
    return text


class _Reader:
    """Fills in what the default view leaves out, so that a document is an event's JSON form."""

    def __init__(self) -> None:
        self.content = TraceContent()
        self._sessions: dict[object, str] = {}
        self._first_agent: object = None
        self._last_tool: object = None
        self._unanswered: dict[str, dict[int, ToolCall]] = {}

    def add(self, document: Any) -> None:
        if not isinstance(document, dict):
            raise FormatError("Each document of a trace is a mapping with `agent` and `event`.")
        FORMAT.upgrade(document, document.get("version", 1), "It")
        session = self._session(document)
        if document.get("event") == "fork":
            self._add_fork(session, document)
            return
        made_up = f"call-{len(self.content.events)}"
        data = {**document, "session_id": session, "time": _seconds(document.get("time"))}
        kind = data.get("event")
        if kind in ("model-request", "model-response") and isinstance(data.get("messages"), list):
            data["messages"] = list(_messages(data["messages"], made_up))
        elif kind == "tool-result" and "called_by" in data:
            data = {"parent": "" if data["called_by"] == "program" else "call", **data}
        elif kind in ("tool-result", "approval-decision") and "call_id" not in data:
            data["call_id"] = self._answered(session, data) or made_up
        data.setdefault("call_id", made_up)
        event = event_from_json(data)
        if isinstance(event, events.ModelResponse):
            self._unanswered[session] = dict(enumerate(event.reply.calls, 1))
        elif isinstance(event, events.ToolFinished) and event.parent is not None and "args" in data:
            self.content.events.append(event_from_json(data | {"event": "tool-start"}))
        elif data.get("delegated") or (isinstance(event, events.RunStarted) and event.parent):
            self.content.delegated.add(session)
        self.content.events.append(event)

    def _add_fork(self, session: str, document: Json) -> None:
        agent, at = str(document.get("agent", "")), document.get("at")
        if at is not None and type(at) is not int:
            raise FormatError("`at` must be a number.")
        original = self._session({"agent": agent, "session": document.get("of")})
        self.content.events.append(Forked(agent, session, original, at, time=0.0))

    def _session(self, document: Json) -> str:
        key = document.get("session")
        if isinstance(key, dict | list):
            raise FormatError("`session` must be text.")
        if key is None:  # A handoff changes which agent a later process would go on with.
            self._first_agent = self._first_agent and document.get("agent")
            is_done = document.get("outcome") == "success"
            self._last_tool = document.get("tool_name") if is_done else None
        if key not in self._sessions:
            if key is not None and document.get("event") == "notice":
                return str(key)  # It may precede `setup`, so a later document tells if this is new.
            takes_over = self._first_agent and self._last_tool == transfer_name(
                str(document.get("agent"))
            )
            self._sessions[key] = "" if key is None else str(key)
            if key is None:
                self._first_agent = document.get("agent")
            elif (
                (document.get("event") not in ("setup", "run-start", "fork") or takes_over)
                and "called_by" not in document
                and (document.get("agent") == self._first_agent or takes_over)
            ):
                # It began earlier, so it is the first conversation: a process that resumes
                # that one cannot know that it had no key.
                self._sessions[key], self._first_agent = "", None
                self.content.events[:] = (
                    replace(each, session_id="") if each.session_id == str(key) else each
                    for each in self.content.events
                )
        return self._sessions[key]

    def _answered(self, session: str, data: Json) -> str | None:
        waiting = self._unanswered.get(session, {})
        for number, call in waiting.items():
            if call.tool_name == data.get("tool_name") and data.get("call", number) == number:
                if data["event"] == "tool-result":
                    del waiting[number]
                return call.id
        return None


def _messages(messages: list[Any], made_up: str) -> Iterator[Any]:
    for number, message in enumerate(messages, 1):
        filled = {"call_id": f"{made_up}-{number}", "args": {}, "data": ""}
        yield filled | message if isinstance(message, dict) else message


def _seconds(time: Any) -> float:
    try:
        return 0.0 if time is None else datetime.fromisoformat(time).timestamp()
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError("`time` must be like 2026-01-31T09:30:00+00:00.") from error


def from_yaml(text: str) -> Any:
    """Return the document's data, or None if it has none. Bare words follow YAML 1.2."""
    # Each open collection gathers its items; a mapping's are keys and values in turn.
    opened: list[list[Any]] = [[]]
    try:
        for event in yaml.parse(text, _LOADER):
            if isinstance(event, yaml.ScalarEvent):
                is_bare = event.implicit[0] and not (event.value and _takes_text(opened))
                opened[-1].append(_bare(event.value) if is_bare else event.value)
            elif isinstance(event, yaml.CollectionStartEvent):
                opened.append([])
                if len(opened) > _DEEPEST:
                    raise FormatError(f"It is nested more than {_DEEPEST} levels deep.")
            elif isinstance(event, yaml.CollectionEndEvent):
                items = opened.pop()
                is_list = isinstance(event, yaml.SequenceEndEvent)
                opened[-1].append(items if is_list else _mapping(items))
            elif isinstance(event, yaml.AliasEvent):
                raise FormatError("It has a YAML alias (*name). Write the value out instead.")
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", None) or getattr(error, "reason", error)
        raise FormatError(f"It is not valid YAML: {problem}.") from error
    if len(opened[0]) > 1:
        raise FormatError("Put each `---` on a line of its own.")
    return opened[0][0] if opened[0] else None


def _takes_text(opened: list[list[Any]]) -> bool:
    """Say whether the next value is a `content`, where a hand-written 12 or true means the text."""
    keys = [items[-1] if len(items) % 2 else None for items in opened[1::2]]
    return len(opened) in (2, 4) and keys in (["content"], ["messages", "content"])


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in zip(items[::2], items[1::2], strict=True):
        if isinstance(key, dict | list):
            raise FormatError("A key must be text.")
        if str(key) in mapping:
            raise FormatError(f"The key `{str(key)[:60]}` occurs twice. Is a `---` missing?")
        mapping[str(key)] = value
    return mapping


def _bare(text: str) -> object:
    if len(text) <= 5 and text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text) if len(text) <= 4300 else text
    return float(text) if _FLOAT.fullmatch(text) else text
