"""Holding each user of `asgi_app` to their limits. docs/service.md describes them."""

import asyncio
import math
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from functools import partial
from os import urandom
from time import monotonic
from typing import Any, Literal, TypeAlias

from pantheon._runtime.loops import uninterrupted
from pantheon.agent import Middleware, describe
from pantheon.core.errors import UsageError
from pantheon.core.messages import Reply
from pantheon.core.messages import Request as ModelRequest
from pantheon.models.prices import is_amount
from pantheon.pipeline.budget import LimitReachedError
from pantheon.pipeline.policy import Decision
from pantheon.serve.guards import MAX_REQUEST_BYTES, declared_bytes
from pantheon.serve.web.callers import Caller, are_denials
from pantheon.serve.web.costs import Bill
from pantheon.serve.web.http import RefusedError, Request
from pantheon.serve.web.tallies import Tallies
from pantheon.toolset.context import Context, agent_of
from pantheon.toolset.functions import call_either
from pantheon.toolset.middleware import innermost

Rate: TypeAlias = Literal["counted", "unless denying", "apart", "free"]
"""How a route counts. Over the rate, `unless denying` lets a request reach its handler, which must
call `Caller.check_rate`. `apart` has a generous count of its own, as for the page's Markdown."""

_APART_PER_MINUTE = 6000  # While a reply streams, a tab asks for Markdown up to 1,500 times.

SMALL_BODY_BYTES = 1_000_000
"""The rest of a body is read only in the place of a run, which bounds what a user can fill."""

# A run's last event reaches its client a moment before its slot is free.
_SLOT_PAUSES = (0.02, 0.08, 0.2)
_SLOT_RETRY_SECONDS = 5
_SPENT = "The spending limit"

