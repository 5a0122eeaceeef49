"""A simpler request for a model of a few billion parameters or fewer."""

import json
import re
from dataclasses import replace

from pantheon.core.messages import (
    Json,
    Message,
    Request,
    ToolDefinition,
    ToolList,
    ToolResult,
)
from pantheon.models.local.turn import last_turn

_HEADING = re.compile(r"Content of .*, lines \d+-\d+ of \d+:\n")
_LINE_NUMBER = re.compile(r"^\d+\t", re.MULTILINE)


def simplified(request: Request) -> Request:
    """Leave out the arguments that a small model would invent, and the numbers of lines."""
    if (tools := request.tools.encoded.get("local, simplified")) is None:
        pared = (_without(tool, tool.rare) for tool in request.tools.definitions)
        tools = request.tools.encoded["local, simplified"] = ToolList(tuple(pared))
    messages = [_unnumbered(each) for each in request.messages]
    return replace(request, tools=tools, messages=messages)


def _unnumbered(message: Message) -> Message:
    """Give a file's bare lines: a small model copies the heading and the numbers into its edits."""
    if not isinstance(message, ToolResult) or not (heading := _HEADING.match(message.content)):
        return message
    return replace(message, content=_LINE_NUMBER.sub("", message.content[heading.end() :]))


def without_failed_calls(request: Request, messages: list[Json]) -> list[Json]:
    """Keep the errors in a template's messages, but not the calls, which it would make again."""
    results = (each for each in request.messages if isinstance(each, ToolResult))
    kept: list[Json] = []
    for message in messages:
        is_failure = message["role"] == "tool" and next(results).outcome == "failed"
        if is_failure and len(kept[-1].get("tool_calls", ())) == 1:
            error = {"error": json.loads(message["content"])["error"]}
            kept[-1] = message | {"content": json.dumps(error, ensure_ascii=False)}
        else:
            kept.append(message)
    return kept


def callable_tools(request: Request) -> ToolList:
    """Return the tools with those rare arguments that the prompt or the last result names."""
    turn = last_turn(request)
    last = [result.content for _, result in turn.steps[-1:]]
    said = " ".join([request.instructions, turn.prompt, *last])
    words = set(re.findall(r"\w+", said))
    return ToolList(tuple(_without(tool, tool.rare - words) for tool in request.tools.definitions))


def _without(tool: ToolDefinition, names: frozenset[str]) -> ToolDefinition:
    if not names:
        return tool
    kept = {key: each for key, each in tool.parameters["properties"].items() if key not in names}
    return replace(tool, parameters=tool.parameters | {"properties": kept})
