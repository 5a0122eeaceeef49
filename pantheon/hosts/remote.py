"""Hosts whose files and processes can be reached only by running commands."""

import asyncio
import contextlib
import errno
import os
import posixpath
import re
import shlex
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Mapping, Sequence
from dataclasses import replace
from typing import Self

from pantheon._runtime.loops import on_background_loop, uninterrupted
from pantheon.core.errors import UsageError
from pantheon.hosts import lifetime
from pantheon.hosts.control import FILE_FUNCTIONS, ControlShell, parse_stat, script_error
from pantheon.hosts.local import LocalHost, check_launch
from pantheon.hosts.output import last_errors
from pantheon.hosts.paths import as_text
from pantheon.hosts.processes import (
    MARKS_PER_FAMILY,
    SET_MARK,
    KilledOnce,
    family_pattern,
    new_family,
    parse_signal,
)
from pantheon.hosts.protocol import FileInfo, HostError, Process, cannot, from_root

_CHUNK = 1 << 20
_START_SECONDS = 60
_GREETING = re.compile(rb"pantheon-launch:(\w+)\r*\n")

_ENGINES = {"docker", "podman", "nerdctl", "kubectl", "oc"}


class RemoteHost(ABC):
    """The base of remote hosts. A subclass only has to start a command on the other side."""

    local = False

    def __init__(self, root: str, env: Mapping[str, str] | None) -> None:
        self.root = root
        self._env = dict(env or {})
        self._control = ControlShell(self._start_control)
        self._processes: set[RemoteProcess] = set()

    @abstractmethod
    async def _open(self, argv: Sequence[str], terminal: tuple[int, int] | None) -> Process:
        """Start a command. Killing the result need only release this side of it."""

    @abstractmethod
    async def _disconnect(self) -> None:
        """Release whatever `_open` needed."""

    async def __aenter__(self) -> Self:
        lifetime.add_user(self, self)
        return self

    async def __aexit__(self, *_: object) -> None:
        lifetime.remove_user(self, self)
        await self.close()

    async def resolve(self, path: str) -> str:
        return os.fsdecode(await self._on_file("resolve", "host_resolve", path))

    async def stat(self, path: str) -> FileInfo | None:
        found = parse_stat(await self._on_file("look at", "host_stat", path))
        name = posixpath.basename(posixpath.normpath(self._full_path("look at", path)))
        return replace(found[0], name=name) if found else None

    async def read(self, path: str, start: int = 0) -> AsyncGenerator[bytes, None]:
        block, skip = divmod(start, _CHUNK)
        while True:
            chunk = await self._on_file("read", "host_read", path, str(_CHUNK), str(block))
            if len(chunk) > skip:
                yield chunk[skip:]
            if len(chunk) < _CHUNK:
                return
            block, skip = block + 1, 0

    @on_background_loop
    async def write(
        self, path: str, content: bytes, *, exclusive: bool = False, mode: int | None = None
    ) -> None:
        call = [
            *("host_write", self._full_path("write", path), str(len(content))),
            *("yes" if exclusive else "", "" if mode is None else f"{mode:o}"),
            f".pantheon-{os.urandom(6).hex()}.tmp",
        ]
        script = f"{FILE_FUNCTIONS}\nexec 2>&1\n{shlex.join(call)}"
        writer, _, said = await self._launch(f"echo pantheon-launch:ok\n{script}", None)
        try:
            with contextlib.suppress(HostError):  # If the script refused, its output says why.
                await writer.write(content)
            await writer.close_input()
            while chunk := await writer.read():
                said += chunk
            if await writer.wait():
                name = from_root(self.root, path)
                raise script_error("write", name, said or b"The connection was lost")
        except asyncio.CancelledError:
            await writer.close_input()  # On short input, the script removes its temporary file.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(writer.wait(), 2)
            raise
        finally:
            await writer.kill()

    async def entries(self, path: str) -> list[FileInfo]:
        return parse_stat(await self._on_file("list", "host_entries", path))

    async def move(self, source: str, destination: str) -> None:
        await self._on_file("move", "host_move", source, self._full_path("move", destination))

    async def remove(self, path: str) -> None:
        await self._on_file("remove", "host_remove", path)

    @on_background_loop
    async def which(self, program: str) -> str | None:
        if "\0" in program:
            return None
        program = self._full_path("find", program) if "/" in program else program
        _, found = await self._control.call("host_which", program, self._env.get("PATH", ""))
        return os.fsdecode(found) or None

    @on_background_loop
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        added = {**self._env, **(env or {})}
        check_launch(argv, cwd, added)
        family, folder = new_family(), self._full_path("work in", cwd)
        script = _launch_script(family, folder, added, argv, terminal is not None)
        try:
            channel, word, early = await self._launch(script, terminal)
        except asyncio.CancelledError:  # The program may have started all the same.
            await uninterrupted(_kill_tree(self._control, family, "0"))
            raise
        if not word.isdigit():
            await channel.kill()
            if word == "folder":
                folder = posixpath.normpath(folder)
                raise cannot("work in", folder, errno.ENOENT, "There is no such folder")
            if word == "program":
                raise cannot("run", argv[0], errno.ENOENT, "There is no such program")
            raise HostError(f"{self!r} gave no terminal. Set its `terminal_prefix`.", errno.ENOTTY)
        process = RemoteProcess(
            channel, early, self._control, family, word, bool(terminal), self._processes.discard
        )
        self._processes.add(process)
        return process

    @on_background_loop
    async def close(self) -> None:
        try:
            await asyncio.gather(*(process.kill() for process in self._processes))
        finally:
            await self._control.close()
            await self._disconnect()
            lifetime.to_close_at_exit.discard(self)

    async def _start_control(self) -> Process:
        shell, _, _ = await self._launch("echo pantheon-launch:ok; exec sh", None)
        return shell

    async def _launch(
        self, script: str, terminal: tuple[int, int] | None
    ) -> tuple[Process, str, bytes]:
        """Start a script and wait for its `pantheon-launch:WORD` line, skipping any login banner.

        Returns:
            The process, the WORD, and any output that came after that line.
        """
        lifetime.to_close_at_exit.add(self)
        channel, said = await self._open(["sh", "-c", script], terminal), b""
        try:
            async with asyncio.timeout(_START_SECONDS):
                while chunk := await channel.read():
                    said = said[-2000:] + chunk
                    if greeting := _GREETING.search(said):
                        return channel, greeting[1].decode(), said[greeting.end() :]
                reason = await last_errors(channel) or said[-500:].decode(errors="replace").strip()
        except TimeoutError:
            reason = f"no answer in {_START_SECONDS} s"
        except BaseException:
            await channel.kill()
            raise
        await channel.kill()
        raise HostError(f"{self!r} could not run `sh`: {reason or 'it ended without a word'}")

    def _full_path(self, verb: str, path: str) -> str:
        try:
            valid = b"\0" not in os.fsencode(path)
        except UnicodeError:
            valid = False
        if not valid:
            raise cannot(verb, from_root(self.root, path), errno.EINVAL, "That is not a valid path")
        return posixpath.join(".", self.root, path)  # Never starts with a dash.

    @on_background_loop
    async def _on_file(self, verb: str, function: str, path: str, *args: str) -> bytes:
        status, output = await self._control.call(function, self._full_path(verb, path), *args)
        if status:
            raise script_error(verb, from_root(self.root, path), output)
        return output


