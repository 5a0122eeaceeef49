"""The tools that a conversation may call at one moment."""

from collections.abc import Mapping

from pantheon.core.errors import ToolError, did_you_mean
from pantheon.core.records import record
from pantheon.core.text import shorten
from pantheon.toolset.spec import ToolSpec

_NAMES_LISTED = 40


@record(eq=False, repr=False)
class Offer:
    """Tools by name.

    Attributes:
        shown: Those that the model is offered.
        deferred: Those that it must search for first. Programs may call them at once.
        unavailable: The others, each with the reason why it cannot be used.
    """

    shown: Mapping[str, ToolSpec]
    deferred: Mapping[str, ToolSpec]
    unavailable: Mapping[str, tuple[ToolSpec, str]]

    def find(self, name: str, *, by_model: bool) -> ToolSpec:
        """Return a tool, or raise ToolError saying what to call instead."""
        if name in self.shown:
            return self.shown[name]
        if name in self.deferred:
            if by_model:
                raise ToolError(
                    f"The tool {name!r} is not loaded. Find it with search_tools first."
                )
            return self.deferred[name]
        if name in self.unavailable:
            raise ToolError(f"The tool {name!r} is not available. {self.unavailable[name][1]}")
        names = list(self.shown)
        listed = ", ".join(names[:_NAMES_LISTED]) + (", ..." if names[_NAMES_LISTED:] else "")
        advice = f" The tools are: {listed}." if names else " No tools are offered."
        raise ToolError(
            f"No tool is named {shorten(name, 100)!r}.{did_you_mean(name, names) or advice}"
        )
