"""Server-sent events, from bytes that arrive in arbitrary pieces."""

from typing import NamedTuple


class ServerEvent(NamedTuple):
    name: str
    data: bytes


class EventParser:
    """Splits a stream into events. How the bytes were divided never changes the result.

    Beyond the standard, a last event needs no closing blank line, and a line that starts with
    `error:` is an event named `error`, because real servers send both.
    """

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._at_start = True
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that `chunk` completes."""
        if not chunk:
            return []
        split_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        chunk = chunk[split_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
            if self._at_start:
                lines[0], self._at_start = lines[0].removeprefix(b"\xef\xbb\xbf"), False
        self._unfinished.append(rest)
        return [event for line in lines if (event := self._read(line))]

    def close(self) -> list[ServerEvent]:
        """Return the event that the end of the stream completes, if any."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _read(self, line: bytes) -> ServerEvent | None:
        if not line:
            name, data = self._name, b"\n".join(self._data)
            self._name, self._data = b"", []
            return ServerEvent(name.decode(errors="replace"), data) if data else None
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value
        elif field == b"error":
            return ServerEvent("error", value)
        return None
