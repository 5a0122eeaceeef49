"""A conversation, drawn in a terminal as it happens. No text in it can control the terminal."""

import asyncio
import json
import re
import signal
from collections.abc import Iterable

from markdown_it import MarkdownIt
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.live import Live
from rich.markdown import Markdown
from rich.padding import Padding
from rich.panel import Panel
from rich.segment import Segment
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from pantheon.core import events as ev
from pantheon.core.messages import Json, ToolCall, ToolResult
from pantheon.core.text import printable, shorten, visible
from pantheon.pipeline.policy import Decision
from pantheon.registry.registered import REGISTERED

_SECONDS_PER_FRAME = 0.08
_PROGRESS_LINES = 5
_PROGRESS_CHARS = 2000
ACCENT = "cyan"
_RESULT_LINES = 4
_RESULT_END_LINES = 5
_DIFF_LINES = 20
_OUTCOMES = {"success": "dim", "failed": "red", "denied": "yellow", "interrupted": "yellow"}
_DIFF_STYLES = {"+++": "bold", "---": "bold", "@@": ACCENT, "+": "green", "-": "red"}
_FENCE = re.compile(r" {0,3}(`{3,}|~{3,})")
_CONTINUES = re.compile(r"\s|[-*+] |\d+[.)] ")

# As HTML, the `<int>` of `List<int>` would vanish.
_parser = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])


class Prose:
    """Markdown. It is made harmless after parsing too, since a link's `%1b` gets decoded."""

    def __init__(self, text: str) -> None:
        self._markdown = Markdown("", code_theme="ansi_dark", hyperlinks=False)
        self._markdown.parsed = _parser.parse(printable(text))

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = console.render_lines(self._markdown, options.update(height=None), pad=False)
        written = [n for n, line in enumerate(lines) if any(each.text.strip() for each in line)]
        for line in lines[written[0] : written[-1] + 1] if written else ():
            yield from (Segment(visible(each.text), each.style) for each in line)
            yield Segment.line()


def finished_part(text: str) -> int:
    """Return how much of a reply's start is whole blocks, which later text cannot change."""
    end = at = 0
    fence, after_gap = "", False
    for line in text.split("\n")[:-1]:
        if after_gap and not fence and line.strip() and not _CONTINUES.match(line):
            end = at
        if found := _FENCE.match(line):
            closes = fence and found[1].startswith(fence) and not line[found.end() :].strip()
            fence = "" if closes else fence or found[1]
        after_gap = not line.strip()
        at += len(line) + 1
    return end


def call_line(name: str, args: Json, delegate: str = "") -> RenderableType:
    emoji = REGISTERED[name].emoji if name in REGISTERED else ""
    whose = delegate and f"{visible(shorten(delegate, 60))}: "
    line = Text.assemble((whose, ACCENT), (visible(shorten(name, 100)), "bold"))
    for key, value in list(args.items())[:12]:
        shown = shorten(json.dumps(value, ensure_ascii=False), 160)
        line.append(f"  {visible(shorten(key, 60))}=", "dim").append(visible(shown))
    return _hanging(Text(emoji or "●", ACCENT), line)


def result_lines(result: ToolResult, *, diff: bool, named: bool) -> RenderableType:
    """Return both ends of a result, or with `diff`, the start of what it changed."""
    changed = result.diff if diff else None
    # A table measures a tab as less than it draws, and would wrap a line that fits.
    lines = (changed or result.content or "(nothing)").rstrip().expandtabs(4).split("\n")
    most = _DIFF_LINES if changed else _RESULT_LINES
    # A command's verdict, or an error's cause, is at the end.
    end = [] if changed else lines[most:][-_RESULT_END_LINES:]
    start = printable("\n".join(shorten(line, 300) for line in lines[:most]))
    text = diff_text(start) if changed else Text(start, _OUTCOMES[result.outcome])
    if named:
        text = Text.assemble((f"{visible(result.tool_name)}: ", "dim"), text)
    if (hidden := len(lines) - most - len(end)) > 0:
        text.append(f"\n… {hidden:,} more lines", "dim italic")
    for line in end:
        text.append(printable(f"\n{shorten(line, 300)}"), _OUTCOMES[result.outcome])
    if result.images:
        text.append(f"\n{len(result.images)} picture(s) for the model", "dim italic")
    return Padding(_hanging(Text("└", "dim"), text), (0, 0, 0, 2))


