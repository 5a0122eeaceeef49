"""The seam between an agent and a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from pantheon.core.messages import Encodable, Json, Message, Reply


@dataclass(frozen=True, slots=True)
class ToolDefinition:
    """A tool as a model sees it. `parameters` is a JSON Schema, not yet fitted to any provider."""

    name: str
    description: str
    parameters: Json


@dataclass(frozen=True, slots=True)
class ToolList(Encodable):
    """The offered tools. The same object is sent for as long as they stay the same."""

    definitions: tuple[ToolDefinition, ...] = ()


@dataclass(frozen=True, slots=True)
class Request:
    """One question to a model.

    In `messages`, call ids are unique and not empty, and a reply's calls are followed at once by
    one result each, in call order. Two prompts may be adjacent, and a reply may be empty.
    """

    instructions: str
    messages: Sequence[Message]
    tools: ToolList = ToolList()
    session_id: str = ""


class Model(Protocol):
    """Something that answers requests. One instance serves many runs, on any event loop."""

    @property
    def name(self) -> str:
        """The model as `provider/name`."""
        ...

    @property
    def context_window(self) -> int | None:
        """The most tokens that a request may hold, if known."""
        ...

    @property
    def max_tools(self) -> int | None:
        """The most tools that a request may offer, if there is a limit."""
        ...

    async def respond(
        self, request: Request, on_text: Callable[[str], None] | None = None
    ) -> Reply:
        """Return one whole reply, passing its text to `on_text` as it is written.

        Raises:
            ContextOverflowError: The request is too long.
            ModelError: There is no whole reply. Retries have been used up.
        """
        ...

    async def close(self) -> None:
        """Release connections. A later request opens new ones."""
        ...
