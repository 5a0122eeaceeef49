"""A programmer's agent, fitted to a front end."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pantheon.agent.agent import Agent
from pantheon.agent.attachments import Source
from pantheon.agent.toolbox import Toolbox
from pantheon.pipeline.policy import Policy


def variant(
    agent: Agent,
    *,
    toolsets: Iterable[Source] = (),
    policy: Policy | None = None,
    store: Any = None,
    trace: Any = None,
    idle_timeout: float | None = 1800,
    **changes: Any,
) -> Agent:
    """Return a second agent like `agent`, which is left as it was. Close it when done.

    Args:
        agent: The original. Its toolset instances are shared, not copied.
        toolsets: Attached as well as its own.
        policy: Rules added to its own.
        store: Used if it has none.
        trace: Written as well as its own.
        idle_timeout: As for `Agent`.
        **changes: Fields of `Settings` to replace, such as `model`, `approve` or `tool_filter`.
    """
    base = agent._settings()
    own_store = base.resources.conversations.store
    made = Agent(base.name, store=own_store or store, trace=trace, idle_timeout=idle_timeout)
    resources = made._base.resources
    resources.toolboxes[:] = [
        Toolbox([*base.toolbox.sources, *toolsets], base.toolbox.functions.values())
    ]
    resources.keep_alive = agent
    if policy is not None:
        changes["policies"] = (base.policies[0] | policy if base.policies else policy,)
    traces = (*base.traces, *made._base.traces)
    made._base = replace(
        base, toolbox=resources.toolboxes[0], resources=resources, traces=traces, **changes
    )
    return made
