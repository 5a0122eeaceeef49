"""The shell's tools, and the jobs that they run in the background."""

import asyncio
import os
import posixpath
import re
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from pantheon._runtime.loops import on_background_loop
from pantheon.core.errors import ToolError, UsageError
from pantheon.core.text import shorten, well_formed
from pantheon.hosts.output import LiveView, Output
from pantheon.hosts.protocol import Host, from_root
from pantheon.hosts.workplace import workplace
from pantheon.toolset import Context, ToolOutput, ToolSet, tool
from pantheon.toolset.arguments import RARE
from pantheon.toolset.saved import Stored
from pantheon.toolset.unsaved import digest_of
from pantheon.toolsets.shell.bash import Shell, ShellLostError, gone, is_preset, variables_in
from pantheon.toolsets.shell.filters import CommandFilter
from pantheon.toolsets.shell.windows import DESCRIPTIONS, ScriptShell, state_in, variables_used

# Models pass 0 for "no particular limit", so it means the same as giving none.
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]

AnyShell = Shell | ScriptShell

_MAX_JOBS = 64
_MAX_COMMAND = 4_000_000
_WAIT_SECONDS = 30
_BASH_COMMAND = "a bash command"


class Job:
    """A command in a shell of its own. What it leaves running lasts until it is stopped."""

    def __init__(
        self,
        id: int,
        command: str,
        shell: AnyShell,
        state: bytes,
        output: Output,
        limit: float | None,
    ) -> None:
        self.id, self.output = id, output
        self.status: int | None = None
        self._command, self._shell = command, shell
        self._condition = "running"
        self._task = asyncio.create_task(self._run(state, limit))

    def __str__(self) -> str:
        return f"job {self.id}, {self._condition}: {shorten(' '.join(self._command.split()), 120)}"

    @property
    def running(self) -> bool:
        return not self._task.done()

    async def wait(self, seconds: float) -> None:
        await asyncio.wait([self._task], timeout=seconds)

    async def stop(self) -> None:
        if self._task.cancel():
            self._condition = "stopped"
        await asyncio.wait([self._task])
        await self._shell.close()

    async def _run(self, state: bytes, limit: float | None) -> None:
        try:
            async with asyncio.timeout(limit):
                self.status = await self._shell.run(self._command, state, self.output.add)
            self._condition = f"exit status {self.status}"
        except TimeoutError:
            self._condition = f"timed out after {limit:g} s"
        except ShellLostError:
            self._condition = "lost with its shell"
        except (ToolError, OSError) as error:  # On Windows, its process starts only now.
            self._condition = f"failed ({error})"


@dataclass(frozen=True, slots=True)
class CommandResult:
    """The `value` of a shell call. `status` is None unless the command ran to its end."""

    output: str
    status: int | None
    job: int | None = None


@dataclass(slots=True)
class _Processes:
    """One conversation's shells and jobs. `stray` is their output that no result has shown."""

    stray: Output = field(default_factory=Output)
    shells: set[AnyShell] = field(default_factory=set)
    idle: list[AnyShell] = field(default_factory=list)
    jobs: dict[int, Job] = field(default_factory=dict)
    closed: bool = False

    async def close(self) -> None:
        self.closed = True
        stops = [job.stop() for job in self.jobs.values()]
        await asyncio.gather(*stops, *(shell.close() for shell in self.shells))


