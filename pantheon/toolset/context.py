"""What a tool may know about the call that it is serving."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol

from typing_extensions import TypeVar

from pantheon.core.errors import ToolError

if TYPE_CHECKING:
    from pantheon.core.messages import Image, Json, ToolResult

Deps = TypeVar("Deps", default=Any)
Spec = TypeVar("Spec", default=Any)  # `ToolSpec`, whose module imports this one.

MAX_CHARS = 20_000


class ConversationAccess(Protocol):
    """The type of `ctx.conversation`: the part of `Conversation` that is of use during a run."""

    id: str
    user: str | None

    @property
    def parent(self) -> ConversationAccess | None: ...
    async def save(self, key: str, value: Any) -> None: ...
    async def recall(self, key: str) -> Any: ...
    async def state(self) -> dict[str, dict[str, Any]]: ...
    async def notify(self, text: str) -> None: ...
    async def steer(self, text: str) -> None: ...
    async def call_tool(self, name: str, args: Mapping[str, Any] | None = None) -> ToolResult: ...
    async def definitions(self) -> list[Json]: ...
    async def fork(self, *, at: int | None = None) -> Any: ...
    async def export(self, *, full: bool = False) -> str: ...
    async def stop(self) -> bool: ...


class AgentAccess(Protocol[Spec]):
    """What a built-in toolset may ask of the agent that runs it. Safe on any event loop."""

    @property
    def conversation(self) -> ConversationAccess: ...

    @property
    def artifacts(self) -> Mapping[str, str]:
        """The whole text of each result that was cut, by name."""

    @property
    def handles(self) -> Any:
        """The conversation's `Handles`."""

    @property
    def original(self) -> object:
        """The `Agent` itself, or None if it has been collected."""

    def agent(self, *, in_force: bool = False) -> Any:
        """Return a stand-in to give to `Conversation` or `describe`. It may outlive the run.

        With `in_force`, it also has this run's own guards and the tightest of its callers' limits.
        """

    async def ask(self, prompt: Sequence[str | Image], model: Any = None) -> str:
        """Put one question, with no tools or history, to the run's model or a named one."""

    async def tools(self) -> Sequence[Spec]:
        """Return the tools that this conversation may call, deferred ones included."""

    async def load_tools(self, choose: Callable[[tuple[Spec, ...]], list[Spec]]) -> list[Spec]:
        """Offer from now on the deferred tools that `choose` picks, best first. Return them."""

    async def call_tool(
        self,
        name: str,
        args: Json,
        *,
        asking: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> ToolResult:
        """Make a call through the whole pipeline, recorded as part of the current one.

        `asking` is entered while a person is being asked to approve it.
        """

    def was_approved(self, tools: Iterable[str]) -> bool:
        """Say whether a person approved the current call, or one of `tools` for good."""

    async def ask_approval(self, spec: Spec, args: Json) -> Json | None:
        """Ask now about a call that will be made later. Return the approved arguments, if any."""

    async def ask_approver(self, name: str, args: Json, text: str) -> Json | None:
        """Put a question to the run's approver, whatever the policy. Return the agreed `args`."""

    def recall(self, key: str) -> Any:
        """Return what `save` last kept under `key` in this conversation, or None."""

    async def save(self, key: str, value: Any, *, reminder: str | None = None) -> None:
        """Keep JSON data in the conversation's log. Compaction keeps `reminder` in view."""


@dataclass(slots=True)
class Context(Generic[Deps]):
    """Filled in for any tool parameter of this type, and hidden from the model.

    Tests can build one directly: `Context(deps=database, user="maya")`.

    Attributes:
        deps: What the program passed as `deps=`. It is never stored or traced.
        user: Whom the conversation belongs to.
        session_id: The conversation's id.
        call_id: The id of the call being served, or "" outside a call.
        toolset: The toolset that the tool belongs to, if any.
        max_chars: How much of this call's result the model will see whole.
        agent: The name of the agent. In a middleware, that may be a delegate.
    """

    deps: Deps = field(default=None, repr=False)  # type: ignore[assignment]
    user: str | None = None
    session_id: str = ""
    call_id: str = ""
    toolset: Any = None
    max_chars: int = MAX_CHARS
    agent: str = field(default="", kw_only=True)
    _agent: AgentAccess | None = field(default=None, repr=False)
    _on_progress: Callable[[str], None] | None = field(default=None, repr=False)

    @property
    def conversation(self) -> ConversationAccess:
        """The `Conversation` that is being served."""
        return agent_of(self).conversation

    def progress(self, text: str) -> None:
        """Show `text` to whoever is watching the run. Safe from any thread."""
        if self._on_progress is not None:
            self._on_progress(text)


def agent_of(ctx: Context[Any]) -> AgentAccess:
    """Return the agent behind a context, or raise ToolError for one that was built by hand."""
    if ctx._agent is None:
        raise ToolError("This tool needs an agent. Attach its toolset and use `agent.call_tool`.")
    return ctx._agent
