"""A return value that says separately what the model and the programmer get."""

from collections.abc import Sequence
from typing import Any

from pantheon.core.messages import Image
from pantheon.core.records import record


@record()
class ToolOutput:
    """Return this from a tool when plain text or a plain object is not enough.

    Attributes:
        content: The text that the model sees.
        value: What the programmer finds in `ToolResult.value`. By default, `content`.
        images: Pictures that the model sees.
        diff: A unified diff of what changed, for user interfaces.
    """

    content: str
    value: Any = None
    images: Sequence[Image] = ()
    diff: str | None = None

    def __str__(self) -> str:
        return self.content