class ShellToolSet(ToolSet):
    """Runs bash commands. The folder, variables and functions last from call to call.

    On Windows the shell is Git Bash if it is there, else PowerShell, else cmd.
    Processes and their output belong to the conversation that started them, and end with it.

    Args:
        name: The toolset's name.
        workdir: Where commands start. With a host, it is relative to the host's root.
        host: Where commands run. By default, this machine.
        timeout: Seconds that a command may take when the model names no limit.
        allow: If given, the only commands to run, such as `["ls", "git status"]`.
        block: Commands to refuse. Both lists are filters, not isolation.
    """

    _pantheon_keeps_process = True
    _pantheon_folder: Annotated[str, Stored("folder")] = "."

    def __init__(
        self,
        name: str | None = None,
        workdir: str | os.PathLike[str] = ".",
        host: Host | None = None,
        *,
        timeout: float = 120,
        allow: Sequence[str] | None = None,
        block: Sequence[str] = (),
    ) -> None:
        super().__init__(name)
        if not timeout > 0:
            raise UsageError(f"`timeout` must be a positive number of seconds, not {timeout!r}.")
        self._place = self._pantheon_place = workplace(workdir, host)
        self._timeout = timeout
        self._pantheon_filter = CommandFilter(allow, block, self._place.syntax)
        self._state = b""
        self._state_folder, self._workspace_folder = ".", ""
        self._last_session: str | None = None
        self._assigned: set[str] = set()
        self._processes: defaultdict[str, _Processes] = defaultdict(_Processes)
        self._last_id = 0

    @on_background_loop
    async def _preview_folder(self, ctx: Context[Any], **_: object) -> str | None:
        if (folder := self._pantheon_current_folder(ctx)) == ".":
            return None
        await self._workspace_path()
        path = self._full_path(folder)
        if await self._place.host.stat(path) is None:
            return f"The folder {path} is gone, so this would run in the workspace."
        return f"In the folder {path}"

    @tool(effect="execute", preview=_preview_folder)
    @on_background_loop
    async def run_command(
        self,
        ctx: Context[Any],
        command: str,
        timeout: Annotated[Seconds | None, RARE] = None,
        background: Annotated[bool, RARE] = False,
    ) -> ToolOutput:
        """Run a bash command and get its output and exit status.

        `cd` and variables last from call to call. Commands cannot ask for input.

        Args:
            command: The command. It may have several lines.
            timeout: Seconds after which it is stopped. Give more for slow work.
            background: Return a job id at once, for servers and long jobs. Follow the job
                with `process`.
        """
        command = self._check_command(command)
        own = self._processes[ctx.session_id]
        await self._enter_folder(own, ctx)
        self._assigned.update(re.findall(r"\b(\w{1,100})\+?=", command))
        if background:
            return await self._start_job(own, command, timeout or None)
        limit, output = timeout or self._timeout, Output()
        earlier = own.stray.take()[0].rstrip("\n")
        status, ending = None, ""
        try:
            status = await self._run(own, command, limit, output, LiveView(ctx.progress))
        except TimeoutError:
            ending = (
                f"timed out after {limit:g} s and was stopped. "
                "Give a longer `timeout`, or use `background`."
            )
        except ShellLostError as error:
            ending = f"{error}. The next command gets a new one."
        except asyncio.CancelledError:
            own.stray.add(output.take()[0].encode())
            raise
        text, dropped = output.take()
        content = _report(text, dropped, ending or f"exit status {status}")
        if earlier:
            content = f"[from earlier commands]\n{earlier}\n[from this command]\n{content}"
        if status is None:
            raise ToolError(content, value=CommandResult(text, None))
        return ToolOutput(content, value=CommandResult(text, status))

    @tool(effect="execute")
    @on_background_loop
    async def process(
        self,
        action: Literal["list", "read", "wait", "stop"],
        id: int | None = None,
        timeout: Annotated[Seconds, RARE] = _WAIT_SECONDS,
        *,
        ctx: Context[Any] | None = None,
    ) -> ToolOutput:
        """Follow the jobs that `run_command` started in the background.

        Args:
            action: `list` the jobs, `read` one's new output, `wait` for it to end, or `stop` it.
            id: The job's id, for all but `list`.
            timeout: The most seconds to `wait`.
        """
        # A program may call this as a plain method, with no context.
        owners = self._processes.values() if ctx is None else [self._processes[ctx.session_id]]
        jobs = {number: job for own in owners for number, job in own.jobs.items()}
        listing = "\n".join(map(str, jobs.values())) or "There are no background jobs."
        if action == "list":
            return ToolOutput(listing)
        if id is None or id not in jobs:
            problem = "Give the job's `id`." if id is None else f"There is no job {id}."
            raise ToolError(f"{problem}\n{listing}")
        job = jobs[id]
        if action == "wait":
            await job.wait(timeout or _WAIT_SECONDS)
        elif action == "stop":
            await job.stop()
        text, dropped = job.output.take()
        return ToolOutput(_report(text, dropped, str(job)), CommandResult(text, job.status, id))

    @on_background_loop
    async def cleanup(self) -> None:
        try:
            await asyncio.gather(*map(self._pantheon_end, list(self._processes)))
        finally:
            self._state, self._state_folder, self._last_session = b"", ".", None
            self._assigned = set()
            await self._place.close()

    @on_background_loop
    async def _pantheon_end(self, session_id: str) -> bool:
        own = self._processes.pop(session_id, _Processes())
        await own.close()
        return bool(own.jobs)

    def _pantheon_describe(self, description: str) -> str:
        if self._place.windows_shell is None or _BASH_COMMAND not in description:
            return description
        what, advice = DESCRIPTIONS[self._place.syntax]
        return f"{description.replace(_BASH_COMMAND, what)} {advice}"

    def _pantheon_relies_on(self, args: Mapping[str, Any]) -> dict[str, str]:
        """A restart loses variables, and `rm -r $BUILD/` is another command without its own."""
        command = str(args.get("command", ""))
        if self._place.syntax != "bash":
            changed = variables_used(command, self._state)
            return {f"${name}": str(digest_of(value)) for name, value in changed.items()}
        values = variables_in(self._state)
        used = set(re.findall(r"\$\{?(\w+)", command)) - set(re.findall(r"\bfor (\w+)", command))
        own = (n for n in sorted(used & values.keys()) if n in self._assigned or not is_preset(n))
        return {f"${name}": str(digest_of(values[name])) for name in own}

    def _pantheon_current_folder(self, ctx: Context[Any]) -> str:
        """Return where the next command starts. Conversations that share a shell move together."""
        is_alone = self._last_session in (None, ctx.session_id)
        return self._pantheon_folder if is_alone else self._state_folder

    async def _workspace_path(self) -> str:
        if not self._workspace_folder:
            self._workspace_folder = await self._place.host.resolve(self._place.folder)
        return self._workspace_folder

    def _full_path(self, folder: str) -> str:
        is_full = self._place.is_windows and os.path.isabs(folder)
        return folder if is_full else posixpath.join(self._workspace_folder, folder)

    async def _enter_folder(self, own: _Processes, ctx: Context[Any]) -> None:
        """Go back to the conversation's folder, as after a restart or a rewind."""
        folder, workspace = self._pantheon_current_folder(ctx), await self._workspace_path()
        self._pantheon_folder, self._last_session = folder, ctx.session_id
        if folder == self._state_folder:
            return
        path = self._full_path(folder)
        if self._place.syntax != "bash":
            self._state, self._state_folder = state_in(path, self._state), folder
        else:
            path, note, workspace = map(shlex.quote, (path, gone(path), workspace))
            command = f"builtin cd {path} 2>/dev/null || {{ echo {note}; builtin cd {workspace}; }}"
            await self._run(own, command, self._timeout, own.stray, LiveView(lambda _: None))

    def _check_command(self, command: str) -> str:
        if not command.strip():
            raise ToolError("`command` is empty. Give a command to run.")
        if "\0" in command:
            raise ToolError(r"A command cannot hold a NUL character. Write it as printf '\0'.")
        if len(command) > _MAX_COMMAND:
            raise ToolError(f"The command is over {_MAX_COMMAND:,} characters. Split it up.")
        self._pantheon_filter.check(command)
        return well_formed(command)

    async def _run(
        self, own: _Processes, command: str, limit: float, output: Output, view: LiveView
    ) -> int:
        def sink(data: bytes) -> None:
            output.add(data)
            view.add(data)

        shell, before = await self._free_shell(own), self._state
        try:
            async with asyncio.timeout(limit):
                return await shell.run(command, before, sink)
        finally:
            view.flush()
            if not own.closed:
                own.idle.append(shell)
                if shell.state != before:
                    self._state = shell.state
                    self._state_folder = from_root(self._workspace_folder, shell.folder)
                    self._pantheon_folder = self._state_folder

    async def _free_shell(self, own: _Processes) -> AnyShell:
        """Return an idle shell or a new one, so that calls never wait for each other."""
        while own.idle:
            shell = own.idle.pop()
            if shell.alive:
                return shell
            own.shells.discard(shell)
            await shell.close()
        shell = await self._new_shell(own, own.stray)
        own.shells.add(shell)
        return shell

    async def _new_shell(self, own: _Processes, stray: Output) -> AnyShell:
        kind = Shell if self._place.windows_shell is None else ScriptShell
        shell = await kind.start(self._place, stray.add)
        if own.closed:
            await shell.close()
            raise ToolError("The conversation was ended meanwhile, so the command did not run.")
        return shell

    async def _start_job(self, own: _Processes, command: str, limit: float | None) -> ToolOutput:
        if len(own.jobs) >= _MAX_JOBS:
            oldest = next((job for job in own.jobs.values() if not job.running), None)
            if oldest is None:
                raise ToolError(f"{_MAX_JOBS} jobs are running. Stop one with `process` first.")
            await own.jobs.pop(oldest.id).stop()
        output = Output()
        shell = await self._new_shell(own, output)
        id = self._last_id = self._last_id + 1
        own.jobs[id] = Job(id, command, shell, self._state, output, limit)
        return ToolOutput(
            f"Started job {id}. Use `process` with id {id} to read, wait for or stop it.",
            value=CommandResult("", None, id),
        )


def _report(text: str, dropped: int, ending: str) -> str:
    # A long result loses its middle, where the omission is noted, so repeat the note at the end.
    note = f"[{dropped:,} bytes were omitted. Send output to a file to keep it all.]\n"
    line_end = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{line_end}{note if dropped else ''}[{ending}]"
