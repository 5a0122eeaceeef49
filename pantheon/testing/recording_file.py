"""A recording's file: one YAML document for each reply, which writers only append to."""

import codecs
import contextlib
import os
import sys
import threading
import time
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pantheon._runtime.file_locks import try_lock, try_lock_file, unlock, unlock_and_close
from pantheon._runtime.formats import Format, NewerFormatError
from pantheon._runtime.pacing import pauses
from pantheon.core.errors import FormatError, UsageError
from pantheon.core.events import ModelResponse, event_from_json
from pantheon.core.messages import Json, Reply
from pantheon.hosts.local import write_file
from pantheon.hosts.locks import lock_file
from pantheon.session.trace_reader import SEPARATOR, from_yaml, text_of
from pantheon.session.yaml_text import to_yaml

FORMAT: Format[Json] = Format()  # A step upgrades one document.

Key: TypeAlias = tuple[tuple[str, str], ...]
"""The name and digest of each field of a request, sorted."""

_EVENT = {"event": "model-response", "agent": "", "session_id": "", "time": 0, "seconds": 0}


@dataclass(frozen=True, slots=True)
class Entry:
    """A request's `reply`, or the `overflow` that refused it. `agent` and `after` are notes."""

    key: Key
    model: str
    agent: str
    after: str
    reply: Json | None = None
    overflow: str = ""

    def as_document(self) -> str:
        head = {"recording": FORMAT.version, "agent": self.agent, "after": self.after}
        body = {"overflow": self.overflow} if self.reply is None else {"reply": self.reply}
        # `messages` comes last, so that a document which was cut short cannot pass as whole.
        request = dict(sorted(self.key, key=lambda each: each[0] == "messages"))
        return "---\n" + to_yaml(head | body | {"request": {"model": self.model, **request}})


def reply_to_json(reply: Reply) -> Json:
    data = ModelResponse("", "", reply).to_json()
    return {key: value for key, value in data.items() if key not in _EVENT}


def reply_from(data: Json) -> Reply:
    event = event_from_json(data | _EVENT)
    assert isinstance(event, ModelResponse)
    return event.reply


class RecordingFile:
    """The entries as they are on disk now. Its methods block, and are safe on any thread."""

    def __init__(self, path: Path) -> None:
        self._path, self._mutex = path, threading.Lock()
        self._entries: dict[Key, dict[str, Entry]] = {}
        self._read_at: tuple[int, ...] = ()

    def find(self, key: Key, model: str) -> Entry | None:
        """Return this model's entry for a request, or with no model named, the first one."""
        with self._mutex:
            if self._stamp() != self._read_at:
                with self._locked(os.O_RDONLY):
                    self._refresh()
            by_model = self._entries.get(key, {})
            return by_model.get(model) if model else next(iter(by_model.values()), None)

    def entries(self) -> list[Entry]:
        return [each for group in list(self._entries.values()) for each in list(group.values())]

    def require_writable(self) -> None:
        """Raise now what `add` would raise after a reply has been paid for."""
        with self._mutex, self._locked(os.O_RDWR | os.O_CREAT):
            pass

    def add(self, entry: Entry) -> None:
        with self._mutex, self._locked(os.O_RDWR | os.O_CREAT):
            self._refresh()
            if entry.model in self._entries.get(entry.key, ()):
                return  # Another process was first.
            with self._path.open("r+b", buffering=0) as file:
                if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
                    self._replace([*self.entries(), entry])
                    return
                size = file.seek(0, os.SEEK_END)
                file.seek(max(size - 1, 0))
                data = b"\n" * (file.read(1) not in b"\n") + entry.as_document().encode()
                try:
                    while data:
                        data = data[file.write(data) :]
                except OSError:
                    file.truncate(size)  # A full disk must not leave half a document.
                    raise
            self._entries.setdefault(entry.key, {})[entry.model] = entry
            self._read_at = self._stamp()

    def keep_only(self, wanted: Container[tuple[Key, str]]) -> None:
        with self._mutex, self._locked(os.O_RDONLY):
            self._refresh()
            every = self.entries()
            if (kept := [each for each in every if (each.key, each.model) in wanted]) != every:
                self._replace(kept)

    def _replace(self, entries: Iterable[Entry]) -> None:
        write_file(str(self._path), "".join(each.as_document() for each in entries).encode())

    def _stamp(self) -> tuple[int, ...]:
        try:
            status = self._path.stat()
        except OSError:
            return ()
        return status.st_ino, status.st_size, status.st_mtime_ns

    @contextlib.contextmanager
    def _locked(self, flags: int) -> Iterator[None]:
        """Keep other processes out. A file that is only to be read need not exist."""
        try:
            if flags & os.O_CREAT:
                self._path.parent.mkdir(parents=True, exist_ok=True)
            if not (flags & os.O_CREAT or self._path.exists()):
                yield
                return
            if sys.platform == "win32":
                # An open file cannot be replaced, so the lock is elsewhere.
                name = ascii(os.path.normcase(self._path.resolve()))
                while not try_lock(lock_file(), name):
                    time.sleep(0.01)
                try:
                    os.close(os.open(self._path, flags))
                    yield
                finally:
                    unlock(lock_file(), name)
                return
            descriptor, waits = os.open(self._path, flags, 0o666), pauses(0.001, 0.05)
            try:
                with contextlib.suppress(OSError):  # Some network file systems have no locks.
                    while not try_lock_file(descriptor):
                        time.sleep(next(waits))
                yield
            finally:
                unlock_and_close(descriptor)
        except OSError as error:
            raise UsageError(
                f"Cannot use {self._path} as a recording: {error.strerror}. Name another file."
            ) from error

    def _refresh(self) -> None:
        if (stamp := self._stamp()) == self._read_at:
            return
        entries: dict[Key, dict[str, Entry]] = {}
        line = 1
        for document in SEPARATOR.split(text_of(self._path, "recording") if stamp else ""):
            try:
                if (data := from_yaml(document)) is not None:
                    entry = _entry(data, self._path)
                    entries.setdefault(entry.key, {}).setdefault(entry.model, entry)
            except NewerFormatError:
                raise
            except FormatError as error:
                raise FormatError(
                    f"{self._path}, the document at line {line}: {error} Remove that document, "
                    "and its reply will be recorded again, or give the recording another file."
                ) from error
            line += document.count("\n") + 1
        self._entries, self._read_at = entries, stamp


def _entry(data: Any, path: Path) -> Entry:
    if not (isinstance(data, dict) and "recording" in data):
        raise FormatError("It is not part of a recording, whose documents begin `recording: 1`.")
    FORMAT.upgrade(data, data["recording"], path)
    request, reply, overflow = data.get("request"), data.get("reply"), data.get("overflow")
    if not (isinstance(request, dict) and "messages" in request):
        raise FormatError("It has no whole `request`, so it may have been cut short.")
    if isinstance(reply, dict):
        reply_from(reply)
    elif reply is not None or not isinstance(overflow, str):
        raise FormatError("It has no `reply`.")
    model = str(request.pop("model", ""))
    key = tuple(sorted((name, str(digest)) for name, digest in request.items()))
    return Entry(key, model, str(data.get("agent")), str(data.get("after")), reply, overflow or "")
