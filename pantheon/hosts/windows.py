"""What `LocalHost` does differently on Windows. Import it only there."""

# ruff: noqa: E402
import sys

assert sys.platform == "win32"

import _winapi
import asyncio
import contextlib
import errno
import re
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, TypeVar

from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.pacing import pauses
from pantheon._runtime.win32 import Event, Job
from pantheon.hosts.processes import CHUNK, KEPT_BYTES, KilledOnce, Tail, input_closed, parse_signal
from pantheon.hosts.protocol import HostError

T = TypeVar("T")

_CREATE_SUSPENDED = 0x4
_SHARING_VIOLATION, _LOCK_VIOLATION = 32, 33
_BACKUP_SEMANTICS = 0x02000000  # It lets a folder be opened.
_HELD_SECONDS = 1
_HELD_OPEN = "Another program has it open. Close it there, and try again"
_INTERRUPT = "JPY_INTERRUPT_EVENT"
_STATUS_AFTER = {"INT": 130, "KILL": 137, "TERM": 143}


def patiently(operation: Callable[..., T], path: str, *args: Any) -> T:
    """Do a file operation, waiting out a virus scanner or an indexer that has the file open."""
    waits, deadline = pauses(0.01, 0.2), time.monotonic() + _HELD_SECONDS
    was_held = True
    while True:
        try:
            return operation(path, *args)
        except PermissionError as error:
            is_held = error.winerror in (_SHARING_VIOLATION, _LOCK_VIOLATION) or _is_held(path)
            if not (is_held or was_held):  # Twice, as it may have been let go just now.
                raise
            if is_held and time.monotonic() > deadline:
                raise OSError(errno.EBUSY, _HELD_OPEN) from error
            was_held = is_held
        time.sleep(next(waits))


def _is_held(path: str) -> bool:
    """Most calls say only that access is denied. Asking to have the file alone tells why."""
    try:
        file = _winapi.CreateFile(
            path, _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, _BACKUP_SEMANTICS, 0
        )
    except OSError as error:
        return error.winerror == _SHARING_VIOLATION
    _winapi.CloseHandle(file)
    return False


class WindowsProcess(asyncio.SubprocessProtocol, KilledOnce):
    """A process tree in a Job Object. Start it on the background loop."""

    def __init__(self, on_release: Callable[["WindowsProcess"], object]) -> None:
        self._on_release = on_release
        self._job = Job()
        self._interrupt: Event | None = None
        self._transport: Any = None
        self._output = bytearray()
        self._errors = Tail()
        self._open = {0, 1, 2}
        self._readable, self._writable, self._exited = (asyncio.Event() for _ in range(3))
        self._writable.set()

    @classmethod
    async def start(
        cls,
        argv: Sequence[str],
        cwd: str,
        env: Mapping[str, str],
        on_release: Callable[["WindowsProcess"], object],
    ) -> Self:
        """Start a program by its full path. As in cmd, an empty value unsets a variable."""
        if argv[0].lower().endswith((".bat", ".cmd")) and re.search(
            r'["%!^&|<>\r\n]', "".join(argv)
        ):
            reason = "A batch file would read part of its arguments as commands"
            raise OSError(errno.EINVAL, reason)
        merged = {name.upper(): value for name, value in env.items()}
        variables = {name: value for name, value in merged.items() if value}
        process, startup = cls(on_release), subprocess.STARTUPINFO()
        try:
            if _INTERRUPT in variables:  # Jupyter's kernels wait on this, for lack of signals.
                process._interrupt = Event()
                variables[_INTERRUPT] = str(process._interrupt.handle)
                startup.lpAttributeList = {"handle_list": [process._interrupt.handle]}
            # With a hidden console of its own, it gets no Ctrl-C of ours and may set a code page.
            process._transport, _ = await asyncio.get_running_loop().subprocess_exec(
                lambda: process,
                *argv,
                cwd=cwd,
                env=variables,
                startupinfo=startup,
                creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW,
            )
            process._job.add_and_resume(process._transport.get_pid())
        except BaseException:
            process._release()
            raise
        return process

    @property
    def has_members(self) -> bool:
        """Whether anything that it started still runs."""
        return self._killing is None and self._job.count() > 0

    @on_background_loop
    async def read(self) -> bytes:
        await asyncio.sleep(0)  # Buffered output must not starve other tasks.
        while not self._output and 1 in self._open:
            self._readable.clear()
            await self._readable.wait()
        data = bytes(self._output[:CHUNK])
        del self._output[:CHUNK]
        if not self._output and 1 in self._open:
            self._transport.get_pipe_transport(1).resume_reading()
        return data

    @on_background_loop
    async def read_errors(self) -> bytes:
        return await self._errors.read()

    @on_background_loop
    async def write(self, data: bytes) -> None:
        pipe = self._transport.get_pipe_transport(0)
        if 0 not in self._open or pipe.is_closing():
            raise input_closed()
        pipe.write(data)
        await self._writable.wait()

    @on_background_loop
    async def close_input(self) -> None:
        self._transport.get_pipe_transport(0).close()

    @on_background_loop
    async def wait(self) -> int:
        await self._exited.wait()
        status = self._transport.get_returncode()
        return _STATUS_AFTER["KILL"] if status is None else int(status)

    @on_background_loop
    async def signal(self, name: str) -> None:
        name = parse_signal(name)
        if name not in _STATUS_AFTER:
            raise HostError(f"Windows has no signal {name}. Use INT, TERM or KILL.")
        if name == "INT" and self._interrupt is not None:
            self._interrupt.set()
        else:
            self._job.terminate(_STATUS_AFTER[name])

    async def _kill(self) -> None:
        self._job.terminate(_STATUS_AFTER["KILL"])
        if 1 in self._open:
            self._transport.get_pipe_transport(1).resume_reading()
        waits = pauses(0.001, 0.05)
        try:
            # Until they are gone, their files and folders cannot be deleted.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(5):
                    while self._job.count() or self._open - {0} or not self._exited.is_set():
                        await asyncio.sleep(next(waits))
        finally:
            self._release()
            self._on_release(self)

    def _release(self) -> None:
        self._job.close()
        interrupt, self._interrupt = self._interrupt, None
        if interrupt is not None:
            interrupt.close()
        if self._transport is not None:
            self._transport.close()
        for stream in (0, 1, 2):
            self.pipe_connection_lost(stream, None)
        self._exited.set()

    def pipe_data_received(self, fd: int, data: bytes | bytearray) -> None:
        if fd == 2:
            self._errors.feed(bytes(data))
            return
        self._output += data
        self._readable.set()
        if len(self._output) >= (CHUNK if self._killing is None else KEPT_BYTES):
            self._transport.get_pipe_transport(1).pause_reading()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        self._open.discard(fd)
        if fd == 2:
            self._errors.feed(b"")
        else:
            (self._readable if fd else self._writable).set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def process_exited(self) -> None:
        self._exited.set()
