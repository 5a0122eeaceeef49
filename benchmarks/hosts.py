"""What a warm `run_command` costs in the sandbox and over SSH, to a real sshd on loopback."""

import asyncio
import contextlib
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

import asyncssh

from pantheon import Agent
from pantheon.hosts import Host, LocalHost, SandboxHost, SSHHost
from pantheon.toolsets import ShellToolSet

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.hosts.sshd import running_sshd

ROUNDS = 100
Case = Callable[[], Awaitable[None]]


async def shell_on(host: Host, stack: contextlib.AsyncExitStack) -> Case:
    stack.push_async_callback(host.close)
    agent = await stack.enter_async_context(Agent("bench", toolsets=[ShellToolSet(host=host)]))

    async def case() -> None:
        result = await agent.call_tool("run_command", {"command": "echo hi"})
        assert result.value.output == "hi\n"

    return case


async def compare(label: str, case: Case, baseline: Case, target: int) -> None:
    times: dict[Case, list[float]] = {case: [], baseline: []}
    for _ in range(ROUNDS + 1):
        for each in times:
            start = time.perf_counter()
            await each()
            times[each].append(1000 * (time.perf_counter() - start))
    ours, theirs = (statistics.median(each[1:]) for each in times.values())
    print(
        f"{label}: {ours:.2f} ms against {theirs:.2f} ms, "
        f"{ours / theirs:.2f} times (target: at most {target})"
    )


async def main() -> None:
    async with contextlib.AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandboxed = await shell_on(SandboxHost(folder), stack)
        await compare(
            "sandbox against local", sandboxed, await shell_on(LocalHost(folder), stack), 3
        )

        options = stack.enter_context(running_sshd(folder)).options
        connection = await stack.enter_async_context(asyncssh.connect("127.0.0.1", **options))

        async def bare() -> None:
            assert (await connection.run("echo hi")).stdout == "hi\n"

        remote = await shell_on(SSHHost("127.0.0.1", folder, **options), stack)
        await compare("SSH against bare asyncssh", remote, bare, 2)


if __name__ == "__main__":
    asyncio.run(main())
