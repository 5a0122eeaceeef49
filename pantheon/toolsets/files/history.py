"""What one conversation has seen of the files, and the changes that it can undo."""

from collections.abc import Sequence
from hashlib import sha256

from pantheon.core.errors import ToolError
from pantheon.hosts.protocol import FileInfo
from pantheon.toolsets.files.steps import Move, Step, Write
from pantheon.toolsets.files.walking import is_within
from pantheon.toolsets.files.workspace import Location

MAX_SEEN = 10_000
MAX_CHANGES = 500
MAX_KEPT_BYTES = 64 << 20

Change = Sequence[Step]
"""What one call did to one file. It is undone as a whole."""


class History:
    """Both records are bounded: the oldest entries go first."""

    def __init__(self) -> None:
        self._seen: dict[str, bytes | tuple[int, float]] = {}
        self.changes: list[Change] = []

    def saw(self, file: Location, version: bytes | FileInfo) -> None:
        """Note a file's content or, for one too large to read whole, its size and time."""
        self._seen.pop(file.real, None)
        self._seen[file.real] = _mark(version)
        if len(self._seen) > MAX_SEEN:
            del self._seen[next(iter(self._seen))]

    def knows_content(self, file: Location) -> bool:
        return isinstance(self._seen.get(file.real), bytes)

    def require_current(self, file: Location, content: bytes, info: FileInfo) -> None:
        """Fail if the conversation has seen the file, and it is no longer as it was then."""
        seen = self._seen.get(file.real)
        if seen is not None and seen != _mark(content if isinstance(seen, bytes) else info):
            raise ToolError(
                f"{file.name} has changed since you last read it, so nothing was done. "
                "Read it again first."
            )

    def applied(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Move):
                old, new = step.source.real, step.destination.real
                for path in [path for path in self._seen if is_within(path, new)]:
                    del self._seen[path]
                for path in [path for path in self._seen if is_within(path, old)]:
                    self._seen[new + path[len(old) :]] = self._seen.pop(path)
            elif isinstance(step, Write) and step.after is not None:
                self.saw(step.file, step.after)
            else:
                self._seen.pop(step.paths[0].real, None)

    def record(self, changes: Sequence[Change]) -> None:
        """Keep the changes of one call, which are never the ones to make room."""
        new = [
            c for c in changes if any(not isinstance(s, Write) or s.before != s.after for s in c)
        ]
        self.changes += new
        kept = sum(map(_size, self.changes))
        while len(self.changes) > max(len(new), 1) and (
            kept > MAX_KEPT_BYTES or len(self.changes) > MAX_CHANGES
        ):
            kept -= _size(self.changes.pop(0))

    def latest(self, *places: Location) -> Change:
        """Return the last change to any of `places`."""
        for change in reversed(self.changes):
            if any(path in places for step in change for path in step.paths):
                return change
        names = list({s.paths[-1].name: None for c in reversed(self.changes) for s in c})[:10]
        others = f" There is one for: {', '.join(names)}." if names else ""
        raise ToolError(f"This conversation has no change to undo for '{places[0].name}'.{others}")

    def forget(self, change: Change) -> None:
        self.changes = [each for each in self.changes if each is not change]


def _mark(version: bytes | FileInfo) -> bytes | tuple[int, float]:
    if isinstance(version, bytes):
        return sha256(version).digest()
    return version.size, version.modified


def _size(change: Change) -> int:
    writes = (step for step in change if isinstance(step, Write))
    return sum(len(step.before or b"") + len(step.after or b"") for step in writes)
