"""What can be attached to an agent as a toolset: an instance, a class or a factory."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from pantheon._runtime.loops import await_if_needed
from pantheon.core.errors import UsageError
from pantheon.core.records import record
from pantheon.toolset.annotations import signature_of
from pantheon.toolset.base import Source, ToolSet, declared_specs
from pantheon.toolset.context import Context
from pantheon.toolset.decorators import mark_of
from pantheon.toolset.functions import takes_argument
from pantheon.toolset.saved import saved_fields
from pantheon.toolset.spec import ToolSpec


@record(eq=False)
class Attachment:
    """A toolset under its name. Unless it is `shared`, each conversation makes its own.

    One that was attached at run time `replaces` an earlier toolset of the name that it makes.
    """

    name: str
    source: Source
    replaces: bool = False

    @classmethod
    def of(cls, source: Any) -> "Attachment":
        if isinstance(source, ToolSet):
            for owner in source._pantheon_owners():
                saved_fields(type(owner))
            return cls(source.name, source)
        if isinstance(source, type) and issubclass(source, ToolSet):
            saved_fields(source)
            if takes_argument(source):
                raise UsageError(
                    f"{source.__name__} needs arguments, so it cannot be attached as a class. "
                    f"Attach an instance, or a factory: lambda ctx: {source.__name__}(...)."
                )
            name = getattr(source, "name", None)
            return cls(name if isinstance(name, str) else source.__name__, source)
        if not _is_factory(source):
            raise UsageError(f"{source!r} is not a toolset. {_advice(source)}")
        name = getattr(source, "__name__", "<lambda>")
        if name == "<lambda>" or getattr(source, "__closure__", None):
            name = f"{name}-{id(source):x}"  # Many such factories share a `__name__`.
        return cls(name, source)

    @property
    def shared(self) -> ToolSet | None:
        return self.source if isinstance(self.source, ToolSet) else None

    def known_specs(self) -> Sequence[ToolSpec]:
        """Return the tools as far as they can be known with no conversation."""
        if isinstance(self.source, ToolSet):
            return self.source._pantheon_specs()
        if isinstance(self.source, type):
            specs = declared_specs(self.source, self.name)
            return [replace(spec, toolset=self.name, identity=object()) for spec in specs]
        return ()

    async def make(self, ctx: Context[Any]) -> ToolSet:
        """Return a new instance for one conversation."""
        assert callable(self.source)
        wants_context = not isinstance(self.source, type) and _accepts_one(self.source)
        made = await await_if_needed(self.source(ctx) if wants_context else self.source())  # type: ignore[arg-type]
        if not isinstance(made, ToolSet):
            raise UsageError(
                f"The factory {self.name!r} returned {made!r}, not a ToolSet. If it is meant as "
                "a tool, add it with `agent.tool(function)`."
            )
        return made


def _is_factory(source: object) -> bool:
    if isinstance(source, type) or not callable(source) or mark_of(source):
        return False
    return _accepts_one(source) or not takes_argument(source)


def _accepts_one(factory: Callable[..., Any]) -> bool:
    if hasattr(factory, "__origin__"):  # A generic class, such as `Register[Plant]`.
        return False
    try:
        first = next(iter(signature_of(factory).bind(None).signature.parameters.values()))
    except (TypeError, ValueError):
        return False
    return first.default is first.empty or "Context" in str(first.annotation)


def _advice(source: object) -> str:
    if isinstance(source, str):
        return f"To attach one by name, use `bundle({source!r})` from pantheon.registry."
    if inspect.isroutine(source):
        return "Add a function with `agent.tool(function)`."
    if hasattr(source, "as_tool"):
        return "To delegate to an agent, attach `agent.as_tool()`."
    return "Give a ToolSet, a subclass of it, or a function from the Context to a ToolSet."
