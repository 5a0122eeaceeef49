"""Storing and tracing cost the same per event at turn 2,000 as at turn 20.

Two conversations, each with a store and trace of its own, are timed in alternation, so that
load on the machine falls on both alike.
"""

import asyncio
import sys
import tempfile
from pathlib import Path
from statistics import median
from time import perf_counter

from pantheon.core import events
from pantheon.core.messages import Reply, ToolCall, ToolResult
from pantheon.session import Trace, open_store

TARGET = 1.5
EVENTS_PER_TURN = 3


class Log:
    def __init__(self, path: Path) -> None:
        self.store, self.trace = open_store(f"{path}.db"), Trace(f"{path}.yaml")
        self.turns = 0

    async def grow_to(self, turns: int) -> "Log":
        await self.store.acquire("s", agent="a", user=None)
        self.trace.write(events.RunStarted("a", "s"))
        while self.turns < turns:
            await self.turn()
        return self

    async def turn(self) -> dict[str, float]:
        self.turns += 1
        call = ToolCall(f"c{self.turns}", "read_file", {"path": "notes.txt"})
        result = ToolResult(call.id, call.tool_name, "success", "A line of the file.\n" * 25)
        spent = {"storing": 0.0, "tracing": 0.0}
        for event in (
            events.ModelResponse("a", "s", Reply((call,))),
            events.ToolStarted("a", "s", call, "read"),
            events.ToolFinished("a", "s", result),
        ):
            start = perf_counter()
            await self.store.append(event)
            stored = perf_counter()
            self.trace.write(event)
            spent["storing"] += stored - start
            spent["tracing"] += perf_counter() - stored
        return spent


async def main(folder: Path) -> bool:
    long = await Log(folder / "long").grow_to(1950)
    early, late = [], []
    for n in range(10):
        short = await Log(folder / f"short-{n}").grow_to(15)
        for _ in range(10):
            early.append(await short.turn())
            late.append(await long.turn())
        await short.store.close()
    await long.store.close()
    ratios = []
    for what in "storing", "tracing":
        first, last = (median(t[what] for t in ts) / EVENTS_PER_TURN for ts in (early, late))
        ratios.append(last / first)
        print(
            f"{what}: {first * 1e6:.0f} µs per event at turn 20, {last * 1e6:.0f} µs at turn 2,000:"
            f" {ratios[-1]:.2f} times (target: at most {TARGET})"
        )
    return max(ratios) <= TARGET


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(0 if asyncio.run(main(Path(scratch))) else 1)
