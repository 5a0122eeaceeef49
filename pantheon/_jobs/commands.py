"""A job's command: running it on a host, and showing it to a policy as the shell call it is."""

import asyncio
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from pantheon._runtime.loops import on_background_loop
from pantheon.core.errors import ToolError
from pantheon.hosts.output import Output
from pantheon.hosts.protocol import HostError, Process
from pantheon.hosts.workplace import Workplace
from pantheon.toolset.functions import function_spec
from pantheon.toolset.spec import ToolSpec

_SHELL_TOOL = "run_command"
_LAST_OUTPUT_SECONDS = 1

# File names arrive on standard input and become "$@". That input then stays open, and ends only
# if Pantheon dies. The command dies with it, or it would overlap the next process's run.
# In a UTF-8 locale, `read` would take a name's terminator for part of a broken character.
_SUPERVISOR = r"""
names=()
while LC_ALL=C IFS= read -rd '' name && [ -n "$name" ]; do names+=("$name"); done
set -m
(set +m; set -- "${names[@]}"; eval "$PANTHEON_JOB_COMMAND") </dev/null 2>&1 &
job=$!
(read -r; kill -KILL -- -$job) >/dev/null &
guard=$!
wait $job
status=$?
kill -KILL -- -$job $guard
exit $status
"""


def shell_call(
    offered: Iterable[ToolSpec], place: Workplace, changed: Sequence[str] = ()
) -> ToolSpec:
    """Return a tool that runs on `place`, under every name and guard of the agent's own shells."""
    shells = [each for each in offered if _SHELL_TOOL in (each.name, *each.former_names)]

    async def run_command(command: str, timeout: float, background: bool = False) -> str:
        return await _run(place, command, changed, timeout)

    spec = function_spec(run_command, {})

    def validate(given: dict[str, object]) -> dict[str, object]:
        for shell in shells:
            if lists := getattr(shell.owner, "_pantheon_filter", None):
                lists.check(given["command"])
        return spec.validate(given)

    return replace(
        spec,
        validate=validate,
        toolset=shells[0].toolset if shells else "shell",
        former_names=tuple({shell.name for shell in shells} - {_SHELL_TOOL}),
        aliases=frozenset({"shell", "ShellToolSet"}).union(*(shell.names for shell in shells)),
        before=tuple(hook for shell in shells for hook in shell.before),
        after=tuple(hook for shell in shells for hook in shell.after),
    )


@on_background_loop
async def _run(place: Workplace, command: str, changed: Sequence[str], seconds: float) -> str:
    place.prepare()
    process = await place.host.spawn(
        ["bash", "-c", _SUPERVISOR, "bash"], cwd=place.folder, env={"PANTHEON_JOB_COMMAND": command}
    )
    output, failure = Output(), ""
    reader = asyncio.create_task(_drain(process, output.add))
    try:
        async with asyncio.timeout(seconds):
            await process.write(b"".join(os.fsencode(name) + b"\0" for name in (*changed, "")))
            if status := await process.wait():
                failure = f"[exit status {status}]"
        await asyncio.wait([reader], timeout=_LAST_OUTPUT_SECONDS)
    except TimeoutError:
        failure = f"[timed out after {seconds:g} s and was stopped]"
    finally:
        reader.cancel()
        await process.kill()
    text = output.take()[0].rstrip("\n")
    if failure:
        raise ToolError(f"{text}\n{failure}".lstrip("\n"))
    return text or "[no output]"


async def _drain(process: Process, sink: Callable[[bytes], None]) -> None:
    try:
        while chunk := await process.read():
            sink(chunk)
    except HostError as error:
        sink(f"\n[{error}]".encode())
