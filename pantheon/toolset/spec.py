"""The one record that every way of declaring a tool compiles to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import field
from typing import Any, Literal, TypeAlias, get_args

from pantheon._runtime.loops import await_if_needed
from pantheon.core.errors import UsageError
from pantheon.core.events import PendingCall
from pantheon.core.messages import Json, ToolResult
from pantheon.core.records import record
from pantheon.toolset.context import MAX_CHARS, Context
from pantheon.toolset.handle_types import Takes

Effect: TypeAlias = Literal["read", "write", "execute", "network", "desktop"]
EFFECTS: tuple[Effect, ...] = get_args(Effect)

BeforeHook: TypeAlias = Callable[[Context[Any], PendingCall], object]
AfterHook: TypeAlias = Callable[[Context[Any], PendingCall, ToolResult], object]
ToolFilter: TypeAlias = Callable[[Context[Any], "ToolSpec"], object]


@record()
class Action:
    """Code to run on validated arguments. Unless `is_async`, it runs off the event loop.

    `imports_pyplot` says that it imports pyplot by itself, and may then call `plt.show()`.
    `function` is the tool as it was written, if it is Python's.
    """

    call: Callable[[Json, Context[Any]], Any]
    is_async: bool
    imports_pyplot: bool = False
    function: Callable[..., Any] | None = field(default=None, repr=False, compare=False)


@record(eq=False)
class ToolSpec:
    """A tool.

    Attributes:
        name: What the model calls it.
        description: What the model reads about it.
        parameters: The JSON Schema of its arguments. Shared, so never modify it.
        validate: Turns JSON arguments into final ones, or raises ToolError.
        action: The tool itself.
        origin: Where it was declared, for error messages.
        available: Given `owner`, returns false or raises while the tool cannot be used.
        preview: Says what a call would change, and changes nothing.
        toolset: The name of the toolset that offers it.
        owner: The `ToolSet` whose state it uses. Calls to one owner keep their order.
        bound_to: The harness or toolset whose method a plain function is.
        former_names: What it was called before each rename, so that a policy still matches.
        aliases: Other names that a policy may use: its class's, its bundles', its toolset's.
        identity: Equal for the same tool reached by two routes.
        filters: All must pass, at each request, for it to be offered.
        deferred: Whether the model must search for it before it is offered.
        conceal: Hides secrets in its owner's instructions.
        takes: The kinds of object that its parameters take by handle.
        final: Whether the result of a model's call to it ends the run.
        unlisted: Optional arguments that work, but that a model is not shown.
        rare: Optional arguments that a small in-process model is not shown.
        external: Whether its result is an `Answer`, and not what `action` gives.
    """

    name: str
    description: str
    parameters: Json = field(repr=False)
    validate: Callable[[Json], Json] = field(repr=False)
    action: Action = field(repr=False)
    origin: str
    effect: Effect = "execute"
    timeout: float | None = None
    concurrent: bool | None = None
    max_chars: int = MAX_CHARS
    available: Callable[[Any], Any] | None = None
    preview: Action | None = None
    toolset: str = ""
    owner: Any = None
    bound_to: Any = field(default=None, repr=False, kw_only=True)
    former_names: tuple[str, ...] = ()
    aliases: frozenset[str] = frozenset()
    identity: Hashable = field(default_factory=object)
    filters: tuple[ToolFilter, ...] = ()
    before: tuple[BeforeHook, ...] = ()
    after: tuple[AfterHook, ...] = ()
    deferred: bool = False
    conceal: Callable[[str], str] = str
    takes: tuple[Takes, ...] = ()
    final: bool = False
    external: bool = False
    unlisted: frozenset[str] = frozenset()
    rare: frozenset[str] = frozenset()

    @property
    def shown_parameters(self) -> Json:
        """`parameters`, as a model gets them."""
        if not self.unlisted:
            return self.parameters
        known = self.parameters.get("properties", {}).items()
        return self.parameters | {"properties": {k: v for k, v in known if k not in self.unlisted}}

    @property
    def names(self) -> frozenset[str]:
        """Everything that a policy may call this tool."""
        return self.aliases | {self.name, self.toolset, self.effect, *self.former_names}

    @property
    def holder(self) -> Any:
        """The object whose attributes are the tool's state, or None."""
        return self.bound_to if self.owner is None else self.owner

    @property
    def place(self) -> Any:
        """The `Workplace` (a host and a folder) of a built-in toolset or its subclass, or None."""
        return None if self.owner is None else self.owner._pantheon_place

    @property
    def overlaps(self) -> bool:
        """Whether it may run beside its like in the same toolset."""
        return self.effect in ("read", "network") if self.concurrent is None else self.concurrent

    async def why_unavailable(self) -> str | None:
        """Run the availability check, and return the reason if it fails. Never raises."""
        try:
            if self.available is None or await await_if_needed(self.available(self.owner)):
                return None
        except Exception as error:
            return str(error) or type(error).__name__
        return "Its availability check says no."


def refuse_clashes(specs: Iterable[ToolSpec]) -> dict[str, ToolSpec]:
    """Return the tools by name. The same one twice counts once; two of one name are an error."""
    by_name: dict[str, ToolSpec] = {}
    for spec in specs:
        first = by_name.setdefault(spec.name, spec)
        if first is not spec and first.identity != spec.identity:
            a, b = (
                f"{s.origin} in {s.toolset!r}" if s.toolset else s.origin for s in (first, spec)
            )
            raise UsageError(
                f"Two tools are named {spec.name!r}: {a}, and {b}. Give one another name, with "
                f'`.prefixed("x")` or `.renamed({{{spec.name!r}: "x"}})` on its toolset or '
                f"`name=` where it is declared, or drop it with `.without({spec.name!r})`."
            )
    return by_name
