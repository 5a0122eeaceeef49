"""What the Python toolset adds to a bare kernel: time per call, and memory in a flood of output."""

import asyncio
import resource
import sys
import tempfile
from collections.abc import Awaitable, Callable
from statistics import median
from time import perf_counter

from jupyter_client.manager import AsyncKernelManager

from pantheon.agent import Agent
from pantheon.toolsets import PythonInterpreterToolSet

CODE = "x = 6 * 7\nprint(x)\nx + 1"
FLOOD = "line = 'x' * 999\nfor _ in range(1000): print('\\n'.join([line] * 1000))\nprint('end')"
WARM_UP, ROUNDS = 20, 300
MAX_RATIO, MAX_MEGABYTES = 1.5, 50


def peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak / 1e3


async def medians(*calls: Callable[[], Awaitable[None]]) -> list[float]:
    """Take turns, so that a change in the machine's load falls on both alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(WARM_UP + ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            start = perf_counter()
            await call()
            taken.append(perf_counter() - start)
    return [median(taken[WARM_UP:]) for taken in times]


async def main(folder: str) -> bool:
    manager = AsyncKernelManager(transport="ipc", ip=f"{folder}/bare")
    await manager.start_kernel(extra_arguments=["--HistoryManager.hist_file=:memory:"])
    client = manager.client()
    client.start_channels()
    agent = Agent("bench", toolsets=[PythonInterpreterToolSet("python", folder)])

    async def bare() -> None:
        messages: list[object] = []
        reply = await client.execute_interactive(CODE, output_hook=messages.append)
        assert reply["content"]["status"] == "ok"

    async def ours() -> None:
        result = await agent.call_tool("run_python_code", {"code": CODE})
        assert result.content == "42\n43"

    try:
        await client.wait_for_ready()
        theirs, mine = await medians(bare, ours)
        before, start = peak_megabytes(), perf_counter()
        flood = await agent.call_tool("run_python_code", {"code": FLOOD, "timeout": 600})
        added, seconds = peak_megabytes() - before, perf_counter() - start
        assert flood.value.endswith("end")
    finally:
        client.stop_channels()
        await manager.shutdown_kernel(now=True)
        await agent.close()

    print(
        f"warm run_python_code: {mine * 1e3:.2f} ms, bare jupyter_client: {theirs * 1e3:.2f} ms, "
        f"ratio {mine / theirs:.2f} (target: at most {MAX_RATIO})"
    )
    print(
        f"a cell that prints 1 GB: {added:.0f} MB added, in {seconds:.1f} s "
        f"(target: under {MAX_MEGABYTES} MB)"
    )
    return mine / theirs <= MAX_RATIO and added < MAX_MEGABYTES


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if asyncio.run(main(scratch)) else 1)
