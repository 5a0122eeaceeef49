"""Child processes: their pipes, and ending everything that they started.

A process tree is marked with a random value of RLIMIT_LOCKS. Linux has long ignored that limit,
shows it in /proc, and hands it down through fork, exec, setsid and `env -i` alike, so the mark
stays on daemons that have left their parent, group, session and environment behind. Elsewhere a
tree is a process group and its descendants.

Trees are found and ended by POSIX shell functions, so that this works on any host.
"""

import asyncio
import contextlib
import errno
import os
import signal
import struct
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence

from pantheon._runtime.loops import on_background_loop, uninterrupted
from pantheon._runtime.pacing import pauses
from pantheon.core.errors import did_you_mean
from pantheon.hosts.protocol import HostError

# A mark has 18 digits: 12 name the tree (its "family"), and 6 tell a shell's commands apart.
MARKS_PER_FAMILY = 1_000_000

# bash and BusyBox call the limit -x, and dash -w.
SET_MARK = '{ ulimit -S -x "$1" || ulimit -S -w "$1"; } 2>/dev/null'

# Each function takes a regular expression for the mark, then the pid of the group's leader.
TREE_FUNCTIONS = r"""
pantheon_marked() { grep -qsE '^Max file locks +(unlimited|[0-9]{18}) ' /proc/self/limits; }
pantheon_tree() {
  if ! pantheon_marked; then
    [ "$2" -gt 1 ] || return 0
    ps -A -o pid= -o ppid= -o pgid= -o stat= | awk -v leader="$2" '
      $4 !~ /^Z/ { parent[$1] = $2; if ($1 == leader || $3 == leader) found[$1] = 1 }
      END {
        do { more = 0
          for (p in parent) if (!(p in found) && (parent[p] in found)) more = found[p] = 1
        } while (more)
        for (p in found) print p
      }'
    return
  fi
  seen=' '
  files=$(grep -lsE "^Max file locks +$1 " /proc/[0-9]*/limits)
  while [ -n "$files" ]; do
    parents=
    for pid in $files; do
      pid=${pid#/proc/}; pid=${pid%/*}
      case $seen in *" $pid "*) continue;; esac
      seen="$seen$pid "; parents="$parents|$pid"
      { read -r state <"/proc/$pid/stat"; } 2>/dev/null || continue
      case ${state##*) } in Z*|X*) ;; *) echo "$pid";; esac
    done
    [ -n "$parents" ] || break
    files=$(grep -lsE "^PPid:[[:space:]]+(${parents#|})\$" /proc/[0-9]*/status)
  done
}
pantheon_kill() {
  round=0
  while pids=$(pantheon_tree "$1" "$2"); [ -n "$pids" ] && [ $round -lt 20 ]; do
    kill -s KILL $pids 2>/dev/null
    round=$((round + 1))
    [ $round -lt 3 ] || sleep 0.05
  done
}
"""

CHUNK = 1 << 16
KEPT_BYTES = 4 << 20

_RLIMIT_LOCKS = 10

# A session's leader gains its controlling terminal by opening it.
_LAUNCH = f'{SET_MARK}; [ -z "$2" ] || exec <>"$2"; shift 2; exec "$@"'

# A program inherits ignored signals, and a shell may not restore them. Python's own start ignores
# two more, and may set LC_CTYPE.
_RESTORE_SIGNALS = """
import os, signal, sys
for name in "INT QUIT HUP TERM PIPE XFSZ".split():
    signal.signal(getattr(signal, "SIG" + name), signal.SIG_DFL)
if sys.argv[1] == "False":
    os.environ.pop("LC_CTYPE", None)
os.execv(sys.argv[2], sys.argv[2:])
"""


def _interruptible(argv: list[str], env: Mapping[str, str]) -> list[str]:
    """Return a command that heeds the signals which `&` or nohup made this process ignore."""
    if sys.platform == "win32":
        raise NotImplementedError
    stops = (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP, signal.SIGTERM)
    if signal.SIG_IGN not in map(signal.getsignal, stops):
        return argv
    return [sys.executable, "-ISc", _RESTORE_SIGNALS, str("LC_CTYPE" in env), *argv]


def new_family() -> int:
    return 10**11 + int.from_bytes(os.urandom(8)) % (8 * 10**11)


def family_pattern(family: int) -> str:
    return f"{family}[0-9]{{6}}"


def parse_signal(name: str) -> str:
    """Return "INT" for "INT", "sigint" or "2"."""
    # POSIX fixes these numbers. Windows lacks most of them, but a host that it reaches does not.
    numbered = {"1": "HUP", "2": "INT", "3": "QUIT", "9": "KILL", "14": "ALRM", "15": "TERM"}
    numbered |= {str(each.value): each.name[3:] for each in signal.Signals if "_" not in each.name}
    known = {each: each for each in (*numbered.values(), "STOP", "CONT", "TSTP", "USR1", "USR2")}
    short = name.strip().upper().removeprefix("SIG")
    if found := known.get(short) or numbered.get(short):
        return found
    hint = did_you_mean(short, known) or " Use one such as INT, TERM or KILL."
    raise HostError(f"There is no signal {name!r}.{hint}")