class RemoteProcess(KilledOnce):
    """A program on a remote host. Signals and kills are sent by commands run on that host."""

    def __init__(
        self,
        channel: Process,
        early: bytes,
        control: ControlShell,
        family: int,
        pid: str,
        is_terminal: bool,
        on_release: Callable[["RemoteProcess"], object],
    ) -> None:
        self._channel, self._early, self._control = channel, early, control
        self._family, self._pid, self._is_terminal = family, pid, is_terminal
        self._on_release = on_release
        self.read_errors, self.wait = channel.read_errors, channel.wait
        self.write, self.close_input = channel.write, channel.close_input

    async def read(self) -> bytes:
        early, self._early = self._early, b""
        return early or await self._channel.read()

    @on_background_loop
    async def signal(self, name: str) -> None:
        name = parse_signal(name)
        if self._killing is None:
            pattern, front = family_pattern(self._family), "yes" * self._is_terminal
            status, _ = await self._control.call("host_signal", pattern, self._pid, name, front)
            if status:  # A wrapper may give each command a process table of its own.
                await self._channel.signal(name)

    async def _kill(self) -> None:
        try:
            await _kill_tree(self._control, self._family, self._pid)
        finally:
            await self._channel.kill()
            self._on_release(self)


async def _kill_tree(control: ControlShell, family: int, leader: str) -> None:
    with contextlib.suppress(HostError):  # Nothing more can be done for a host that is gone.
        await control.call("pantheon_kill", family_pattern(family), leader)


