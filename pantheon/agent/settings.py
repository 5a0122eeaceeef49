"""What a run is given: its agent's arguments, its own options, and what its caller passes down."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, TypeVar

from pantheon.agent.logs import Logs
from pantheon.agent.resources import Resources
from pantheon.agent.toolbox import Toolbox
from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.messages import Sampling
from pantheon.core.records import record
from pantheon.core.sampling import checked_sampling
from pantheon.models.choice import ModelChoice
from pantheon.pipeline.budget import DEFAULT_TURNS
from pantheon.pipeline.policy import Approver, Policy, policy_labels
from pantheon.session.journal import Listener
from pantheon.toolset.functions import is_async
from pantheon.toolset.middleware import Middleware, middleware_from, numbered, required_labels

if TYPE_CHECKING:
    from pantheon.session.trace import Trace

T = TypeVar("T")

Instructions: TypeAlias = str | Callable[..., Any]
LIMITS = ("max_turns", "max_total_tokens", "max_seconds", "max_cost")


class CallOptions(TypedDict, total=False):
    approve: Approver | None
    on_event: Listener | Sequence[Listener] | None
    policy: Policy | Sequence[Policy] | None
    middleware: Sequence[Middleware]
    max_turns: int | None
    max_total_tokens: int | None
    max_seconds: float | None
    max_cost: float | None


class MoreRunOptions(CallOptions, total=False):
    on_text: Callable[[str], object] | None
    objects: Mapping[str, Any] | None
    history: Sequence[Any] | None
    output_validator: Callable[..., object] | None
    tool_choice: str | None
    sampling: Sampling | None


class OptionsBesideOutput(MoreRunOptions, total=False):
    model: ModelChoice


class RunOptions(OptionsBesideOutput, total=False):
    output: Any


@record(eq=False, repr=False)
class Settings:
    """An agent's arguments, as an override, a run's options or a caller may have changed them.

    Attributes:
        logs: Where its conversations are kept.
        policies: A call must satisfy each.
        callers_approvers: Who answers for each of the first policies, those of delegating agents.
        may_pause: Whether a call with no approver waits for `resume`, or is denied.
        overridden: The fields that `agent.override` has set. They beat a run's options.
        run_guards: Labels of the policies and middleware that were options of the run.
        replaying: No agent that the run reaches uses its own store, trace, approver or limits.
    """

    name: str
    instructions: Instructions
    toolbox: Toolbox
    resources: Resources
    logs: Logs
    model: ModelChoice = None
    deps: Any = None
    policies: tuple[Policy, ...] = ()
    approve: Approver | None = None
    callers_approvers: tuple[Approver | None, ...] = ()
    middleware: tuple[Middleware, ...] = ()
    traces: tuple[Trace, ...] = ()
    observers: tuple[Listener, ...] = ()
    max_turns: int = DEFAULT_TURNS
    max_total_tokens: int | None = None
    max_seconds: float | None = None
    max_cost: float | None = None
    may_pause: bool = True
    overridden: frozenset[str] = frozenset()
    run_guards: tuple[str, ...] = ()
    replaying: bool = False
    output: Any = None
    output_validator: Callable[..., object] | None = None
    tool_choice: str | None = None
    sampling: Sampling | None = None

    def rulings(self) -> list[tuple[Policy, Approver | None]]:
        """Return each policy with the approver who answers what it asks."""
        approvers = chain(self.callers_approvers, repeat(self.approve))
        return list(zip(self.policies, approvers, strict=False))

    def extended(
        self, policy: Any = None, middleware: Any = (), on_event: Any = None, **changes: Any
    ) -> Settings:
        """Return these with a policy, middleware and observers added, and `changes` made.

        Something that is both a middleware and a function, as OpenTelemetry is, is used as both.

        Raises:
            UsageError: An argument cannot be what was meant.
        """
        observers, layers = as_tuple(on_event), middleware_from(middleware or ())
        both = [each for each in (*layers, *observers) if isinstance(each, Middleware)]
        if changes.get("sampling") is not None:
            changes["sampling"] = {**(self.sampling or {}), **checked_sampling(changes["sampling"])}
        if self.output is not None and changes.get("output", self.output) != self.output:
            changes.setdefault("output_validator", None)  # It was written for the other type.
        made = replace(
            self,
            policies=(*self.policies, *as_tuple(policy)),
            middleware=_distinct(self.middleware, both),
            observers=_distinct(self.observers, observers, filter(callable, layers)),
            **changes,
        )
        made._check()
        return made

    def with_options(self, options: RunOptions, deps: Any) -> Settings:
        """Return the settings for a run that was given these."""
        if not options and deps is None:
            return self
        given: dict[str, Any] = {**options, "deps": deps, "history": None, "on_text": None}
        given.pop("objects", None)
        made = self.extended(
            **{k: v for k, v in given.items() if v is not None and k not in self.overridden}
        )
        added = [each for each in made.guard_labels() if each not in self.guard_labels()]
        return replace(made, run_guards=(*self.run_guards, *added)) if added else made

    def guard_labels(self) -> list[str]:
        """Return text for each policy and required middleware, the same in every process."""
        policies = [
            f"policy {json.dumps(policy_labels(each))}" for each in _distinct(self.policies)
        ]
        return numbered(policies) + [f"middleware {x}" for x in required_labels(self.middleware)]

    def called_from(self, above: Settings) -> Settings:
        """Return the settings for an agent that a tool runs by hand."""
        middleware = _distinct(above.middleware, self.middleware)
        if above.replaying:
            return self.for_replay(above.logs, above.approve, above.observers, middleware)
        observers = _distinct(filter(callable, above.middleware), self.observers)
        return replace(self, middleware=middleware, observers=observers)

    def delegated_from(self, above: Settings) -> Settings:
        """Return the settings for an agent that was attached with `as_tool`."""
        own, targets = self.called_from(above), [each.target for each in above.traces]
        return replace(
            own,
            logs=above.logs,
            model=above.model if own.model is None else own.model,
            deps=above.deps,
            policies=(*above.policies, *own.policies),
            approve=own.approve or above.approve,
            callers_approvers=tuple(approver for _, approver in above.rulings()),
            traces=(*above.traces, *(each for each in own.traces if each.target not in targets)),
            observers=_distinct(above.observers, own.observers),
            may_pause=above.may_pause,
            run_guards=above.run_guards,
        )

    def handed_from(self, above: Settings) -> Settings:
        """Return the settings for an agent that takes a conversation over, guards and all."""
        checks = self if above.output is None and above.output_validator is None else above
        return replace(
            self.delegated_from(above),
            toolbox=above.resources.twin_of(self.toolbox),
            resources=above.resources,
            output=checks.output,
            output_validator=checks.output_validator,
        )

    def for_replay(
        self,
        logs: Logs,
        approve: Approver | None,
        observers: tuple[Listener, ...],
        middleware: tuple[Middleware, ...],
    ) -> Settings:
        """Return these with the agent's tools and guards, and none of its records or limits."""
        return replace(
            self,
            logs=logs,
            approve=approve,
            observers=observers,
            middleware=middleware,
            traces=(),
            max_turns=2**62,
            max_total_tokens=None,
            max_seconds=None,
            max_cost=None,
            may_pause=False,
            replaying=True,
        )

    def _check(self) -> None:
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
        if not (self.output_validator is None or callable(self.output_validator)):
            raise UsageError("`output_validator` must be a function that takes the answer.")
        if not (
            self.tool_choice is None or (isinstance(self.tool_choice, str) and self.tool_choice)
        ):
            raise UsageError('`tool_choice` is "auto", "none", "required" or the name of a tool.')
        for key in LIMITS:
            limit = getattr(self, key)
            unset = limit is None and key != "max_turns"
            if not (unset or (isinstance(limit, int | float) and limit > 0)):
                raise UsageError(f"`{key}` must be a number above 0, not {limit!r}.")