def diff_text(diff: str) -> Text:
    def style(line: str) -> str:
        return next((each for start, each in _DIFF_STYLES.items() if line.startswith(start)), "")

    return Text("\n").join(Text(line, style(line)) for line in diff.rstrip("\n").split("\n"))


def question(call: ev.PendingCall) -> RenderableType:
    """Return all that an approver must see. Nothing is cut short."""
    asked = ev.word_question(call)
    preview = asked.preview
    is_diff = bool(re.search(r"^@@ ", preview, re.MULTILINE)) and not preview.startswith("No pre")
    arguments = Table.grid(padding=(0, 2))
    arguments.add_column(style="dim", overflow="fold")
    arguments.add_column(overflow="fold")
    for key, value in asked.arguments:
        arguments.add_row(Text(key), Text(value))
    parts: list[RenderableType] = [arguments] if arguments.row_count else []
    if preview:
        parts += [Text()] * len(parts) + [diff_text(preview) if is_diff else Text(preview)]
    parts = parts or [Text("It takes no arguments.", "dim")]
    if asked.always:
        parts.append(Text(f"\nAlways would allow {asked.always}", "dim"))
    body = Group(*parts)
    return Panel(body, title=Text(asked.heading, "bold"), title_align="left", border_style="yellow")


def _hanging(mark: Text, text: Text) -> Table:
    grid = Table.grid(padding=(0, 1))
    grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    grid.add_row(mark, text)
    return grid


