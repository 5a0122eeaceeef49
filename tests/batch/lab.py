"""An agent for batches. Its model needs no script: a prompt `TOOL {json}` calls that tool."""

import asyncio
import json
import os
import signal
import time
from pathlib import Path

from pantheon import Agent, ToolError, ToolSet, tool
from pantheon.batch import task_workspace
from pantheon.core.messages import Reply, Text, ToolCall, ToolResult, Usage


class Obedient:
    """Answers with the tool's result, or with the prompt if that names no tool."""

    name = "obedient"

    async def respond(self, request, on_text=None):
        last = request.messages[-1]
        if isinstance(last, ToolResult):
            return Reply((Text(last.content),), Usage(1, 10, 2))
        name, brace, args = last.text.partition(" {")
        if name == "raise":
            raise ConnectionError("the provider is down")
        part = ToolCall("c1", name, json.loads("{" + args)) if brace else Text(last.text)
        return Reply((part,), Usage(1, 10, 2))


class Lab(ToolSet):
    @tool(effect="read")
    async def nap(self, seconds: float = 0, log: str = "", note: str = "") -> int:
        if log:
            with open(log, "a") as file:
                file.write(f"{os.getpid()} {note}\n")
        await asyncio.sleep(seconds)
        return os.getpid()

    @tool(effect="read")
    async def wait_for(self, path: str) -> int:
        while not Path(path).exists():
            await asyncio.sleep(0.02)
        return os.getpid()

    @tool(effect="read")
    def count(self, steps: int) -> int:
        return sum(n * n % 7 for n in range(steps))

    @tool(effect="read")
    def clock(self) -> float:
        return time.time()

    @tool(effect="read")
    def fail(self) -> None:
        raise ToolError("It broke.")

    @tool(effect="read")
    def crash(self) -> None:
        os.kill(os.getpid(), signal.SIGKILL)

    @tool(effect="write")
    def save(self, text: str) -> list[str]:
        before = sorted(os.listdir(task_workspace()))
        (task_workspace() / "note.txt").write_text(text)
        return before


def ask(name, **args):
    return f"{name} {json.dumps(args)}"


agent = Agent("lab", model=Obedient(), toolsets=[Lab()])
