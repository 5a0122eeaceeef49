"""A sandboxed assistant with thirteen tools, built from the built-in toolsets by combinators.

Files, commands and jobs stay in one folder, the desktop is a virtual one, and every call needs
approval. With no arguments a script plays the model and the approver, so this runs with no key.
Name a model and a folder to chat with it:

    python examples/desktop_assistant.py [provider/model FOLDER]
"""

import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

from pantheon import Agent, Policy
from pantheon.agent import PendingCall
from pantheon.hosts import SandboxHost
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import (
    AutomationToolSet,
    DesktopToolSet,
    FileManagerToolSet,
    ShellToolSet,
    WebToolSet,
)
from pantheon.toolsets.automation import JobResult

SCRIPT = [
    call("create_file", path="count.sh", content='wc -l < "$1"\n'),
    call("edit_code", path="count.sh", old_string="-l", new_string="-w"),
    call("run_terminal_command", command="mkdir drafts"),
    call("monitor_directory", path="drafts", command='echo "$(sh count.sh "$1") words"'),
    call("create_file", path="drafts/letter.txt", content="Thank you for the lovely plums.\n"),
    "I will count the words of each draft that you save.",
]


def assistant(
    sandbox: SandboxHost,
    model: Any,
    approve: Callable[[PendingCall], bool],
    on_result: Callable[[JobResult], None],
) -> Agent:
    shell = (
        ShellToolSet("shell", host=sandbox)
        .only("run_command")
        .configured(
            "run_command",
            args={"timeout": 15, "background": False},
            description="Run a bash command in the workspace, for at most 15 seconds.",
        )
        .renamed({"run_command": "run_terminal_command"})
    )
    web = (
        WebToolSet("web")
        .configured("web_search", args={"max_results": 3})
        .configured("web_fetch", max_chars=5_000)
        .renamed({"web_search": "search_the_web", "web_fetch": "read_web_page"})
    )
    files = (
        FileManagerToolSet("files", host=sandbox)
        .only("create_file", "read_file", "edit_file")
        .configured("read_file", max_chars=15_000)
        .renamed({"edit_file": "edit_code"})
    )
    automation = AutomationToolSet("automation", sandbox, on_result=on_result).only(
        "schedule_background_task", "monitor_directory"
    )
    return Agent(
        "desktop-assistant",
        "You help on the user's computer. Act with your tools, and answer briefly.",
        model=model,
        toolsets=[shell, web, files, automation, DesktopToolSet("desktop")],
        policy=Policy(ask=["read", "write", "execute", "network", "desktop"]),
        approve=approve,
    )


def ask(pending: PendingCall) -> bool:
    return input(f"Allow {pending.tool_name} {json.dumps(pending.args)}? [y/N] ").lower() == "y"


def chat(model: str, folder: str) -> None:
    with assistant(SandboxHost(folder), model, ask, lambda result: print(result.text)) as agent:
        while prompt := input("> ").strip():
            print(agent.chat_sync(prompt).content)


async def demonstrate(folder: str) -> None:
    results: asyncio.Queue[JobResult] = asyncio.Queue()
    loop = asyncio.get_running_loop()

    def agree(pending: PendingCall) -> bool:
        print("Approved:", pending.tool_name)
        return True

    def on_result(result: JobResult) -> None:
        loop.call_soon_threadsafe(results.put_nowait, result)

    async with (
        SandboxHost(folder) as sandbox,
        assistant(sandbox, ScriptedModel(SCRIPT), agree, on_result) as agent,
    ):
        print((await agent.run("Count the words of every draft that I save.")).content)
        print((await asyncio.wait_for(results.get(), 60)).text)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        chat(*sys.argv[1:])
    elif len(sys.argv) == 1:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["PANTHEON_HOME"] = f"{scratch}/home"  # The job must not outlast the demo.
            asyncio.run(demonstrate(f"{scratch}/workspace"))
    else:
        sys.exit(__doc__)