class Transcript:
    """Prints what is finished for good, and redraws only the reply or call under way.

    Args:
        replies: Whether to show the model's words, or only its calls.
    """

    def __init__(self, console: Console, *, replies: bool = True) -> None:
        self._console, self._replies = console, replies
        self._live: Live | None = None
        self._spinner = Spinner("dots", style=ACCENT)
        self._unprinted = self._progress = self._last_shown = self._thinking = self._speaker = ""
        self._draft = self._session_id = ""
        self._streamed = self._ends_with_result = False
        self._calls: dict[str, ToolCall] = {}
        self._previewed: set[str] = set()
        self._held: list[ev.Event] | None = None
        self._asking = asyncio.Lock()

    def show(self, event: ev.Event) -> None:
        if self._held is not None:
            self._held.append(event)
            return
        self._draw(event)
        if isinstance(event, ev.RunFinished):
            self.settle()
        elif self._live is None:
            self._live = Live(self, console=self._console, transient=True, auto_refresh=False)
            self._live.start()
            self._redraw(self._live)

    def show_draft(self, text: str) -> None:
        """Show what is being typed during the turn."""
        self._draft = text

    def recap(self, events: Iterable[ev.Event]) -> None:
        """Print earlier turns."""
        for event in events:
            if isinstance(event, ev.ModelRequest):
                typed = next((each for each in event.prompt.parts if isinstance(each, str)), "")
                self._print(Text.assemble(("› ", ACCENT), (printable(typed), "bold")))
            else:
                self._draw(event)

    def settle(self) -> None:
        """Stop redrawing, and print what there is of an unfinished reply."""
        self._flush(len(self._unprinted))
        self._streamed, self._progress = False, ""
        if self._live is not None:
            self._live.stop()
            self._live = None

    async def ask(self, call: ev.PendingCall) -> Decision:
        """Be the agent's approver. Other calls' events wait until the question is answered."""
        from pantheon.cli.approving import read_decision

        async with self._asking:
            self.settle()
            self._announce(call.id)
            self._console.print(question(call))
            self._previewed.add(call.id)
            held: list[ev.Event] = []
            self._held = held
            try:
                decision = await read_decision(call)
                if decision is None:  # The prompt took the Ctrl-C that was meant for the turn.
                    signal.raise_signal(signal.SIGINT)
                    await asyncio.Future()
                return decision or False
            finally:
                self._held = None
                for event in held:
                    self.show(event)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self._unprinted.strip():
            prose = Prose(self._unprinted)
            lines = console.render_lines(prose, options.update(height=None), pad=False)
            # What scrolls off the screen could not be erased for the next redraw.
            for line in [[], *lines[-max(console.height - 6, 1) :]]:
                yield from (*line, Segment.line())
        progress_lines = printable(self._progress.replace("\r", "\n")).splitlines()
        for progress in progress_lines[-_PROGRESS_LINES:]:
            yield Text(f"    {progress}", "dim", no_wrap=True, overflow="ellipsis")
        if thinking := printable(self._thinking).strip():
            wrapped = Text(thinking, "dim italic").wrap(console, options.max_width)
            yield from list(wrapped)[-_PROGRESS_LINES:]
        self._spinner.text = Text("Ctrl-C stops this turn", "dim")
        yield self._spinner
        if self._draft:
            typed = Text.assemble(("› ", ACCENT), printable(self._draft[-_PROGRESS_CHARS:]))
            yield from list(typed.wrap(console, options.max_width))[-2:]

    def _redraw(self, live: Live) -> None:
        # Live's own thread would race with printing, and erase lines that were meant to stay.
        if live is self._live:
            live.refresh()
            asyncio.get_running_loop().call_later(_SECONDS_PER_FRAME, self._redraw, live)

    def _draw(self, event: ev.Event) -> None:
        if not isinstance(event, ev.ThinkingDelta | ev.ToolProgress):
            self._thinking = ""
        match event:
            case ev.ThinkingDelta():
                self._thinking = (self._thinking + event.text)[-_PROGRESS_CHARS:]
            case ev.Steered():
                self._print(Text.assemble(("› ", ACCENT), (printable(event.content), "bold")))
            case ev.ModelWaiting():
                self._print(Text(printable(str(event)), "dim italic"))
            case ev.RunFinished(status="done") if self._replies and self._ends_with_result:
                self._print(Prose(event.content))  # A final tool gave the answer.
            case ev.DelegateText():
                speaker = "" if self._speaker == event.session_id else f"\n{event.agent}: "
                self._progress = (self._progress + speaker + event.text)[-_PROGRESS_CHARS:]
                self._speaker = event.session_id
            case ev.TextDelta() if self._replies:
                self._streamed = True
                self._unprinted += event.text
                if "\n" in event.text:
                    self._flush(finished_part(self._unprinted))
            case ev.ModelResponse():
                if self._replies and not self._streamed:
                    self._unprinted = event.reply.text
                self._streamed, self._ends_with_result = False, bool(event.reply.calls)
                self._flush(len(self._unprinted))
                self._calls = {call.id: call for call in event.reply.calls}
                self._session_id = event.session_id  # A delegate's replies do not come here.
            case ev.ToolStarted():
                self._calls[event.call.id] = event.call
                if event.call.id not in self._previewed:
                    is_own = self._session_id in ("", event.session_id)
                    self._announce(event.call.id, "" if is_own else event.agent)
                self._calls.pop(event.call.id, None)
            case ev.ToolProgress():
                gap = "" if self._progress.endswith("\n") or not self._progress else "\n"
                self._progress = (self._progress + gap + event.text)[-_PROGRESS_CHARS:]
            case ev.ToolFinished(result=result):
                self._progress = self._speaker = ""
                self._announce(result.call_id)
                seen, apart = result.call_id in self._previewed, self._last_shown != result.call_id
                self._previewed.discard(result.call_id)
                self._last_shown = ""
                self._console.print(result_lines(result, diff=not seen, named=apart))
            case ev.Compacted():
                self._print(Text("Earlier turns were condensed to fit the model.", "dim italic"))

    def _announce(self, call_id: str, delegate: str = "") -> None:
        if (call := self._calls.pop(call_id, None)) is not None:
            self._print(call_line(call.tool_name, call.args, delegate))
            self._last_shown = call_id

    def _flush(self, length: int) -> None:
        done, self._unprinted = self._unprinted[:length], self._unprinted[length:]
        if done.strip():
            self._print(Prose(done))

    def _print(self, block: RenderableType) -> None:
        self._console.print("", block)
