"""The chat's prompt: reading lines until the person leaves."""

import asyncio
import os
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from prompt_toolkit import PromptSession
from prompt_toolkit.formatted_text import FormattedText
from prompt_toolkit.history import FileHistory, History, InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.patch_stdout import patch_stdout
from rich.text import Text

from pantheon._jobs.front_ends import keep_jobs
from pantheon._launch.platforms import Choices, platform_agent
from pantheon._runtime.home import home
from pantheon.agent import Agent
from pantheon.cli.approving import CtrlCError
from pantheon.cli.chat_commands import HELP, obey, resume, run_own_command
from pantheon.cli.mentions import ChatCompleter, command_in
from pantheon.cli.open_chat import SHORT_ID, OpenChat, Screen
from pantheon.cli.reporting import described
from pantheon.cli.signals import cancelled_by_signals
from pantheon.cli.transcript import ACCENT
from pantheon.cli.turns import find_conversation
from pantheon.core.text import printable
from pantheon.toolsets.automation import JobResult

_PROMPT = FormattedText([("bold ansicyan", "› ")])
_STOP_SIGNALS = tuple(getattr(signal, n) for n in ("SIGTERM", "SIGHUP") if hasattr(signal, n))


class Chat:
    """Reads what the person types until they leave. No error in a turn ends it."""

    def __init__(self, agent: Agent, screen: Screen) -> None:
        self._agent, self._screen, self._console = agent, screen, screen.console
        self._chat, self._reader = OpenChat(agent, screen), _reader()

    async def hold(self, choices: Choices, start: str | None) -> None:
        jobs = keep_jobs(self._agent, "cli", self._deliver, choices=choices, build=platform_agent)
        async with self._agent, jobs:
            await cancelled_by_signals(self._converse(start), _STOP_SIGNALS)
        if self._chat.begun:
            self._screen.note(f"To go on: pantheon --resume {self._chat.talk.id[:SHORT_ID]}")

    async def _converse(self, start: str | None) -> None:
        chat = self._chat
        if start is not None:
            await chat.switch_to((await find_conversation(self._agent, start)).id)
        await self._greet()
        if chat.begun:
            await self._attempt(resume(chat, chat.talk.id))
        while (line := await self._next_line()) not in ("/exit", "/quit"):
            if command := command_in(line):
                await self._attempt(obey(chat, *command))
            elif line.startswith("!"):
                await self._attempt(run_own_command(chat, line[1:].strip()))
            elif line:
                await self._attempt(chat.answer(line))

    async def _next_line(self) -> str:
        self._console.print()
        if self._chat.waiting:
            self._screen.note(f"› {self._chat.waiting[0]}", "bold")
            return self._chat.waiting.popleft()
        try:
            with patch_stdout(raw=True):
                draft = self._screen.keyboard.take_draft()
                return (await self._reader.prompt_async(default=draft, handle_sigint=False)).strip()
        except CtrlCError:
            self._screen.note("Ctrl-D or /exit leaves.")
            return ""
        except EOFError:
            return "/exit"

    async def _deliver(self, result: JobResult) -> bool:
        """Show a job's result above the prompt. During a turn it waits."""
        if not self._reader.app.is_running:
            return False
        heading, _, output = printable(result.text).partition("\n")
        text = Text.assemble((heading, "magenta"), "\n", output)
        text.rstrip()
        self._console.print(text, end="\n\n")
        return True

    async def _attempt(self, work: Coroutine[Any, Any, None]) -> None:
        try:
            try:
                await cancelled_by_signals(work, (signal.SIGINT,))
            finally:
                self._screen.transcript.settle()
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._chat.waiting.clear()
            self._console.print("\nStopped.", style="yellow")
        except Exception as error:  # The user's instructions, hooks or model may raise anything.
            self._console.print(Text(printable(f"\n{described(error)}"), "red"))

    async def _greet(self) -> None:
        info = self._chat.info
        model = info.model_name()
        count = len(await self._chat.talk.definitions())
        folder = Path.cwd()
        if folder.is_relative_to(Path.home()):
            folder = "~" / folder.relative_to(Path.home())
        facts = f"  {model} · {count} tool{'s' * (count != 1)} · {folder}"
        title = "Pantheon" if info.name == "pantheon" else info.name
        self._console.print(Text.assemble((title, f"bold {ACCENT}"), (printable(facts), "dim")))
        self._screen.note("/help lists the commands. Ctrl-D leaves.")


def _reader() -> PromptSession[str]:
    keys = KeyBindings()
    keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
    return PromptSession(
        _PROMPT,
        history=_history(),
        key_bindings=keys,
        completer=ChatCompleter(HELP),
        complete_while_typing=False,
        reserve_space_for_menu=0,
        prompt_continuation="  ",
        interrupt_exception=CtrlCError,
    )


def _history() -> History:
    path = home() / "history"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    except OSError:
        return InMemoryHistory()
    return FileHistory(path)
