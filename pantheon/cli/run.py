"""`pantheon run`: one prompt, one answer, and an exit code."""

import argparse
import asyncio
import contextlib
import os
import re
import select
import stat
import sys

from pantheon._documents.encoding import decode_text, is_binary, unix_newlines
from pantheon._launch.platforms import platform_agent
from pantheon.agent import describe
from pantheon.cli import reporting
from pantheon.cli.flags import add_agent_flags, add_resume_flag, choices_from
from pantheon.cli.signals import cancelled_by_signals
from pantheon.cli.trust import ask_about_trust
from pantheon.cli.turns import (
    find_conversation,
    is_stored,
    open_for_command,
    take_turn,
)
from pantheon.core.errors import UsageError
from pantheon.core.event_json import usage_to_json
from pantheon.core.events import ModelResponse, Run, ToolFinished
from pantheon.core.messages import Json
from pantheon.core.text import json_text, printable

_MAX_INPUT_BYTES = 20_000_000
_SECONDS_FOR_A_PIPE = 2


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "prompt", nargs="*", help="what to do; piped input is added, and - waits for it"
    )
    parser.add_argument("--json", action="store_true", help="print the whole run as JSON")
    add_resume_flag(parser)
    add_agent_flags(parser)


def main(args: argparse.Namespace) -> int:
    if args.json and args.trace == "-":
        raise UsageError("--json and --trace - would share the output. Trace to a file.")
    try:
        return _answer(args)
    except Exception as error:
        if args.json:
            print(json_text({"status": "failed", "error": reporting.described(error)}))
        raise


def _answer(args: argparse.Namespace) -> int:
    # In `--resume "And then?"`, the value begins the prompt, unless a conversation has that id.
    may_be_prompt = bool(args.resume) and not re.fullmatch("[0-9a-f]+", args.resume)
    words = [args.resume, *args.prompt] if may_be_prompt else args.prompt
    piped = _piped(words)
    prompt = _prompt(words, piped)
    transcript = None
    if sys.stderr.isatty():
        from rich.console import Console

        from pantheon.cli.transcript import Transcript

        transcript = Transcript(Console(stderr=True), replies=False)
    attended = transcript is not None and sys.stdin is not None and sys.stdin.isatty()
    if not args.yes:
        ask_about_trust()
    choices = choices_from(args)
    agent = platform_agent(
        "cli",
        choices,
        approve=transcript.ask if transcript and attended else None,
        without_model="embedded",
        may_pause=False,
    )
    watcher = transcript.show if transcript and args.trace != "-" else None

    async def answer() -> Run:
        async with open_for_command(agent, choices):
            if may_be_prompt and await is_stored(agent, args.resume):
                start, text = args.resume, _prompt(args.prompt, piped)
            else:
                start, text = "" if may_be_prompt else args.resume, prompt
            session = None if start is None else (await find_conversation(agent, start)).id
            return await cancelled_by_signals(take_turn(agent, text, session, watcher))

    try:
        with contextlib.redirect_stdout(sys.stderr):  # What a tool prints is not the answer.
            run = asyncio.run(answer())
    except asyncio.CancelledError:
        return reporting.INTERRUPTED
    finally:
        if transcript:
            transcript.settle()
    if args.json:
        print(json_text(_as_json(run)))
    elif run.content:
        # The trace holds the answer too, and must stay valid YAML.
        print(printable(run.content), file=sys.stderr if args.trace == "-" else sys.stdout)
    return _exit_code(run, could_ask=describe(agent).approve is not None)


def _prompt(words: list[str], piped: str) -> str:
    asked = " ".join(word for word in words if word != "-")
    if not (prompt := "\n\n".join(filter(str.strip, [asked, piped]))):
        raise UsageError('There is no prompt. Give one, as in: pantheon run "What is in here?"')
    return prompt


def _piped(words: list[str]) -> str:
    reads = "-" in words or _has_input(wait=not any(words))
    data = sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1) if reads else b""
    if len(data) > _MAX_INPUT_BYTES or is_binary(data):
        raise UsageError(
            "Standard input must be text, of at most 20 MB. Name the file in the prompt instead, "
            "so that the agent reads it with a tool."
        )
    return unix_newlines(decode_text(data)).rstrip("\n")


def _has_input(*, wait: bool) -> bool:
    """Say whether to read standard input. A parent may leave a pipe open that it never feeds."""
    if sys.stdin is None or sys.stdin.isatty():
        return False
    if wait:
        return True
    try:
        if stat.S_ISREG(os.fstat(sys.stdin.fileno()).st_mode):
            return True
        if _is_ready(sys.stdin.fileno()):
            return True
    except (OSError, ValueError):  # It is no real file.
        return False
    reporting.say("Nothing came on standard input. To wait for it, add - after the prompt.")
    return False


def _is_ready(descriptor: int) -> bool:
    if sys.platform == "win32":  # There, `select` takes only sockets.
        from pantheon._runtime.win32 import wait_for_pipe

        return wait_for_pipe(descriptor, _SECONDS_FOR_A_PIPE)
    return bool(select.select([descriptor], [], [], _SECONDS_FOR_A_PIPE)[0])


def _as_json(run: Run) -> Json:
    replies = (event.reply for event in run.events if isinstance(event, ModelResponse))
    answer = getattr(run.events[-1], "output", None)
    arguments = {call.id: call.args for reply in replies for call in reply.calls}
    return {
        "status": run.status,
        "reason": run.reason,
        "limit": run.limit,
        "content": run.content,
        **({} if answer is None else {"output": answer}),
        "session_id": run.session_id,
        "results": [
            {
                "tool_name": result.tool_name,
                "args": arguments.get(result.call_id),
                "outcome": result.outcome,
                "content": result.content,
            }
            for result in run.results
        ],
        "usage": usage_to_json(run.usage),
    }


def _exit_code(run: Run, *, could_ask: bool) -> int:
    if run.status == "cancelled":
        raise KeyboardInterrupt  # Exits as Ctrl-C does.
    if run.status == "limit":
        reporting.say(printable(run.reason or ""))
        return reporting.LIMIT
    if run.status == "blocked":
        reporting.say(printable(f"Blocked: {run.reason}"))
        return reporting.DENIED
    results = (event.result for event in run.events if isinstance(event, ToolFinished))
    denied = dict.fromkeys(each.tool_name for each in results if each.outcome == "denied")
    if denied:
        advice = "" if could_ask else " With no terminal, only --yes or the policy approves a call."
        reporting.say(f"Denied: {', '.join(denied)}.{advice}")
    return reporting.DENIED if denied else reporting.DONE
