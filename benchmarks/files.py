"""The file toolset at scale: memory on a 1 GB log, and a search of 20,000 files against ripgrep."""

import asyncio
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pantheon.agent import Agent
from pantheon.toolsets import FileManagerToolSet

LINE = "2025-03-01T12:00:00Z INFO worker=7 request served in 12 ms for Zürich".ljust(98) + "\n"
LINES = 2**30 // len(LINE.encode())
LOG_CALLS = {
    "read": ("read_file", {"path": "big.log"}, "1\t2025"),
    "page to the end": ("read_file", {"path": "big.log", "offset": LINES}, "FATAL"),
    "search": ("search_files", {"pattern": r"FATAL \w+"}, f"big.log:{LINES + 1}:"),
}


def peak_megabytes() -> float:
    """Linux only. `ru_maxrss` will not do, as a process inherits its parent's."""
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


async def on_the_log(folder: str, case: str) -> None:
    """Runs in a process of its own, so that each case starts from a fresh peak."""
    tool, args, expected = LOG_CALLS[case]
    async with Agent("bench", toolsets=[FileManagerToolSet("files", folder)]) as agent:
        await agent.call_tool("list_files", {})
        before, started = peak_megabytes(), time.perf_counter()
        result = await agent.call_tool(tool, args)
        seconds, added = time.perf_counter() - started, peak_megabytes() - before
    assert expected in result.content, result.content
    print(f"1 GB log, {case}: +{added:.0f} MB in {seconds:.1f} s (target: under 50 MB)")


def log_memory(folder: Path) -> None:
    with (folder / "big.log").open("w", encoding="utf-8") as log:
        for start in range(0, LINES, 10_000):
            log.write(LINE * min(10_000, LINES - start))
        log.write("FATAL disk\n")
    for case in LOG_CALLS:
        subprocess.run([sys.executable, __file__, folder, case], check=True)


def make_tree(folder: Path) -> None:
    """20,000 source files of about 6 KB, a few of which hold what is searched for."""
    chance = random.Random(0)
    words = [
        "".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(3, 9))) for _ in range(3000)
    ]
    lines = ["    {} = {}({}, {})\n".format(*chance.choices(words, k=4)) for _ in range(5000)]
    for number in range(20_000):
        path = folder / f"package{number // 1000}" / f"module{number // 50}" / f"file{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        rare = "def parse_header(line, limit=65536):\n" * (number % 1000 == 0)
        commoner = "# TODO: tidy up\n" * (number % 250 == 0)
        path.write_text("".join(chance.choices(lines, k=170)) + rare + commoner)


async def search_speed(folder: Path) -> None:
    make_tree(folder)
    async with Agent("bench", toolsets=[FileManagerToolSet("files", folder)]) as agent:
        for pattern in ("parse_header", r"def parse_\w+\(", "TODO|FIXME", r"\d{5}"):
            ours, bare = [], []
            for _ in range(15):
                started = time.perf_counter()
                result = await agent.call_tool("search_files", {"pattern": pattern})
                middle = time.perf_counter()
                ran = subprocess.run(["rg", "-n", pattern, "."], cwd=folder, capture_output=True)
                ours.append(middle - started)
                bare.append(time.perf_counter() - middle)
                assert len(result.value) == len(ran.stdout.splitlines()) > 0
            mine, theirs = statistics.median(ours), statistics.median(bare)
            print(
                f"20,000 files, {pattern!r} ({len(result.value)} matches): {mine * 1000:.0f} ms, "
                f"{mine / theirs:.2f} times bare ripgrep (target: at most 1.5)"
            )


def main() -> None:
    if not shutil.which("rg"):
        sys.exit("This benchmark compares with ripgrep: put `rg` on PATH.")
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(search_speed(Path(folder)))
    with tempfile.TemporaryDirectory() as folder:
        log_memory(Path(folder))


if __name__ == "__main__":
    asyncio.run(on_the_log(*sys.argv[1:])) if sys.argv[1:] else main()
