"""What one conversation has read and what it can undo, as the JSON data of two `Saved` fields.

Paths are percent-encoded, since a file's name need not be valid text. For a write, only the
stretch of the old content that changed is kept, with a digest of the new content.
"""

from __future__ import annotations

import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any
from urllib.parse import quote, unquote

from pantheon._documents.encoding import Encoding, Hint
from pantheon._runtime.secrets import hide_secrets
from pantheon.core.changes import common_ends
from pantheon.core.errors import ToolError
from pantheon.core.messages import Json
from pantheon.hosts.paths import is_within
from pantheon.hosts.protocol import FileInfo, Host
from pantheon.toolsets.files.steps import Change, LinkOrFolder, Move, Step, Write, content_of
from pantheon.toolsets.files.workspace import Location

MAX_SEEN = 10_000
MAX_CHANGES = 500
MAX_STORED_BYTES = 4_000_000
"""How much old content, compressed, the conversation holds. One call may add a quarter of it."""
MAX_HELD_BYTES = 64 << 20
"""How much more is held in memory only."""


@dataclass(slots=True, eq=False)
class History:
    """The oldest entries are dropped.

    Attributes:
        seen: For each file, a digest of its content or, if it is large, its size and time.
        changes: For each change, a record of each step.
        held: By digest, old content that is too large to store, or is from a file with a key.
        encodings: By path, those that `read_file` was told. They are in memory only.
        code_page: The toolset's, for any other file that is not Unicode.
    """

    seen: dict[str, str] = field(default_factory=dict)
    changes: list[list[Json]] = field(default_factory=list)
    held: dict[str, bytes] = field(default_factory=dict)
    encodings: dict[str, Encoding] = field(default_factory=dict)
    code_page: str | None = None

    def hint_for(self, real: str) -> Hint:
        return self.encodings.get(real, self.code_page)

    def mark_seen(self, file: Location, version: bytes | FileInfo) -> None:
        self.seen.pop(path := _encoded(file.real), None)
        self.seen[path] = _fingerprint(version)
        if len(self.seen) > MAX_SEEN:
            del self.seen[next(iter(self.seen))]

    def knows_content(self, file: Location) -> bool:
        return self.seen.get(_encoded(file.real), "").isalnum()

    def require_current(self, file: Location, content: bytes, info: FileInfo) -> None:
        """Fail if the conversation has seen the file, and it is no longer as it was then."""
        seen = self.seen.get(_encoded(file.real))
        if seen is not None and seen != _fingerprint(content if seen.isalnum() else info):
            raise ToolError(
                f"{file.name} has changed since you last read it, so nothing was done. "
                "Read it again first."
            )

    def mark_applied(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Write) and None in (step.before, step.after):
                self.encodings.pop(step.file.real, None)  # It was for the file that is gone.
            if isinstance(step, Move):
                old, new = step.source.real, step.destination.real
                _move_keys(self.seen, _encoded(old), _encoded(new))
                _move_keys(self.encodings, old, new)
            elif isinstance(step, Write) and step.after is not None:
                self.mark_seen(step.file, step.after)
            else:
                self.seen.pop(_encoded(step.paths[0].real), None)

    def record(self, changes: Sequence[Change]) -> None:
        """Record one call's changes. Only older changes are dropped to make room."""
        new, room = [], MAX_STORED_BYTES // 4
        for change in changes:
            if any(not isinstance(step, Write) or step.before != step.after for step in change):
                records = []
                for step in change:
                    records.append(self._record_of(step, room))
                    room -= len(records[-1].get("old", ""))
                new.append(records)
        self.changes += new
        while len(self.changes) > max(len(new), 1) and self._is_too_much():
            del self.changes[0]
        wanted = {step.get("held") for change in self.changes for step in change}
        for digest in self.held.keys() - wanted:
            del self.held[digest]

    async def latest(self, host: Host, *places: Location) -> Change:
        """Return the last change to any of `places`."""
        for records in reversed(self.changes):
            if any(path in places for record in records for path in _paths(record)):
                return [await self._step_of(host, record, records) for record in records]
        names = list({_paths(r)[-1].name: None for c in reversed(self.changes) for r in c})[:10]
        others = f" There is one for: {', '.join(names)}." if names else ""
        raise ToolError(f"This conversation has no change to undo for '{places[0].name}'.{others}")

    def forget(self, change: Change) -> None:
        """Drop what `latest` returned."""
        paths = [step.paths for step in change]
        alike = [n for n, each in enumerate(self.changes) if list(map(_paths, each)) == paths]
        del self.changes[alike[-1]]

    def _is_too_much(self) -> bool:
        steps = [step for change in self.changes for step in change]
        return (
            len(self.changes) > MAX_CHANGES
            or sum(len(step.get("old", "")) for step in steps) > MAX_STORED_BYTES
            or sum(len(self.held.get(step.get("held", ""), b"")) for step in steps) > MAX_HELD_BYTES
        )

    def _record_of(self, step: Step, room: int) -> Json:
        record: Json = {"paths": [[_encoded(path.real), path.name] for path in step.paths]}
        if isinstance(step, LinkOrFolder):
            record["target"] = step.target and _encoded(step.target)
        elif isinstance(step, Write):
            after = None if step.after is None else _fingerprint(step.after)
            record |= {"after": after, "mode": step.mode}
            if step.before is not None:
                record["ends"] = [*common_ends(step.before, step.after or b"")]
                old = step.before[record["ends"][0] : len(step.before) - record["ends"][1]]
                packed = b64encode(zlib.compress(old, 1)) if len(old) < 10 * room else None
                if packed is not None and len(packed) <= room and not _holds_a_key(step.before):
                    record["old"] = packed.decode()
                else:
                    record["held"] = _fingerprint(old)
                    self.held[record["held"]] = old
        return record

    async def _step_of(self, host: Host, record: Json, change: list[Json]) -> Step:
        file, *destination = _paths(record)
        if destination:
            return Move(file, destination[0])
        if "target" in record:
            return LinkOrFolder(file, record["target"] and _decoded(record["target"]))
        source, *moved_to = _paths(change[-1])  # A patch may change a file and then move it.
        after = await content_of(host, moved_to[0] if moved_to and source == file else file)
        if record["after"] != (None if after is None else _fingerprint(after)):
            raise ToolError(
                f"{file.name} was changed meanwhile, so it was left as it is. Nothing changed."
            )
        if "ends" not in record:
            return Write(file, None, after, record["mode"])
        old = zlib.decompress(b64decode(record["old"])) if "old" in record else None
        if old is None and (old := self.held.get(record["held"])) is None:
            raise ToolError(
                f"The old content of {file.name} was too large or too secret to store with the "
                "conversation, and is no longer in memory. This change cannot be undone."
            )
        (start, end), now = record["ends"], after or b""
        return Write(file, now[:start] + old + now[len(now) - end :], after, record["mode"])


def _move_keys(by_path: dict[str, Any], old: str, new: str) -> None:
    for path in [path for path in by_path if is_within(path, new)]:
        del by_path[path]
    for path in [path for path in by_path if is_within(path, old)]:
        by_path[new + path[len(old) :]] = by_path.pop(path)


def _holds_a_key(content: bytes) -> bool:
    return hide_secrets(text := content.decode("latin-1")) != text


def _paths(record: Json) -> tuple[Location, ...]:
    return tuple(Location(_decoded(real), name) for real, name in record["paths"])


def _encoded(path: str) -> str:
    return quote(path, errors="surrogateescape")


def _decoded(path: str) -> str:
    return unquote(path, errors="surrogateescape")


def _fingerprint(version: bytes | FileInfo) -> str:
    if isinstance(version, bytes):
        return sha256(version).hexdigest()[:32]
    return f"{version.size} {version.modified}"
