"""Another machine, over SSH."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from pantheon._runtime.lazy import require_extra
from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.pacing import pauses
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import UsageError
from pantheon.hosts.paths import as_text
from pantheon.hosts.processes import CHUNK, Tail, input_closed
from pantheon.hosts.protocol import HostError, Process
from pantheon.hosts.remote import RemoteHost

if TYPE_CHECKING:
    import asyncssh

_LOST = 255  # The status that ssh itself gives when a connection fails.
_DEFAULTS = {"connect_timeout": 30, "keepalive_interval": 15}


class SSHHost(RemoteHost):
    """Files and processes on a machine that you can `ssh` to. It reconnects when it must.

    Your SSH configuration, keys and agent are used, and the host's key must already be known.

    Args:
        address: `host`, `user@host` or `user@host:port`.
        path: The root folder there, absolute or relative to the login folder.
        env: Variables to add to children's environments.
        **options: Passed to `asyncssh.connect`, such as `port`, `username`, `client_keys`
            and `known_hosts`.
    """

    def __init__(
        self,
        address: str,
        path: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        require_extra("ssh", "asyncssh")
        root = as_text(path)
        super().__init__("." + root[1:] if root == "~" or root.startswith("~/") else root, env)
        if options.get("known_hosts", ...) is None:
            raise UsageError(
                "`known_hosts=None` would accept any machine as this host. Leave it out to use "
                "~/.ssh/known_hosts, or give a file that holds the host's key."
            )
        if isinstance(options.get("known_hosts"), os.PathLike):
            options["known_hosts"] = os.fspath(options["known_hosts"])
        self._options: dict[str, Any] = _DEFAULTS | _parse_address(address) | options
        # What tells it from a host with the same `repr`.
        user, port = (self._options.get(key, "") for key in ("username", "port"))
        self._pantheon_address = f"{user}@{self._options['host']}:{port}:{self.root}"
        self._connections: list[asyncssh.SSHClientConnection] = []
        self._connecting = asyncio.Lock()

    def __repr__(self) -> str:
        return f"SSHHost({self._options['host']!r})"

    async def _open(self, argv: Sequence[str], terminal: tuple[int, int] | None) -> Process:
        if not self._connections:
            await in_thread(_import_library)
        import asyncssh

        command = os.fsencode(f"exec {shlex.join(argv)}")
        screen = {"term_type": "xterm", "term_size": terminal} if terminal else {}
        settings: dict[str, Any] = {"encoding": None, "request_pty": bool(terminal), **screen}
        async with self._connecting:
            self._connections = [each for each in self._connections if not each.is_closed()]
            for connection in self._connections:
                # Servers allow only so many sessions on a connection, and one may have dropped.
                with contextlib.suppress(asyncssh.Error, OSError):
                    return _Session(await connection.create_process(command, **settings))
            self._connections.append(await self._connect())
            try:
                return _Session(await self._connections[-1].create_process(command, **settings))
            except (asyncssh.Error, OSError) as error:
                self._connections.pop().close()
                raise HostError(f"{self!r} would not run a command: {error}.") from error

    async def _connect(self) -> asyncssh.SSHClientConnection:
        import asyncssh

        try:
            return await asyncssh.connect(**self._options)
        except asyncssh.HostKeyNotVerifiable as error:
            raise HostError(
                f"The key of {self!r} is unknown or has changed, so nothing was sent. Connect "
                "once with `ssh` and check its fingerprint, or pass `known_hosts`."
            ) from error
        except asyncssh.PermissionDenied as error:
            raise HostError(
                f"{self!r} refused the login. Check the user name, and load your key with "
                "`ssh-add` or pass `client_keys`."
            ) from error
        except (asyncssh.Error, OSError, ValueError, TypeError) as error:
            reason = str(error) or "it did not answer in time"
            raise HostError(f"Cannot connect to {self!r}: {reason}.") from error

    async def _disconnect(self) -> None:
        connections, self._connections = self._connections, []
        for connection in connections:
            connection.close()
            await connection.wait_closed()


class _Session:
    """One command's channel. A lost connection reads as the end of its output."""

    def __init__(self, process: asyncssh.SSHClientProcess[bytes]) -> None:
        self._process = process
        self._errors = Tail()
        self._collector = asyncio.create_task(self._collect_errors())

    @on_background_loop
    async def read(self) -> bytes:
        await asyncio.sleep(0)  # Buffered output must not starve other tasks.
        return await _next_chunk(self._process.stdout)

    @on_background_loop
    async def read_errors(self) -> bytes:
        return await self._errors.read()

    @on_background_loop
    async def write(self, data: bytes) -> None:
        import asyncssh

        try:
            for start in range(0, len(data), CHUNK):
                self._process.stdin.write(data[start : start + CHUNK])
                await self._process.stdin.drain()
        except (asyncssh.Error, OSError) as error:
            raise input_closed() from error

    @on_background_loop
    async def close_input(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.write_eof()

    @on_background_loop
    async def wait(self) -> int:
        # The channel stays open while a child holds the output, and the status has no event.
        closed, waits = asyncio.ensure_future(self._process.wait_closed()), pauses(0.005, 0.5)
        try:
            while self._process.returncode is None and not closed.done():
                await asyncio.wait([closed], timeout=next(waits))
        finally:
            closed.cancel()
        status = self._process.returncode
        return _LOST if status is None else status if status >= 0 else 128 - status

    async def signal(self, name: str) -> None:
        """Do nothing: servers often ignore this request, so signals are sent by pid."""

    @on_background_loop
    async def kill(self) -> None:
        self._process.close()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._process.wait_closed(), 2)
        await asyncio.wait([self._collector], timeout=1)
        self._collector.cancel()

    async def _collect_errors(self) -> None:
        try:
            while chunk := await _next_chunk(self._process.stderr):
                self._errors.feed(chunk)
        finally:
            self._errors.feed(b"")


async def _next_chunk(stream: asyncssh.SSHReader[bytes]) -> bytes:
    import asyncssh

    try:
        return await stream.read(CHUNK)
    except (asyncssh.Error, OSError):
        return b""


def _import_library() -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="asyncssh")  # About ciphers that it also offers.
        import asyncssh  # noqa: F401


def _parse_address(address: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(address if address.startswith("ssh://") else f"ssh://{address}")
        found = {"host": parts.hostname, "port": parts.port, "username": parts.username}
        if parts.hostname and not parts.path and not parts.password:
            return {name: value for name, value in found.items() if value}
    raise UsageError("Write the address as user@host:port, and give the folder as `path`.")
