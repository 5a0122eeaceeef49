"""An agent declared as a class."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from pantheon.agent.agent import Agent
from pantheon.agent.attachments import Source
from pantheon.agent.settings import Instructions
from pantheon.toolset.decorators import classes, mark_of
from pantheon.toolset.members import listed

_KEYWORDS = Agent.__init__.__kwdefaults__.keys() - {"toolsets"}  # type: ignore[union-attr]


class Harness(Agent):
    """An `Agent` named after its class.

    Any of Agent's keywords may be set as a class attribute or method, or passed as usual.
    `toolsets=` adds to `Toolsets`, and methods marked `@tool` are tools.
    """

    instructions: ClassVar[Instructions] = ""

    def __init__(
        self,
        name: str | None = None,
        instructions: Instructions | None = None,
        *,
        toolsets: Iterable[Source] = (),
        **options: Any,
    ) -> None:
        cls = type(self)
        declared = {key: getattr(self, key) for key in _KEYWORDS if hasattr(self, key)}
        super().__init__(
            name or (cls.name if isinstance(cls.name, str) else cls.__name__),
            self.instructions if instructions is None else instructions,
            toolsets=[*listed(cls, "Toolsets"), *toolsets],
            **declared | options,
        )
        members = {key: each for base in reversed(cls.__mro__) for key, each in vars(base).items()}
        for key, member in members.items():
            if (mark := mark_of(member)) and not mark.options.get("exclude"):
                self.tool(getattr(self, key))

    @classes
    def Toolsets(cls) -> Sequence[Source]:
        """List toolset classes, instances or factories."""
        return []