class Tail:
    """A buffer that never blocks its writer: past a limit, the oldest unread data is dropped."""

    def __init__(self) -> None:
        self._unread = bytearray()
        self._ended = False
        self._changed = asyncio.Event()

    def feed(self, data: bytes) -> None:
        """Add data, or end the stream with b""."""
        self._unread += data
        del self._unread[:-KEPT_BYTES]
        self._ended = self._ended or not data
        self._changed.set()

    async def read(self) -> bytes:
        while not self._unread and not self._ended:
            self._changed.clear()
            await self._changed.wait()
        data = bytes(self._unread)
        self._unread.clear()
        return data


class Pipes:
    """The streams of a process that is about to start.

    Attributes:
        child_ends: Its standard input, output and error. Call `close_child_ends` once it has them.
    """

    _input: int
    _output: int
    _stderr: int

    def __init__(self, terminal: tuple[int, int] | None) -> None:
        self._loop = asyncio.get_running_loop()
        self._errors, self._leftover = Tail(), Tail()
        self._reading, self._writing = asyncio.Lock(), asyncio.Lock()
        self._waiting: dict[int, asyncio.Event] = {}
        self._open: set[int] = set()
        self._is_terminal = terminal is not None
        try:
            self.child_ends = self._open_terminal(*terminal) if terminal else self._open_pipes()
        except OSError:
            for fd in self._open:
                os.close(fd)
            raise

    def _open_pipes(self) -> tuple[int, int, int]:
        if sys.platform == "win32":
            raise NotImplementedError
        stdin, self._input = self._own(os.pipe())
        self._output, stdout = self._own(os.pipe())
        self._stderr, stderr = self._own(os.pipe())
        for fd in (self._input, self._output, self._stderr):
            os.set_blocking(fd, False)
        self._loop.add_reader(self._stderr, self._collect_errors)
        return stdin, stdout, stderr

    def _open_terminal(self, columns: int, rows: int) -> tuple[int, int, int]:
        if sys.platform == "win32":
            raise NotImplementedError
        import fcntl
        import termios

        self._output, device = self._own(os.openpty())
        self._input, self._stderr = os.dup(self._output), -1
        self._open.add(self._input)
        os.set_blocking(self._output, False)
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
        self._errors.feed(b"")
        return device, device, device

    def _own(self, pair: tuple[int, int]) -> tuple[int, int]:
        self._open.update(pair)
        return pair

    def close_child_ends(self) -> None:
        for fd in self.child_ends:
            self._close(fd)
        self.child_ends = (-1, -1, -1)

    @on_background_loop
    async def read(self) -> bytes:
        async with self._reading:
            while self._output in self._open:
                # Waiting first lets other tasks run, however fast the program writes.
                await self._ready(self._output)
                data = _read_available(self._output) if self._output in self._open else None
                if data is not None:
                    return data
            return await self._leftover.read()

    @on_background_loop
    async def read_errors(self) -> bytes:
        return await self._errors.read()

    @on_background_loop
    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        async with self._writing:
            while rest:
                if self._input not in self._open:
                    raise input_closed()
                try:
                    rest = rest[os.write(self._input, rest) :]
                except BlockingIOError:
                    await self._ready(self._input)
                except OSError as error:
                    raise input_closed() from error

    @on_background_loop
    async def close_input(self) -> None:
        self._close(self._input)

    def release(self) -> None:
        """Close everything. What the program had written can still be read."""
        self.close_child_ends()
        for fd, tail in ((self._output, self._leftover), (self._stderr, self._errors)):
            for _ in range(KEPT_BYTES // CHUNK):
                if fd not in self._open or not (data := _read_available(fd)):
                    break
                tail.feed(data)
            tail.feed(b"")
        for fd in list(self._open):
            self._close(fd)

    def _collect_errors(self) -> None:
        if (data := _read_available(self._stderr)) is not None:
            self._errors.feed(data)
            if not data:
                self._close(self._stderr)

    async def _ready(self, fd: int) -> None:
        ready = self._waiting[fd] = asyncio.Event()
        (self._loop.add_writer if fd == self._input else self._loop.add_reader)(fd, ready.set)
        try:
            await ready.wait()
        finally:
            del self._waiting[fd]
            if fd in self._open:  # Once it is closed, the number may be another file's.
                self._unwatch(fd)

    def _unwatch(self, fd: int) -> None:
        (self._loop.remove_writer if fd == self._input else self._loop.remove_reader)(fd)

    def _close(self, fd: int) -> None:
        if fd not in self._open:
            return
        self._open.remove(fd)
        if fd not in self.child_ends:
            self._unwatch(fd)
        if fd in self._waiting:
            self._waiting[fd].set()
        with contextlib.suppress(OSError):
            os.close(fd)


def input_closed() -> HostError:
    return HostError("The program has ended or closed its input.", errno.EPIPE)


def _read_available(fd: int) -> bytes | None:
    try:
        return os.read(fd, CHUNK)
    except BlockingIOError:
        return None
    except OSError:  # A terminal whose programs have all ended gives EIO.
        return b""


class KilledOnce(ABC):
    """A process whose `kill` is safe to repeat and to cancel: all callers wait for one `_kill`."""

    _killing: asyncio.Task[None] | None = None

    @on_background_loop
    async def kill(self) -> None:
        self._killing = self._killing or asyncio.create_task(self._kill())
        await uninterrupted(asyncio.wait([self._killing]))
        self._killing.result()

    @abstractmethod
    async def _kill(self) -> None: ...


class LocalProcess(Pipes, KilledOnce):
    """A process tree on this machine. Make it on the background loop. May raise OSError."""

    def __init__(
        self,
        argv: Sequence[str],
        *,
        cwd: str,
        env: Mapping[str, str],
        terminal: tuple[int, int] | None = None,
        pass_fds: Sequence[int] = (),
        on_release: Callable[["LocalProcess"], object] = lambda process: None,
    ) -> None:
        super().__init__(terminal)
        self._family = new_family()
        self._on_release = on_release
        stdin, stdout, stderr = self.child_ends
        try:
            mark, device = self._family * MARKS_PER_FAMILY, _device_of(stdin) if terminal else ""
            self._child = subprocess.Popen(
                _interruptible(["/bin/sh", "-c", _LAUNCH, "sh", str(mark), device, *argv], env),
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                cwd=cwd,
                env=env,
                pass_fds=pass_fds,
                start_new_session=True,
            )
        except BaseException:
            self.release()
            raise
        self.close_child_ends()
        self._exited = _watch(self._child)

    @on_background_loop
    async def wait(self) -> int:
        await self._exited.wait()
        status = self._child.returncode
        return status if status >= 0 else 128 - status

    @on_background_loop
    async def signal(self, name: str) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        number = signal.Signals[f"SIG{parse_signal(name)}"]
        if not self._exited.is_set():
            with contextlib.suppress(OSError):
                group = os.tcgetpgrp(self._output) if self._is_terminal else 0
                os.killpg(group if group > 1 else self._child.pid, number)

    async def _kill(self) -> None:
        if sys.platform == "win32":
            raise NotImplementedError
        try:
            if not self._exited.is_set() or _may_have_members(self._family):
                # If no process can be started, only the group is killed.
                with contextlib.suppress(OSError):
                    await self._kill_tree()
            if not self._exited.is_set():
                with contextlib.suppress(OSError):
                    os.killpg(self._child.pid, signal.SIGKILL)
                with contextlib.suppress(TimeoutError):  # It may be stuck in the kernel.
                    await asyncio.wait_for(self._exited.wait(), 5)
        finally:
            self.release()
            self._on_release(self)

    async def _kill_tree(self) -> None:
        script = f'{TREE_FUNCTIONS}\npantheon_kill "$@"'
        pattern = family_pattern(self._family)
        killer = subprocess.Popen(
            ["/bin/sh", "-c", script, "sh", pattern, str(self._child.pid)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={"PATH": f"{os.defpath}:{os.environ.get('PATH', '')}", "LC_ALL": "C"},
            start_new_session=True,
        )
        await _watch(killer).wait()


def _device_of(fd: int) -> str:
    if sys.platform == "win32":
        raise NotImplementedError
    return os.ttyname(fd)


def _may_have_members(family: int) -> bool:
    """Return False if no process has this family's mark. That is cheaper than `_kill_tree`."""
    if sys.platform != "linux":
        return True
    import resource

    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if resource.prlimit(int(name), _RLIMIT_LOCKS)[0] // MARKS_PER_FAMILY == family:
                return True
    return False


def _watch(child: "subprocess.Popen[bytes]") -> asyncio.Event:
    """Reap a child without a thread, since none can be started while the interpreter exits."""
    loop, exited = asyncio.get_running_loop(), asyncio.Event()
    waits = pauses(0.001, 0.1)

    def poll() -> None:
        if child.poll() is None:
            loop.call_later(next(waits), poll)
        else:
            exited.set()

    def on_exit(handle: int) -> None:
        loop.remove_reader(handle)
        os.close(handle)
        poll()

    with contextlib.suppress(AttributeError, OSError):
        if sys.platform == "linux":
            handle = os.pidfd_open(child.pid)
            loop.add_reader(handle, on_exit, handle)
            return exited
    poll()
    return exited
