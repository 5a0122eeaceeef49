"""Open, use and close each stateful toolset 200 times, and count what is left behind.

python benchmarks/leaks.py [ROUNDS] [NAME ...]
"""

import asyncio
import gc
import os
import sys
import tempfile
from pathlib import Path

import psutil

from pantheon import Agent, toolsets
from pantheon.hosts import SandboxHost

SERVER = [sys.executable, "-m", "pantheon", "serve", "mcp", "todo"]
CELL = {"path": "a.ipynb", "cell": 0}

# How to make each one in a folder, and calls that make it open all that it can.
CASES = {
    "files": (
        lambda folder: toolsets.FileManagerToolSet("t", folder),
        [("write_file", {"path": "a", "content": "a"}), ("delete_file", {"path": "a"})],
    ),
    "shell": (
        lambda folder: toolsets.ShellToolSet("t", folder),
        [
            ("run_command", {"command": "sleep 900 & echo up"}),
            ("run_command", {"command": "sleep 900", "background": True}),
        ],
    ),
    "terminal": (
        lambda folder: toolsets.TerminalToolSet("t", folder),
        [("terminal_open", {"id": "a", "command": "echo up; sleep 900"})],
    ),
    "sandbox": (
        lambda folder: toolsets.ShellToolSet("t", host=SandboxHost(folder)),
        [("run_command", {"command": "sleep 900 & echo up"})],
    ),
    "python": (
        lambda folder: toolsets.PythonInterpreterToolSet("t", folder),
        [("run_python_code", {"code": "1"})],
    ),
    "notebook": (
        lambda folder: toolsets.IntegratedNotebookToolSet("t", folder),
        [
            ("create_notebook", {"path": "a.ipynb"}),
            ("add_cell", {"path": "a.ipynb", "source": "1"}),
            ("execute_cell", CELL),
        ],
    ),
    "knowledge": (
        lambda folder: toolsets.KnowledgeToolSet("t", folder),
        [
            ("add_knowledge", {"text": "Tea is hot.", "source": "a"}),
            ("search_knowledge", {"query": "tea"}),
        ],
    ),
    "browser": (
        lambda _: toolsets.BrowserToolSet("t", allow_hosts=["127.0.0.1"]),
        [("browser_navigate", {"url": ""})],
    ),
    "desktop": (lambda _: toolsets.DesktopToolSet("t"), [("take_screenshot", {})]),
    "automation": (
        lambda _: toolsets.AutomationToolSet("t"),
        [("list_background_tasks", {})],
    ),
    "mcp": (lambda _: toolsets.MCPToolSet("t", command=SERVER), [("t-todo", {})]),
}


def held(scratch: Path) -> tuple[int, int, int]:
    """Count the processes that carry this run's mark, open descriptors and temporary files."""
    gc.collect()
    marked = (each.info["environ"] or {} for each in psutil.process_iter(["environ"]))
    processes = sum(each.get("TMPDIR") == str(scratch) for each in marked)
    processes += len(psutil.Process().children(recursive=True))
    return processes, psutil.Process().num_fds(), sum(1 for _ in scratch.rglob("*"))


async def one_round(name: str, page: str) -> None:
    make, calls = CASES[name]
    with tempfile.TemporaryDirectory() as folder:
        async with Agent("leaks", toolsets=[make(folder)]) as agent:
            for tool, args in calls:
                result = await agent.call_tool(tool, {"url": page} if "url" in args else args)
                assert result.outcome == "success", result.content


async def serve_page(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await reader.read(65536)
    writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n<h1>Hello</h1>")
    writer.close()


async def main(rounds: int, names: list[str], scratch: Path) -> bool:
    clean = True
    async with await asyncio.start_server(serve_page, "127.0.0.1", 0) as server:
        page = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        for name in names:
            await one_round(name, page)  # What a library opens once for good is no leak.
            before = held(scratch)
            for _ in range(rounds):
                await one_round(name, page)
            await asyncio.sleep(1)
            processes, descriptors, files = (
                b - a for a, b in zip(before, held(scratch), strict=True)
            )
            clean &= max(processes, descriptors, files) <= 0
            print(
                f"{name}: {rounds} rounds leave {processes} processes, {descriptors} descriptors, "
                f"{files} temporary files (target: none)",
                flush=True,
            )
    return clean


if __name__ == "__main__":
    rounds = next((int(each) for each in sys.argv[1:] if each.isdigit()), 200)
    names = [each for each in sys.argv[1:] if not each.isdigit()] or list(CASES)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as home:
        os.environ.update(TMPDIR=scratch, PANTHEON_HOME=home)
        tempfile.tempdir = scratch
        sys.exit(not asyncio.run(main(rounds, names, Path(scratch))))
