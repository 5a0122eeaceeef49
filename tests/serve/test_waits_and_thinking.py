"""What each front end shows of waits, thinking and the answer of a final tool."""

import io
from pathlib import Path
from types import SimpleNamespace

from rich.console import Console

from pantheon import Agent
from pantheon._launch.platforms import watching
from pantheon.cli.transcript import Transcript
from pantheon.ipython.cell import Cell
from pantheon.models import Reply, Thinking, report_wait
from pantheon.testing import ScriptedModel, call
from tests.support import need_module


async def watch_a_run(show):
    def slowly(request):
        report_wait("It is <busy>.", 30, 1)
        return Reply((Thinking("Let me see."), call("submit")))

    agent = Agent("a", model=ScriptedModel([slowly]))

    @agent.tool(final=True)
    def submit() -> str:
        """Answer."""
        return "Forty-two."

    talk = agent.conversation("c")
    await talk.run("Go.", **watching(talk, show))


async def test_the_terminal():
    screen, frames = Console(file=io.StringIO(), width=80), Console(file=io.StringIO(), width=80)
    transcript = Transcript(screen)

    await watch_a_run(lambda event: (transcript.show(event), frames.print(transcript)))

    printed = screen.file.getvalue()
    assert "It is <busy>. Retry 1 in 30 s." in printed
    assert printed.split()[-1] == "Forty-two."
    assert printed.count("Forty-two.") == 2
    assert "Let me see." in frames.file.getvalue()
    assert "Let me see." not in printed


async def test_the_notebook():
    cell, frames = Cell(SimpleNamespace()), []
    cell._draw = lambda text, html: frames.append(html)

    await watch_a_run(lambda event: (cell._note(event), cell._redraw()))

    assert sum("It is &lt;busy&gt;. Retry 1 in 30 s." in each for each in frames) == 1
    assert any("Let me see." in each for each in frames)


async def test_an_editor():
    need_module("acp", "acp")
    from pantheon.serve.acp.updates import Updates

    updates, sent = Updates("c", Path()), []

    await watch_a_run(lambda event: sent.extend(updates.of(event)))

    chunks = [
        (u.session_update, u.content.text.strip()) for u in sent if "chunk" in u.session_update
    ]
    assert chunks == [
        ("agent_thought_chunk", "It is <busy>. Retry 1 in 30 s."),
        ("agent_thought_chunk", "Let me see."),
        ("agent_message_chunk", "Forty-two."),
    ]
