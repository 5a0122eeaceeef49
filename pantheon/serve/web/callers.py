"""Who sent a request, and what they may do."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pantheon.core.events import PendingCall
from pantheon.pipeline.policy import Decision, Deny


async def _never(_: PendingCall) -> bool:
    return False


async def always(_: PendingCall) -> bool:
    return True


@dataclass(frozen=True, slots=True)
class Caller:
    """The sender of one request.

    Attributes:
        user: Whose conversations it reaches.
        deps: What the tools of a run that it starts find on their `Context`.
        may_approve: Whether it may let a waiting call run.
        may_review: Whether it may also find and decide the waiting calls of the user named.
        sees_internals: Whether it is shown instructions, tool definitions and the text of errors.
        hidden_tools: The new names of renamed tools whose results are internals.
        over_rate: The refusal of a request that was let in only because it may deny a call.
    """

    user: str | None
    deps: Any = None
    may_approve: Callable[[PendingCall], Awaitable[bool]] = _never
    may_review: Callable[[str], Awaitable[bool]] | None = None
    sees_internals: bool = False
    hidden_tools: frozenset[str] = frozenset()
    over_rate: Exception | None = None

    def check_rate(self, decisions: Mapping[str, Decision]) -> None:
        """Refuse a request that is over the rate, unless all it does is deny calls."""
        if self.over_rate is not None and not are_denials(decisions):
            raise self.over_rate


def are_denials(decisions: Mapping[str, Decision]) -> bool:
    return bool(decisions) and all(isinstance(each, Deny) for each in decisions.values())


OPERATOR = Caller(None, may_approve=always, sees_internals=True)
"""The one person who holds the token of `serving()`."""
