"""Toolsets, results and runs as HTML for notebooks. All text is escaped, and no script is used."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import TypeAlias

from pantheon.core.events import (
    Event,
    ModelRequest,
    ModelResponse,
    Notice,
    PendingCall,
    Run,
    ToolFinished,
    ToolStarted,
)
from pantheon.core.messages import Image, Json, ToolCall, ToolResult
from pantheon.core.text import shorten, well_formed

Running: TypeAlias = Mapping[str, str] | None
"""The output of each running call, by id, or None once the run has ended."""

_ESCAPES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[@-Z\\-_])")
_MAX_TEXT = 20_000
_MAX_NESTED = 50

# Styles are inline and translucent, so they survive sanitising and suit light and dark themes.
_RULE = "1px solid rgba(128,128,128,.35)"
_PRE = (
    "margin:6px 0;padding:6px 10px;border-radius:4px;background:rgba(128,128,128,.1);color:inherit;"
    "white-space:pre-wrap;overflow-wrap:anywhere;max-height:24em;overflow:auto;font-size:.9em"
)
_CELL = f"text-align:left;vertical-align:top;padding:4px 12px 4px 4px;border-bottom:{_RULE}"
_COLOURS = {"success": "#2da44e", "failed": "#e5534b", "running": "#4184e4"}
_AMBER = "#c18401"
_DIFF_COLOURS = {"+": "rgba(45,164,78,.2)", "-": "rgba(229,83,75,.2)"}


def plain_text(text: str, *, redraw: bool = True) -> str:
    """Return terminal output without colour codes and, if `redraw`, with progress bars settled."""
    text = well_formed(_ESCAPES.sub("", text))
    if redraw and "\r" in text:
        text = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in text.split("\n"))
    return text


def tools_html(title: str, tools: Iterable[tuple[str, Json, str, str]]) -> str:
    """Return a table of tools, each given as its name, JSON Schema, effect and description."""
    rows = []
    for name, schema, effect, description in tools:
        required = schema.get("required", ())
        names = [key if key in required else f"[{key}]" for key in schema.get("properties", ())]
        signature = f"<code><b>{_text(name)}</b>({_text(', '.join(names))})</code>"
        rows.append(_row("td", signature, _text(effect), _text(description.partition("\n\n")[0])))
    return _box(
        f"<b>{_text(title)}</b> {_faint(_count(len(rows), 'tool'))}"
        '<table style="border-collapse:collapse;margin:6px 0;color:inherit;font-size:inherit">'
        f"{_row('th', 'Tool', 'Effect', 'Description')}{''.join(rows)}</table>"
    )


def result_html(result: ToolResult) -> str:
    """Return one result, with its diff and pictures."""
    return _box(
        f"<code>{_text(result.tool_name)}</code> {_badge(result.outcome)}"
        f"{_outcome(result)}{_pictures(result.images)}"
    )


def run_html(run: Run) -> str:
    """Return a run's answer, with its pictures, what waits for approval, and its folded trace."""
    facts = [_count(len(run.results), "tool call"), _count(run.usage.requests, "model request")]
    if run.usage.total_tokens:
        facts.append(_count(run.usage.total_tokens, "token"))
    state = "" if run.status == "done" else f" {_badge(run.status)}"
    trace = _fold(
        f"Trace {_faint(', '.join(facts))}{state}", _steps(run.events, {} if run.pending else None)
    )
    pictures = _pictures([*(image for each in run.results for image in each.images), *run.images])
    pending = "".join(map(pending_html, run.pending))
    return _box(f"{trace}{pictures}{_markdown(run.content)}{pending}")


def progress_html(events: Sequence[Event], output: Running, text: str, status: str) -> str:
    """Return a run so far: its events, its running calls, an unfinished reply and a status line."""
    shown = [event for event in events if not isinstance(event, ModelRequest)]
    return _box(_steps(shown, output) + _markdown(text) + f"<div>{_faint(status)}</div>")


def pending_html(call: PendingCall) -> str:
    """Return all that a person needs to approve a call. Nothing is cut."""
    preview = _diff(call.preview) if call.preview else ""
    return (
        f'<div style="margin:6px 0;padding-left:10px;border-left:3px solid {_AMBER}">'
        f"<code>{_text(call.tool_name)}</code> {_badge('needs approval')}"
        f"{_arguments(call.args)}{preview}</div>"
    )


