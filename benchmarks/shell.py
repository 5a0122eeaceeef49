"""What `run_command` costs: time against a bare `bash -c`, and memory for 1 GB of output."""

import asyncio
import resource
import statistics
import sys
import tempfile
import time

from pantheon import Agent
from pantheon.toolsets import ShellToolSet

ROUNDS = 300


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        async with Agent("bench", toolsets=[ShellToolSet("shell", folder)]) as agent:

            async def tool() -> None:
                result = await agent.call_tool("run_command", {"command": "echo hi"})
                assert result.value.output == "hi\n"

            async def bare() -> None:
                process = await asyncio.create_subprocess_exec(
                    "bash", "-c", "echo hi", stdout=asyncio.subprocess.PIPE
                )
                assert (await process.communicate())[0] == b"hi\n"

            await tool()
            before = peak_megabytes()
            flood = {"command": "head -c 1000000000 /dev/zero | tr '\\0' x; echo END"}
            assert (await agent.call_tool("run_command", flood)).value.output.endswith("xEND\n")
            print(f"1 GB of output adds {peak_megabytes() - before:.1f} MB (target: under 50)")

            times: dict[object, list[float]] = {tool: [], bare: []}
            for _ in range(ROUNDS):
                for case in (tool, bare):
                    start = time.perf_counter()
                    await case()
                    times[case].append(1000 * (time.perf_counter() - start))
    ours, theirs = map(statistics.median, times.values())
    print(
        f"warm run_command {ours:.2f} ms, bare bash -c {theirs:.2f} ms: "
        f"{ours / theirs:.2f} times (target: at most 3)"
    )


if __name__ == "__main__":
    asyncio.run(main())
