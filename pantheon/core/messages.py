"""What a model reads and writes, in one form for every provider."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import field
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict

from pantheon.core.images import Image as Image
from pantheon.core.images import image_type as image_type
from pantheon.core.records import record

Json: TypeAlias = dict[str, Any]
Outcome: TypeAlias = Literal["success", "failed", "denied", "interrupted"]
Finish: TypeAlias = Literal["stop", "length", "refusal"]

ANSWER_KEY = "answer"
"""Holds an answer that is no object, for an API whose schemas must describe one."""


_Charge: TypeAlias = float | Callable[[], float | None] | None


class _LateCost:
    """Works out a `cost` that was left unset from `_charges`, when it is first read."""

    __slots__ = ("_charges",)
    _charges: tuple[_Charge, ...]

    if not TYPE_CHECKING:  # Or a type checker would allow every attribute.

        def __getattr__(self, name):
            if name == "_charges":
                return ()
            if name != "cost":
                raise AttributeError(f"'Usage' object has no attribute {name!r}")
            costs = [each() if callable(each) else each for each in self._charges]
            cost = None if None in costs else round(sum(costs), 12)
            object.__setattr__(self, "cost", cost)
            object.__setattr__(self, "_charges", (cost,))
            return cost


@record()
class Usage(_LateCost):
    """What model requests used.

    `input_tokens` includes the cached ones, and `output_tokens` the reasoning. `cost` is in US
    dollars. It is None if that of any request is unknown, and plays no part in equality.
    """

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = field(default=None, compare=False, repr=False)

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        total = Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
        )
        charges = self._all_charges() + other._all_charges()
        if charges and None not in charges:
            total._charge(charges)
        return total

    def _is_priced(self) -> bool:
        return bool(self._charges) or self.cost is not None

    def _priced_by(self, *charges: _Charge) -> Usage:
        """Return a copy whose cost is the sum of these amounts, and of these functions' results."""
        counts = self.input_tokens, self.output_tokens
        copy = Usage(self.requests, *counts, self.cache_read_tokens, self.cache_write_tokens)
        copy._charge(charges)
        return copy

    def _charge(self, charges: tuple[_Charge, ...]) -> None:
        """Set the cost of a Usage that nobody else has seen yet."""
        if any(map(callable, charges)):
            object.__setattr__(self, "_charges", charges)
            object.__delattr__(self, "cost")
        else:
            object.__setattr__(self, "cost", round(sum(charges), 12))  # type: ignore[arg-type]

    def _all_charges(self) -> tuple[_Charge, ...]:
        if charges := self._charges:
            return charges
        return (self.cost,) if self.requests or self.total_tokens or self.cost is not None else ()


@record()
class Text:
    """Words that the model addressed to the user."""

    content: str
    native: Json | None = None


@record()
class Thinking:
    """Reasoning. `content` is its readable part, which may be empty."""

    content: str
    native: Json | None = None


@record()
class ToolCall:
    """A model's request to run a tool.

    `args` is always valid JSON data. When what the model wrote was unusable it is empty, and
    `problem` says why: such a call never runs.
    """

    id: str
    tool_name: str
    args: Json
    problem: str | None = None
    native: Json | None = None


Part: TypeAlias = Text | Thinking | ToolCall


@record()
class ServerCall:
    """A use of a tool that the provider runs, such as web search. `result` may be cut or empty."""

    tool_name: str
    args: Json
    result: str = ""


@record()
class Citation:
    """A source that a reply names. `text` is the passage quoted from it, or the one it backs."""

    url: str = ""
    title: str = ""
    text: str = ""


@record()
class Encodable:
    """Something sent in many requests. An adapter keeps its wire form in `encoded`."""

    encoded: dict[Hashable, Any] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )


@record()
class Prompt(Encodable):
    """A user's turn: text and pictures. The text of a PDF or a recording is an `Attachment`."""

    parts: tuple[str | Image, ...]

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.parts if isinstance(part, str))


@record()
class Reply(Encodable):
    """A model's turn.

    `native`, here and on each part, is JSON data that only the adapter named by `origin`
    understands, such as signed reasoning. It is stored whole and shown to no other provider.
    """

    parts: tuple[Part, ...]
    usage: Usage = Usage(requests=1)
    finish: Finish = "stop"
    model: str = ""
    origin: str = ""
    native: Json | None = None
    images: tuple[Image, ...] = ()
    server_calls: tuple[ServerCall, ...] = ()
    citations: tuple[Citation, ...] = ()

    @property
    def text(self) -> str:
        return "".join([part.content for part in self.parts if isinstance(part, Text)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


@record()
class ToolResult(Encodable):
    """How a call ended.

    Attributes:
        call_id: The id of the call that this answers.
        tool_name: The name that was called.
        outcome: `success`, `failed`, `denied` or `interrupted`.
        content: The text that the model sees.
        value: The Python object that the tool returned. It is never stored.
        images: Pictures that the model sees.
        diff: A unified diff of what the call changed, for user interfaces.
    """

    call_id: str
    tool_name: str
    outcome: Outcome
    content: str
    value: Any = field(default=None, repr=False, compare=False)
    images: tuple[Image, ...] = ()
    diff: str | None = None

    def _repr_html_(self) -> str:
        from pantheon.core.display import result_html

        return result_html(self.tool_name, self.outcome, self, self.images)


Message: TypeAlias = Prompt | Reply | ToolResult


@record()
class ToolDefinition:
    """A tool as a model sees it. `parameters` is a JSON Schema, not yet fitted to any provider.

    Attributes:
        read_only: Whether a call is known to change nothing.
        rare: Optional arguments that a small model does better without.
    """

    name: str
    description: str
    parameters: Json
    read_only: bool = field(default=False, compare=False, repr=False)
    rare: frozenset[str] = field(default=frozenset(), compare=False, repr=False)


@record()
class ToolList(Encodable):
    """The offered tools. The same object is sent for as long as they stay the same."""

    definitions: tuple[ToolDefinition, ...] = ()


class Sampling(TypedDict, total=False):
    """How a reply is drawn. An API that lacks an option leaves it out."""

    temperature: float
    top_p: float
    top_k: int
    seed: int
    stop: Sequence[str]
    presence_penalty: float
    frequency_penalty: float
    max_tokens: int
    parallel_tool_calls: bool


@record()
class Request:
    """One question to a model.

    In `messages`, call ids are unique and not empty, and a reply's calls are followed at once by
    one result each, in call order. Two prompts may be adjacent, and a reply may be empty.

    A middleware sets `model` to choose who answers: a name, a `Model` or a list of them.

    Attributes:
        output_schema: The JSON Schema of the final answer, not yet fitted to any provider. The
            instructions ask for it too, so a model may ignore this.
        tool_choice: `none`, `required`, or the name of the tool to call. None leaves it open.
        sampling: Options that win over the model's own for this request.
    """

    instructions: str
    messages: Sequence[Message]
    tools: ToolList = ToolList()
    session_id: str = ""
    model: Any = field(default=None, compare=False)
    output_schema: Json | None = None
    tool_choice: str | None = None
    sampling: Sampling | None = None