_without_slot: ContextVar[str] = ContextVar("without_slot", default="")
"""In a run that was let in only to store a denial, why it may not ask the model."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """What one user of `asgi_app` may use. None lifts a limit.

    Attributes:
        runs: Runs in progress at once. A paused run does not count.
        requests_per_minute: That many may come at once, and then they must keep to the rate.
        upload_bytes: The size of one request's body.
        dollars: US dollars that model requests may cost within any `hours`.
        hours: The window for `dollars`.
    """

    runs: int | None = 20
    requests_per_minute: int | None = 1200
    upload_bytes: int | None = MAX_REQUEST_BYTES
    dollars: float | None = 100
    hours: float = 24

    def __post_init__(self) -> None:
        for name in (each.name for each in fields(self)):
            value, is_whole = getattr(self, name), name not in ("dollars", "hours")
            may_be_zero = name in ("runs", "dollars")
            if value is None and name != "hours":
                continue
            if not (is_amount(value) and (value or may_be_zero)) or (
                is_whole and not isinstance(value, int)
            ):
                kind = "a whole number" if is_whole else "a number"
                least = "from 0 up" if may_be_zero else "above 0"
                raise UsageError(f"The limit `{name}` takes {kind} {least}, not {value!r:.80}.")


LimitsChoice: TypeAlias = Limits | Callable[[str], Limits | Awaitable[Limits]]


class Limiter(Middleware):
    """Checks requests and runs. As a middleware, it charges for every model request they cause."""

    required = False  # The operator may resume a conversation elsewhere.
    tallies: Tallies  # Set once the agent is made, since they are kept beside its conversations.

    def __init__(self, limits: LimitsChoice) -> None:
        if not (isinstance(limits, Limits) or callable(limits)) or isinstance(limits, type):
            raise UsageError(
                "`limits` takes Limits(...), or a function from a user's id to their Limits, "
                f"not {limits!r:.80}."
            )
        self._limits = limits

    async def screen(self, request: Request, rate: Rate) -> Request:
        """Count a request, and return it with its body bounded. None of the body is read yet."""
        caller, limits = request.caller, Limits()
        if rate == "free" or caller.user is None:
            return request
        try:
            limits = await self._limits_of(caller.user)
            await self._check_rate(caller.user, limits, is_apart=rate == "apart")
        except RefusedError as refusal:
            if rate != "unless denying":
                raise
            caller = replace(caller, over_rate=refusal)
        content = request.content
        if rate != "apart":
            content = _in_a_slot_when_large(request, partial(self._take_room, caller))
        max_bytes = limits.upload_bytes or sys.maxsize
        return replace(request, caller=caller, content=content, max_bytes=max_bytes)

    async def admit(self, caller: Caller, decisions: Mapping[str, Decision]) -> None:
        """Count the current task as one of the caller's runs until it ends, or refuse it."""
        task = asyncio.current_task()
        assert task is not None
        try:
            free = await self._make_room(caller.user)
        except RefusedError as refusal:
            if not are_denials(decisions):
                raise
            _without_slot.set(str(refusal))
        else:
            _without_slot.set("")
            task.add_done_callback(lambda _: free())

    async def check_room(self, caller: Caller) -> None:
        """Refuse now if a new run would be refused, before reading or changing anything for it."""
        free = await self._take_room(caller)
        free()

    @innermost
    async def model(
        self,
        ctx: Context[Any],
        request: ModelRequest,
        proceed: Callable[[ModelRequest], Awaitable[Reply]],
    ) -> Reply:
        if (user := ctx.user) is None:
            return await proceed(request)
        limits, tallies = await self._limits_of(user), self.tallies
        if reason := _without_slot.get():
            raise LimitReachedError("cost" if reason.startswith(_SPENT) else "turns", reason)
        if limits.dollars is None:
            return await proceed(request)
        bill = Bill(describe(agent_of(ctx).agent()).model_for(request.model), request)
        charge, window = urandom(16).hex(), limits.hours * 3600
        cost: Callable[[], float] = bill.failed
        opening = tallies.open_charge(charge, user, bill.expected, limits.dollars, window)
        try:
            if not await uninterrupted(opening):
                wait = await tallies.wait_for_money(user, limits.dollars, window)
                raise LimitReachedError("cost", str(_out_of_money(limits, wait)))
            began = monotonic()
            try:
                reply = await proceed(request)
            except asyncio.CancelledError:  # The provider bills for it, but reports nothing.
                cost = partial(bill.cut_off, monotonic() - began)
                raise
            cost = partial(bill.answered, reply)
            return reply
        finally:
            await uninterrupted(tallies.settle(charge, cost))

    async def _limits_of(self, user: str) -> Limits:
        if isinstance(choose := self._limits, Limits):
            return choose
        found = await call_either(choose, user)
        if not isinstance(found, Limits):
            raise TypeError(f"`limits` returned {found!r:.80}. Return the user's Limits(...).")
        return found

    async def _check_rate(self, user: str, limits: Limits, *, is_apart: bool) -> None:
        if (rate := limits.requests_per_minute) is None:
            return
        rate = max(rate, _APART_PER_MINUTE) if is_apart else rate
        if wait := await self.tallies.count_request(f"{is_apart:d} {user}", rate):
            raise _too_many(f"The limit of {_count(rate, 'request')} a minute is reached.", wait)

    async def _take_room(self, caller: Caller) -> Callable[[], None]:
        caller.check_rate({})
        return await self._make_room(caller.user)

    async def _make_room(self, user: str | None) -> Callable[[], None]:
        """Take a slot for a run, and return what frees it."""
        if user is None:
            return lambda: None
        limits = await self._limits_of(user)
        if limits.dollars is not None and (
            wait := await self.tallies.wait_for_money(user, limits.dollars, limits.hours * 3600)
        ):
            raise _out_of_money(limits, wait)
        if limits.runs is None:
            return lambda: None
        for pause in (0, *_SLOT_PAUSES):
            await asyncio.sleep(pause)
            if free := await self.tallies.take_slot(user, limits.runs):
                return free
        runs = _count(limits.runs, "run")
        reason = f"The limit of {runs} at once is reached. Wait for one to end, or stop one."
        raise RefusedError(429, reason, {"Retry-After": str(_SLOT_RETRY_SECONDS)})


async def _in_a_slot_when_large(
    request: Request, take: Callable[[], Awaitable[Callable[[], None]]]
) -> AsyncIterator[bytes]:
    size, free = 0, await take() if declared_bytes(request.headers) > SMALL_BODY_BYTES else None
    try:
        async for piece in request.content:
            size += len(piece)
            if size > SMALL_BODY_BYTES and free is None:
                free = await take()
            yield piece
    finally:
        if free is not None:
            free()


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _out_of_money(limits: Limits, wait: float) -> RefusedError:
    dollars = f"{limits.dollars:,.6f}".rstrip("0").rstrip(".")
    return _too_many(f"{_SPENT} of ${dollars} in {limits.hours:g} h is reached.", wait)


def _too_many(reason: str, wait: float) -> RefusedError:
    seconds = max(1, math.ceil(wait))
    size, unit = (1, "s") if seconds < 120 else (60, "min") if seconds < 7200 else (3600, "h")
    advice = f"Try again in {math.ceil(seconds / size)} {unit}."
    return RefusedError(429, f"{reason} {advice}", {"Retry-After": str(seconds)})
