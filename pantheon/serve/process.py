"""A server's process: its version, and its standard input and output."""

import asyncio
import contextlib
import os
import sys
import threading
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from pantheon.core.nesting import prune_json

_NO_LINE_LIMIT = sys.maxsize // 4
_DEEPEST = 128


def own_version() -> str:
    try:
        return version("pantheon-harness")
    except PackageNotFoundError:  # It runs from a checkout that was never installed.
        return "0"


@dataclass(frozen=True, slots=True)
class Wire:
    """The descriptors that were standard input and output."""

    incoming: int
    outgoing: int

    def streams(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Start reading. Unlike asyncio's pipes, this works on files, terminals and Windows."""
        loop, reader = asyncio.get_running_loop(), _JsonLines(_NO_LINE_LIMIT)
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())

        def read() -> None:
            with contextlib.suppress(RuntimeError):  # The loop may have closed.
                with contextlib.suppress(OSError):
                    while chunk := os.read(self.incoming, 1 << 16):
                        loop.call_soon_threadsafe(reader.feed_data, chunk)
                loop.call_soon_threadsafe(reader.feed_eof)

        threading.Thread(target=read, name="pantheon-stdin", daemon=True).start()
        return reader, asyncio.StreamWriter(_Output(self.outgoing, protocol), protocol, None, loop)


def claim_stdio() -> Wire:
    """Take the real input and output, for good. Do it before importing a user's code.

    From then on, whatever this process or a child prints goes to standard error, and whatever
    reads standard input finds it empty.
    """
    sys.stdout.flush()
    wire = Wire(os.dup(0), os.dup(1))
    if sys.platform != "win32":  # Otherwise a pause in the input would read as its end.
        os.set_blocking(wire.incoming, True)
        os.set_blocking(wire.outgoing, True)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return wire


class _JsonLines(asyncio.StreamReader):
    """Lines of JSON, cut off at a depth that every parser survives.

    That is twice as deep as arguments may be, so the request is still refused, under its own id.
    """

    async def readuntil(self, separator: Any = b"\n") -> bytes:
        try:
            return prune_json(await super().readuntil(separator), _DEEPEST)
        except asyncio.IncompleteReadError as last:
            last.partial = prune_json(last.partial, _DEEPEST)
            raise


class _Output(asyncio.WriteTransport):
    """A blocking writer. Input is still read meanwhile, so a writing peer cannot deadlock."""

    def __init__(self, descriptor: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._descriptor, self._protocol, self._closed = descriptor, protocol, False

    def write(self, data: bytes | bytearray | memoryview) -> None:
        rest = memoryview(data)
        with contextlib.suppress(ConnectionError):  # The peer has gone, so its input ends too.
            while rest:
                rest = rest[os.write(self._descriptor, rest) :]

    def is_closing(self) -> bool:
        return self._closed

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._protocol.connection_lost(None)