class BaseAgent:
    """All that a `Conversation` needs of an agent. Tools get one that has no other methods."""

    def __init__(self, settings: Settings, keep_alive: object = None) -> None:
        self._pantheon_base, self._pantheon_kept_alive = settings, keep_alive

    def _pantheon_settings(self) -> Settings:
        """Return the settings that hold in the current context."""
        return self._pantheon_base


def check_keywords(options: Iterable[str], known: type, method: str) -> None:
    for key in options:
        if key not in known.__annotations__:
            advice = did_you_mean(key, known.__annotations__)
            if key in ("user", "deps"):
                advice = " Give it to `agent.conversation(...)`."
            raise TypeError(f"{method}() got an unexpected keyword argument {key!r}.{advice}")


def as_tuple(given: Any) -> tuple[Any, ...]:
    """Return an argument that takes one thing, a list of them, or None."""
    if isinstance(given, list | tuple) and not callable(given):
        return tuple(given)
    return () if given is None else (given,)


def traces_for(target: Any) -> tuple[Trace, ...]:
    if target is None:
        return ()
    from pantheon.session.trace import Trace

    return (target if isinstance(target, Trace) else Trace(target),)


def _distinct(*groups: Iterable[T]) -> tuple[T, ...]:
    """Join the groups, with each object once. `seen.append` is a new object at each mention."""
    kept: list[T] = []
    for each in chain(*groups):
        if not any(each is k or (hasattr(each, "__self__") and each == k) for k in kept):
            kept.append(each)
    return tuple(kept)
