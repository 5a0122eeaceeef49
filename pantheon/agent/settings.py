"""What a run is given."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypeAlias

from pantheon.agent.resources import ModelChoice, Resources
from pantheon.agent.toolbox import Toolbox
from pantheon.core.errors import UsageError
from pantheon.pipeline.policy import Approver, Policy
from pantheon.session.journal import Listener
from pantheon.toolset.functions import is_async
from pantheon.toolset.spec import ToolFilter

if TYPE_CHECKING:
    from pantheon.session.trace import Trace

Instructions: TypeAlias = str | Callable[..., Any]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Settings:
    """An agent's arguments, as an override or a delegating agent may have changed them.

    Attributes:
        policies: A call must satisfy each.
        callers_approvers: Who answers for each of the first policies, those of delegating agents.
        turn: A delegating run's lock on asking.
        tool_filter: Narrows what is offered, on top of each toolset's own filters.
        may_pause: Whether a call with no approver waits for `resume`, or is denied.
        recorded_answer: In a replay, what a model told the call with this id.
    """

    name: str
    instructions: Instructions
    toolbox: Toolbox
    resources: Resources
    model: ModelChoice = None
    deps: Any = None
    policies: tuple[Policy, ...] = ()
    approve: Approver | None = None
    callers_approvers: tuple[Approver | None, ...] = ()
    turn: asyncio.Lock | None = None
    traces: tuple[Trace, ...] = ()
    observers: tuple[Listener, ...] = ()
    max_turns: int = 50
    max_total_tokens: int | None = None
    max_seconds: float | None = None
    tool_filter: ToolFilter | None = None
    may_pause: bool = True
    recorded_answer: Callable[[str], str] | None = None

    def rulings(self) -> list[tuple[Policy, Approver | None]]:
        """Return each policy with the approver who answers what it asks."""
        approvers = chain(self.callers_approvers, repeat(self.approve))
        return list(zip(self.policies, approvers, strict=False))

    def check(self) -> None:
        """Raise UsageError for an argument that cannot be what was meant."""
        if not (isinstance(self.name, str) and self.name):
            raise UsageError(
                f"An agent's first argument is its name, and {self.name!r} is not text."
            )
        if not (isinstance(self.instructions, str) or callable(self.instructions)):
            raise UsageError("`instructions` must be text, or a function that takes the Context.")
        if not all(isinstance(each, Policy) for each in self.policies):
            raise UsageError('`policy` must be a Policy, such as Policy(ask=["write"]).')
        if not (self.approve is None or callable(self.approve)):
            raise UsageError("`approve` must be a function that takes the call and decides.")
        if not all(callable(each) and not is_async(each) for each in self.observers):
            raise UsageError("`on_event` must be a sync function. For async code, use `stream`.")
        for key in ("max_turns", "max_total_tokens", "max_seconds"):
            limit = getattr(self, key)
            unset = limit is None and key != "max_turns"
            if not (unset or (isinstance(limit, int | float) and limit > 0)):
                raise UsageError(f"`{key}` must be a number above 0, not {limit!r}.")
