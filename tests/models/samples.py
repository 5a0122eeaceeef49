"""Requests that several test modules send."""

from base64 import b64decode

from pantheon.models import Image, Prompt, Request, ToolDefinition, ToolList, ToolResult

QUESTION = Prompt(("How old is Maya?",))
HELLO = Request("", [QUESTION])
PIXEL_BASE64 = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADU"
    "lEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)
PIXEL = Image(b64decode(PIXEL_BASE64))
AGE_SCHEMA = {"type": "object", "properties": {"user": {"type": "string"}}, "required": ["user"]}
AGE_TOOLS = ToolList((ToolDefinition("get_age", "Look up a user's age.", AGE_SCHEMA),))


def answered(reply, content="ok", **fields):
    """Return the reply, followed by a result for each of its calls."""
    results = [ToolResult(c.id, c.tool_name, "success", content, **fields) for c in reply.calls]
    return [reply, *results]
