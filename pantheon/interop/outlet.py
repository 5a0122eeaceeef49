"""One conversation with an agent's tools, for a caller that brings its own model."""

import contextlib
from collections.abc import Callable, Mapping
from typing import Any

from pantheon.agent import Agent
from pantheon.agent.conversations import new_id
from pantheon.agent.offers import instructions_for
from pantheon.agent.own_tools import own_spec
from pantheon.agent.runs import Order, holding
from pantheon.agent.state import RunState
from pantheon.core.errors import SessionError
from pantheon.core.messages import ToolResult
from pantheon.pipeline.offer import Offer
from pantheon.toolset.spec import ToolSpec


class Outlet:
    """Its calls take the whole pipeline, and share state with each other alone."""

    def __init__(self, agent: Agent, deps: Any = None) -> None:
        self.agent, self._deps, self._session = agent, deps, new_id()

    async def tools(self) -> dict[str, ToolSpec]:
        """Return what can be called now, setting the toolsets up if need be."""
        return _callable((await self._state()).offer)

    async def instructions(self) -> str:
        """Return what the toolsets say about using their tools."""
        state = await self._state()
        offer = Offer(_callable(state.offer), {}, {})
        return await instructions_for("", state._toolsets, offer, state._ctx)

    async def call(
        self,
        name: str,
        args: Mapping[str, Any] | str | None,
        on_progress: Callable[[str], object] | None = None,
    ) -> ToolResult:
        return await self.agent.call_tool(
            name, args, session=self._session, deps=self._deps, on_progress=on_progress
        )

    async def close(self) -> None:
        """Release the conversation's toolsets, and forget it."""
        await self.agent.end(self._session)
        with contextlib.suppress(SessionError):  # One that made no call was never kept.
            await self.agent.delete(self._session)

    async def _state(self) -> RunState:
        settings = self.agent._settings(self._deps)
        async with holding(settings, self._session, Order(), run=False) as state:
            await state.refresh_offer()
            return state


def _callable(offer: Offer) -> dict[str, ToolSpec]:
    """Deferred tools are listed like any other: the caller manages its own model's context."""
    if not offer.deferred:
        return dict(offer.shown)
    every = {**offer.shown, **offer.deferred}
    search = own_spec("search_tools").action
    return {name: spec for name, spec in every.items() if spec.action is not search}
