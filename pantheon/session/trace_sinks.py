"""Where a trace's documents go: a file that other writers may share, or a stream."""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from weakref import WeakSet

from pantheon.core.errors import UsageError

if sys.platform != "win32":
    import fcntl

_APPEND = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)

# A console or a pipe cannot say whether it already carries another agent's trace.
_begun_streams: WeakSet[TextIO] = WeakSet()


class FileSink:
    """Opens the file for each document, so it may be deleted or rotated at any time."""

    ascii_only = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.target = Path(path).expanduser().absolute()
        self._descriptor = -1
        self._size: int | None = None
        self._wrote = False
        try:
            with self.turn():
                binary = bool(self._size) and b"\0" in self._read(0, 512)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UsageError(
                f"Cannot write a trace to {self}: {reason}. Give the path of a file to append to."
            ) from error
        if binary:
            raise UsageError(f"{self} is not a UTF-8 text file. Give the trace a file of its own.")

    def __str__(self) -> str:
        return str(self.target)

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Keep other writers out for one `write`. Yields whether there is a document already."""
        try:
            self._descriptor = os.open(self.target, _APPEND, 0o666)
        except FileNotFoundError:
            self.target.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self.target, _APPEND, 0o666)
        try:
            _lock(self._descriptor, True)
            status = os.fstat(self._descriptor)
            self._size = status.st_size if stat.S_ISREG(status.st_mode) else None
            yield self._wrote if self._size is None else self._size > 0
        finally:
            _lock(self._descriptor, False)  # A child forked meanwhile would keep the lock.
            os.close(self._descriptor)

    def write(self, text: str) -> None:
        data = text.encode()
        if self._size and self._read(self._size - 1, 1) != b"\n":
            data = b"\n" + data
        try:
            while data:
                data = data[os.write(self._descriptor, data) :]
        except OSError:
            if self._size is not None:  # A full disk must not leave half a document.
                os.ftruncate(self._descriptor, self._size)
            raise
        self._wrote = True

    def _read(self, start: int, size: int) -> bytes:
        os.lseek(self._descriptor, start, os.SEEK_SET)
        return os.read(self._descriptor, size)


def _lock(descriptor: int, take: bool) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # Some network file systems have no locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX if take else fcntl.LOCK_UN)


class StreamSink:
    """Flushes after each document, and never closes the stream: it is the caller's."""

    _lock = threading.RLock()

    def __init__(self, stream: TextIO) -> None:
        try:
            stream.write("")
        except (AttributeError, TypeError, ValueError, OSError) as error:
            raise UsageError(
                f"trace= takes a path or a text stream that is open for writing, not {stream!r}."
            ) from error
        encoding = getattr(stream, "encoding", None) or "utf"
        self.ascii_only = not encoding.lower().startswith("utf")
        self.target = stream
        self._wrote = False

    def __str__(self) -> str:
        return str(getattr(self.target, "name", "its stream"))

    @contextlib.contextmanager
    def turn(self) -> Iterator[bool]:
        """Keep other writers out for one `write`. Yields whether there is a document already."""
        with self._lock:
            yield self._begun()

    def write(self, text: str) -> None:
        self.target.write(text)
        if hasattr(self.target, "flush"):
            self.target.flush()
        self._wrote = True
        with contextlib.suppress(TypeError):  # It cannot be referred to weakly.
            _begun_streams.add(self.target)

    def _begun(self) -> bool:
        # What a redirected console holds already is the program's own output, not a trace.
        if self.target not in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError):
                if self.target.seekable():
                    return self.target.tell() > 0
        return self._wrote or self.target in _begun_streams
