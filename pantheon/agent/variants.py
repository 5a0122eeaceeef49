"""What a front end does with a programmer's agent: look at it, and adapt a copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import field, replace
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Unpack

from pantheon.agent.agent import Agent
from pantheon.agent.resources import IDLE_SECONDS
from pantheon.agent.settings import BaseAgent, CallOptions, Settings, check_keywords
from pantheon.agent.toolbox import Toolbox
from pantheon.core.records import record
from pantheon.models.choice import ModelChoice
from pantheon.models.prices import require_price
from pantheon.models.protocol import Model
from pantheon.pipeline.policy import Approver, Policy
from pantheon.toolset.base import Source, with_delegated
from pantheon.toolset.middleware import Middleware
from pantheon.toolset.spec import ToolSpec

if TYPE_CHECKING:
    from pantheon.session.store import Store


@record(eq=False)
class AgentInfo:
    """An agent's arguments, as they hold in the current context. The store is an open `Store`."""

    name: str
    model: ModelChoice
    store: Store | None
    approve: Approver | None
    policies: Sequence[Policy]
    middleware: Sequence[Middleware]
    max_turns: int
    max_total_tokens: int | None
    max_seconds: float | None
    max_cost: float | None
    _settings: Settings = field(repr=False)

    def model_name(self) -> str:
        """Return the name of the model that answers, choosing the default one if need be."""
        model = self._settings.resources.model(self.model)
        return str(getattr(model, "name", type(model).__name__))

    def model_for(self, choice: ModelChoice) -> Model:
        """Return the model that answers a request whose `model` is `choice`."""
        return self._settings.resources.model(self.model if choice is None else choice)

    @property
    def output(self) -> Any:
        """The type of its answers, or None."""
        return self._settings.output

    def check_price(self) -> None:
        """Raise UsageError now if there is a `max_cost` and the model's price is unknown."""
        if self.max_cost is not None and self.model is not None:
            require_price(self._settings.resources.model(self.model))

    def tools(self, *, delegated: bool = False) -> list[ToolSpec]:
        """Return the tools that are known in advance, and if `delegated`, its delegates' too."""
        specs = list(self._settings.toolbox.known_specs().values())
        return with_delegated(specs) if delegated else specs


def describe(agent: BaseAgent) -> AgentInfo:
    """Return an agent's arguments. They are not its attributes, which a subclass is free to use."""
    s = agent._pantheon_settings()
    limits = (s.max_turns, s.max_total_tokens, s.max_seconds, s.max_cost)
    return AgentInfo(s.name, s.model, s.logs.given, s.approve, s.policies, s.middleware, *limits, s)


def variant(
    agent: Agent,
    *,
    toolsets: Iterable[Source] = (),
    model: ModelChoice = None,
    store: Any = None,
    trace: Any = None,
    idle_timeout: float | EllipsisType | None = ...,
    default_idle_timeout: float | None = IDLE_SECONDS,
    may_pause: bool = True,
    **options: Unpack[CallOptions],
) -> Agent:
    """Return a second agent like `agent`, which is left as it was. Close it when done.

    Args:
        agent: The original. Its toolset instances are shared, not copied.
        toolsets: Attached as well as its own.
        model: In place of its own.
        store: Used if it has none.
        trace: Written as well as its own.
        idle_timeout: In place of its own.
        default_idle_timeout: Used if it left its own at the default.
        may_pause: With False, a call that needs approval and has no approver is denied.
        **options: `middleware` and `on_event` add to its own. The rules of `policy` join those of
            its own, so that an `allow` in one answers an `ask` in the other. `approve` and the
            limits replace its own, even if they are None.
    """
    check_keywords(options, CallOptions, "variant")
    base = agent._pantheon_settings()
    if isinstance(idle_timeout, EllipsisType):
        chosen = base.resources.idle_timeout
        idle_timeout = default_idle_timeout if chosen == IDLE_SECONDS else chosen
    made = Agent(base.name, store=base.logs.given or store, trace=trace, idle_timeout=idle_timeout)
    own = made._pantheon_base
    toolbox = Toolbox([*base.toolbox.sources, *toolsets], base.toolbox.functions.values())
    own.resources.toolboxes[:], own.resources.keep_alive = [toolbox], agent
    settings = base.extended(
        toolbox=toolbox,
        resources=own.resources,
        logs=own.logs,
        model=base.model if model is None else model,
        traces=(*base.traces, *own.traces),
        may_pause=base.may_pause and may_pause,
        overridden=frozenset(),
        **options,
    )
    if base.policies and (added := settings.policies[len(base.policies) :]):
        joined = base.policies[0] | added[0]
        settings = replace(settings, policies=(joined, *base.policies[1:], *added[1:]))
    made._pantheon_base = settings
    return made