def _steps(events: Sequence[Event], output: Running, parent: str | None = None) -> str:
    results = {e.result.call_id: e for e in events if isinstance(e, ToolFinished)}
    parents = {e.parent for e in events if isinstance(e, ToolStarted | ToolFinished)}
    calls: dict[str, ToolCall] = {}
    steps: list[str | ToolCall] = []
    for event in events:
        named: list[ToolCall] = []
        if isinstance(event, ToolStarted | ToolFinished):
            if event.parent == parent and isinstance(event, ToolStarted):
                named = [event.call]
            elif event.parent == parent and isinstance(event, ToolFinished):
                named = [ToolCall(event.result.call_id, event.result.tool_name, {})]
        elif parent is None:
            steps.append(_remark(event))
            named = event.reply.calls if isinstance(event, ModelResponse) else []
        steps += [calls.setdefault(call.id, call) for call in named if call.id not in calls]
    if parent is not None and len(steps) > _MAX_NESTED:
        steps[_MAX_NESTED:] = [_faint(f"and {_count(len(steps) - _MAX_NESTED, 'more call')}")]

    def show(call: ToolCall) -> str:
        nested = _steps(events, output, call.id) if call.id in parents else ""
        return _call(call, results.get(call.id), output, nested)

    return "".join(step if isinstance(step, str) else show(step) for step in steps)


def _remark(event: Event) -> str:
    if isinstance(event, ModelRequest):
        who, words = "User", event.prompt.text
    elif isinstance(event, ModelResponse) and event.reply.calls:
        who, words = event.agent, event.reply.text
    elif isinstance(event, Notice):
        who, words = "Notice", event.content
    else:
        return ""
    said = _text(shorten(words, _MAX_TEXT))
    return f'<div style="white-space:pre-wrap">{_faint(who)} {said}</div>' if words else ""


def _call(call: ToolCall, end: ToolFinished | None, output: Running, nested: str) -> str:
    brief = shorten(", ".join(f"{key}={value!r}" for key, value in call.args.items()), 56)
    title = f"<code><b>{_text(call.tool_name)}</b>({_text(brief)})</code> "
    body = _arguments(call.args) + nested
    if end is not None:
        title += f"{_badge(end.result.outcome)} {_faint(f'{end.seconds:.2f} s')}"
        return _fold(title, body + _outcome(end.result))
    if output is None or call.id not in output:
        return _fold(title + _badge("interrupted" if output is None else "waiting"), body)
    return _fold(title + _badge("running"), body) + _pre(output[call.id])


def _arguments(args: Json) -> str:
    def show(value: object) -> str:
        text = (
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
        )
        if len(text) > 80 or "\n" in text:
            return f'<pre style="{_PRE}">{_text(text)}</pre>'
        return f'<code style="white-space:pre-wrap">{_text(text)}</code>'

    return "".join(f"<div>{_faint(key)} {show(value)}</div>" for key, value in args.items())


def _outcome(result: ToolResult) -> str:
    if not result.diff:
        return _pre(result.content)
    return _pre(result.content.replace(result.diff.strip(), "")) + _diff(result.diff[:_MAX_TEXT])


def _diff(diff: str) -> str:
    lines = (
        f'<span style="background:{_DIFF_COLOURS.get(line[:1], "none")}">{_text(line)}</span>'
        for line in diff.splitlines(keepends=True)
    )
    return f'<pre style="{_PRE}">{"".join(lines)}</pre>'


def _markdown(text: str) -> str:
    if not text:
        return ""
    from markdown_it import MarkdownIt

    # A picture's address would be fetched unasked, and could carry private data away.
    renderer = MarkdownIt("js-default", {"html": False}).disable("image")
    return f'<div style="margin-top:8px">{renderer.render(well_formed(text))}</div>'


def _pictures(images: Sequence[Image]) -> str:
    return "".join(
        f'<img alt="A tool\'s picture" style="display:block;max-width:100%;margin:6px 0" '
        f'src="data:{_text(image.media_type)};base64,{base64.b64encode(image.data).decode()}">'
        for image in images
    )


def _box(html: str) -> str:
    # The classes stop Jupyter from reading the text between two dollar signs as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="line-height:1.6">{html}</div>'


def _fold(title: str, body: str) -> str:
    return (
        f'<details><summary style="cursor:pointer;display:list-item">{title}</summary>'
        f'<div style="margin-left:4px;padding-left:12px;border-left:{_RULE}">{body}</div></details>'
    )


def _row(tag: str, *cells: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="{_CELL}">{cell}</{tag}>' for cell in cells) + "</tr>"


def _pre(text: str) -> str:
    text = shorten(plain_text(text), _MAX_TEXT).strip("\n")
    return f'<pre style="{_PRE}">{_text(text)}</pre>' if text else ""


def _badge(state: str) -> str:
    colour = _COLOURS.get(state, _AMBER)
    return f'<span style="color:{colour};font-weight:600;font-size:.9em">{_text(state)}</span>'


def _faint(text: str) -> str:
    return f'<span style="opacity:.7;font-size:.9em">{_text(text)}</span>'


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _text(text: str) -> str:
    return escape(well_formed(text))
