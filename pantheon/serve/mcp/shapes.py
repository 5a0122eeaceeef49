"""Tools and results in the protocol's shapes."""

import base64
import contextlib

from mcp import types
from pydantic_core import from_json

from pantheon.core.messages import Json, ToolResult
from pantheon.toolset.spec import Effect, ToolSpec

# Read-only, destructive, open world.
_HINTS: dict[Effect, tuple[bool, bool, bool]] = {
    "read": (True, False, False),
    "network": (False, False, True),
    "write": (False, True, False),
    "execute": (False, True, True),
    "desktop": (False, True, True),
}


def listed(spec: ToolSpec) -> types.Tool:
    read_only, destructive, open_world = _HINTS[spec.effect]
    hints = types.ToolAnnotations(
        read_only_hint=read_only, destructive_hint=destructive, open_world_hint=open_world
    )
    schema = spec.parameters | {"type": "object"}
    return types.Tool(
        name=spec.name, description=spec.description, input_schema=schema, annotations=hints
    )


def returned(result: ToolResult) -> types.CallToolResult:
    content: list[types.ContentBlock] = [types.TextContent(text=result.content)]
    for image in result.images:
        data = base64.b64encode(image.data).decode()
        content.append(types.ImageContent(data=data, mime_type=image.media_type))
    if result.outcome != "success":
        return types.CallToolResult(content=content, is_error=True)
    return types.CallToolResult(content=content, structured_content=_structured(result))


def _structured(result: ToolResult) -> Json | None:
    """Read the data back from the text. The value itself has passed no bound or redaction."""
    if not isinstance(result.value, str | bytes | None):
        with contextlib.suppress(ValueError):
            data = from_json(result.content, allow_inf_nan=False)
            return data if isinstance(data, dict) else {"result": data}
    return None