def _launch_script(
    family: int, folder: str, env: Mapping[str, str], argv: Sequence[str], terminal: bool
) -> str:
    steps = [
        f"set -- {family * MARKS_PER_FAMILY}",
        SET_MARK,
        "refuse() { echo pantheon-launch:$1; exit 1; }",
        f"CDPATH= cd {shlex.quote(folder)} 2>/dev/null || refuse folder",
        *(f"export {name}={shlex.quote(value)}" for name, value in env.items()),
        f"set -- {shlex.join(argv)}",
        'case $1 in */*) [ -f "$1" ] && [ -x "$1" ];; *) command -v -- "$1" >/dev/null;; esac'
        " || refuse program",
        *(["[ -t 0 ] || refuse terminal"] if terminal else []),
        "echo pantheon-launch:$$",
        'exec "$@"',
    ]
    return "; ".join(steps)


class CommandHost(RemoteHost):
    """Files and processes wherever a prefix such as `docker exec my-container` leads.

    The other side needs only `sh` and the usual file tools.

    Args:
        prefix: Runs the program and arguments that follow it, passing input and output through.
            For the `exec` of docker, podman, nerdctl, kubectl and oc, `-i` and `-t` are added.
        path: The root folder on the other side.
        env: Variables to add to children's environments.
        terminal_prefix: Used for terminals, if they need another prefix.
    """

    def __init__(
        self,
        prefix: str | Sequence[str],
        path: str | os.PathLike[str] = ".",
        *,
        env: Mapping[str, str] | None = None,
        terminal_prefix: str | Sequence[str] | None = None,
    ) -> None:
        super().__init__(as_text(path), env)
        words = _split_prefix(prefix)
        self._prefix = _with_flags(words, "-i")
        self._terminal_prefix = _with_flags(words, "-i", "-t")
        if terminal_prefix is not None:
            self._terminal_prefix = _split_prefix(terminal_prefix)
        self._here = LocalHost()
        self._pantheon_address = self.root  # What tells it from a host with the same `repr`.

    def __repr__(self) -> str:
        return f"CommandHost({shlex.join(self._prefix)!r})"

    async def _open(self, argv: Sequence[str], terminal: tuple[int, int] | None) -> Process:
        prefix = self._terminal_prefix if terminal else self._prefix
        return await self._here.spawn([*prefix, *argv], terminal=terminal)

    async def _disconnect(self) -> None:
        await self._here.close()


def _split_prefix(prefix: str | Sequence[str]) -> list[str]:
    try:
        words = shlex.split(prefix) if isinstance(prefix, str) else [*map(os.fspath, prefix)]
    except ValueError as error:
        raise UsageError(f"The prefix {prefix!r} cannot be split: {error}.") from error
    if not words:
        raise UsageError('The prefix is empty. Give one such as ["docker", "exec", "NAME"].')
    return words


def _with_flags(words: list[str], *flags: str) -> list[str]:
    programs = [os.path.basename(word).removesuffix(".exe") for word in words]
    if "exec" not in words or not _ENGINES.intersection(programs[: words.index("exec")]):
        return words
    after = words.index("exec") + 1
    rest = [word for word in words[after:] if word not in ("-i", "-t", "-it", "-ti")]
    if {"kubectl", "oc"}.intersection(programs[:after]) and "--" not in rest:
        rest.append("--")
    return [*words[:after], *flags, *rest]
