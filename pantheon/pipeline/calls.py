"""The steps that every call takes: look up, middleware, validate, approve, invoke, record."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from time import perf_counter
from typing import Any

from pantheon._runtime.loops import together, uninterrupted
from pantheon._runtime.secrets import hide_secrets
from pantheon.core.errors import Blocked, ToolError, UsageError
from pantheon.core.events import (
    ApprovalRequested,
    PendingCall,
    StateSaved,
    ToolFinished,
    ToolStarted,
)
from pantheon.core.messages import Json, ToolCall, ToolResult
from pantheon.core.records import record
from pantheon.core.text import well_formed
from pantheon.pipeline.approval import Denied, Gate
from pantheon.pipeline.budget import Budget
from pantheon.pipeline.handles import Handles
from pantheon.pipeline.invocation import Paused, being_cancelled, failure, invoke
from pantheon.pipeline.offer import Offer
from pantheon.pipeline.own_tools import bound
from pantheon.pipeline.rendering import as_json
from pantheon.pipeline.repair import repair
from pantheon.session.journal import Journal
from pantheon.session.log import BLOCKED_MIDWAY, CANCELLED_BEFORE, CANCELLED_MIDWAY, NESTED
from pantheon.toolset.context import MAX_CHARS, Context
from pantheon.toolset.middleware import Chain, wrap
from pantheon.toolset.saved import calls_in_progress, find_values, has_saved_fields
from pantheon.toolset.saved_values import CallValues, RunValues, Values
from pantheon.toolset.spec import ToolSpec

_UNDONE = (
    "The call ran, but its changes to Saved fields may have been undone, because another call left "
    "a value there that cannot be stored. Check how things stand before you repeat it."
)


@dataclass(slots=True, eq=False)
class CallingRun:
    """A weak reference to a tool's run. A `cancelled` sync tool still goes on in its thread."""

    state: Callable[[], Any]
    cancelled: bool = False


calling_run: ContextVar[CallingRun | None] = ContextVar("calling_run", default=None)
"""Set inside a tool's own code, for an agent that it runs by hand."""


class _Waiting(BaseException):
    """The call waits for a decision. Like a cancel, it passes `except Exception`."""


@dataclass(slots=True, eq=False)
class _Call:
    """One call on its way. `began` and `ended` are set around the tool's own code.

    `writes` says that it ran, and that its effect is not `read`. `bases` is what it changed for
    the questions that are still open.
    """

    call: ToolCall
    parent: str | None
    held: bool
    asking: Callable[[], AbstractContextManager[object]]
    values: CallValues
    writes: bool = False
    bases: StateSaved | None = None
    max_chars: int = MAX_CHARS
    began: float = 0.0
    ended: float = 0.0


@record(eq=False, repr=False)
class Pipeline:
    """Carries one run's calls.

    Attributes:
        context_for: Gives the Context for a call to a tool.
        may_pause: Whether a model's call can wait for a later decision, or must be denied.
        run: A weak reference to the run.
    """

    journal: Journal
    gate: Gate
    middleware: Chain
    budget: Budget
    context_for: Callable[[ToolSpec, str], Context[Any]]
    may_pause: bool
    run: Callable[[], Any]
    values: RunValues
    handles: Handles

    def begins_at_once(self, calls: Sequence[ToolCall], offer: Offer) -> bool:
        """Say whether nothing can be waited for before `answer` records its first event."""
        spec = offer.shown.get(calls[0].tool_name) if len(calls) == 1 else None
        if spec is None or spec.available or spec.external or self.middleware.call:
            return False
        return self.gate.lets_through(spec)

    async def answer(self, calls: Sequence[ToolCall], offer: Offer) -> None:
        """Run a reply's calls: in order within a toolset instance, and otherwise at once."""
        if len(calls) == 1:
            await self.call(calls[0], offer)
            return
        lanes: dict[object, list[ToolCall]] = {}
        for call in calls:
            owner = spec.owner if (spec := offer.shown.get(call.tool_name)) else None
            lanes.setdefault(call.id if owner is None else id(owner), []).append(call)
        await together([self._in_order(lane, offer) for lane in lanes.values()])

    async def call(
        self,
        call: ToolCall,
        offer: Offer,
        *,
        parent: str | None = None,
        given: Json | None = None,
        held: bool = False,
        asking: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> ToolResult | None:
        """Take one call through every step. Return None if it waits for a decision.

        Args:
            parent: None for a model's call, "" for a program's, or the call that made this one.
            given: A program's arguments, which unlike `call.args` may hold any Python object.
            held: Stop short of running it, because an earlier call to its toolset is waiting.
            asking: Entered while a person is being asked.

        Raises:
            Blocked: The run must end. The call's result is recorded first.
        """
        item = _Call(call, parent, held, asking, CallValues(self.values))
        token = find_values.set(item.values)
        try:
            return await self._call(item, offer, given)
        finally:
            find_values.reset(token)

    async def _call(self, item: _Call, offer: Offer, given: Json | None) -> ToolResult | None:
        call, parent = item.call, item.parent
        try:
            result = await self._result(item, offer, given)
        except _Waiting:
            return None
        except ToolError as error:
            result = failure(call, error)
        except Blocked as blocked:
            self.budget.block(blocked.reason)
            result = _blocked(call, blocked.reason, began=bool(item.began))
        except asyncio.CancelledError:
            if item.began or parent is not None:  # A model's other calls are closed by its run.
                why = CANCELLED_MIDWAY if item.began else "The call was cancelled before it ran."
                result = ToolResult(call.id, call.tool_name, "interrupted", why)
                await uninterrupted(self._finish(item, result))
            raise
        result = await self._finish(item, result)
        if item.began and being_cancelled():  # The tool swallowed the cancellation.
            raise asyncio.CancelledError
        if parent is None:
            self.budget.raise_if_blocked()
        return result

    async def _in_order(self, calls: list[ToolCall], offer: Offer) -> None:
        held = False
        for batch in _batches(calls, offer):
            results = await together([self.call(call, offer, held=held) for call in batch])
            held = held or None in results

    async def _result(self, item: _Call, offer: Offer, given: Json | None) -> ToolResult:
        call = item.call
        self.budget.raise_if_over()
        spec = offer.find(call.tool_name, by_model=item.parent is None)
        if spec.available and (reason := await spec.why_unavailable()):
            raise ToolError(f"The tool {spec.name!r} is not available. {reason}")
        if call.problem:
            raise ToolError(call.problem)
        args = _checked(repair, _copied(call.args) if given is None else given, spec.parameters)
        ctx = self.context_for(spec, call.id)
        if self.middleware.call:
            return await self._through_middleware(item, spec, args, ctx)
        return await self._run(item, spec, call, args, ctx)

    async def _through_middleware(
        self, item: _Call, spec: ToolSpec, args: Json, ctx: Context[Any]
    ) -> ToolResult:
        call, inner = item.call, None

        async def proceed(changed: PendingCall) -> ToolResult:
            nonlocal inner
            if changed.tool_name != spec.name:
                raise UsageError("A middleware may change a call's `args`, but not its tool.")
            same = item.parent is None and changed.args == call.args
            logged = call if same else replace(call, args=as_json(changed.args))
            inner = await self._run(item, spec, logged, _copied(changed.args), ctx)
            return inner

        pending = PendingCall(call.id, spec.name, args, None, spec.effect, spec.toolset)
        try:
            result = await wrap(self.middleware.call, ctx, proceed, ToolResult)(pending)
        except Blocked:
            raise
        except Exception as error:  # It may exist to hide something, so any result is lost.
            return failure(call, error)
        item.max_chars = spec.max_chars
        if result is inner:
            return result
        if inner and result.content != inner.content:
            await self.handles.seal(call.id)
        if (
            item.parent
            and inner
            and result.value is inner.value
            and result.content != inner.content
        ):
            # Code mode reads the value, which would still hold what was taken out of the text.
            result = replace(result, value=result.content)
        return replace(result, call_id=call.id, tool_name=call.tool_name)

    async def _run(
        self, item: _Call, spec: ToolSpec, call: ToolCall, args: Json, ctx: Context[Any]
    ) -> ToolResult:
        journal = self.journal
        may_wait = self.may_pause and item.parent is None
        try:
            with self.handles.for_call(spec):
                final = _checked(spec.validate, args)
                cleared = await self.gate.clear(
                    spec, call, final, ctx, may_wait=may_wait, asking=item.asking
                )
                if cleared is not None and cleared is not final:
                    call = replace(call, args=as_json(cleared))
                if spec.external and cleared is not None:
                    answered = await self.gate.answered(
                        spec, call, cleared, may_wait=may_wait, asking=item.asking
                    )
                    if answered is None:
                        raise _Waiting
                    spec = answered
        except ToolError as error:
            return failure(call, error)
        except Denied as denial:
            return ToolResult(call.id, call.tool_name, "denied", str(denial))
        if cleared is None or item.held:
            raise _Waiting
        self.budget.raise_if_over()  # An approver may have taken its time.
        try:
            await journal.record(ToolStarted(*journal.source, call, spec.effect, item.parent))
        except asyncio.CancelledError:
            if item.parent is None and call.id in journal.log.started:  # The log would doubt it.
                unrun = ToolResult(call.id, call.tool_name, "interrupted", CANCELLED_BEFORE)
                await uninterrupted(self._finish(item, unrun))
            raise
        item.began, item.max_chars = perf_counter(), spec.max_chars
        item.writes = spec.effect != "read"
        self.gate.binding.begin(spec, call.id)
        if values := item.values(spec.holder) if has_saved_fields(spec.holder) else None:
            calls_in_progress(spec.holder).append(values)
        token = calling_run.set(calling := CallingRun(self.run))
        try:
            return await invoke(spec, call, cleared, ctx, self.handles)
        except Paused as paused:
            item.began = 0.0
            for each in paused.pending:
                nested = replace(each, id=f"{call.id}{NESTED}{each.id}")
                await journal.record(ApprovalRequested(*journal.source, nested))
            raise _Waiting from None
        finally:
            calling_run.reset(token)
            if values:
                calls_in_progress(spec.holder).remove(values)
            item.bases = self.gate.binding.end(spec)
            item.ended, calling.cancelled = perf_counter(), being_cancelled()

    async def _finish(self, item: _Call, result: ToolResult) -> ToolResult:
        used = list(item.values.used.items())
        if used and result.outcome == "success" and any(each.undone > t for each, t in used):
            result = failure(item.call, ToolError(_UNDONE))
        if due := [each for each, since in used if each.is_due(since, thorough=item.writes)]:
            return await uninterrupted(self._record_with_changes(item, result, due))
        return await self._record(item, result, ())

    async def _record_with_changes(
        self, item: _Call, result: ToolResult, due: list[Values]
    ) -> ToolResult:
        """Store a result and its changes to `Saved` fields as one event, so neither is alone."""
        async with self.journal.log.saving:
            stored = False
            try:
                try:
                    changes = [c for each in due for c in each.take_changes(thorough=item.writes)]
                except ToolError as error:
                    return await self._record(item, failure(item.call, error), ())
                result, stored = await self._record(item, result, tuple(changes)), True
                return result
            finally:
                for each in due:
                    each.settle(stored=stored)

    async def _record(self, item: _Call, result: ToolResult, saved: tuple[Json, ...]) -> ToolResult:
        content = hide_secrets(well_formed(result.content))
        if len(content) > item.max_chars:
            content, name, whole = bound(content, item.max_chars)
            await self.journal.keep_artifact(name, whole)
        if content is not result.content or result.diff:
            diff = result.diff and hide_secrets(well_formed(result.diff))
            result = replace(result, content=content, diff=diff)
        seconds = item.ended - item.began
        source = self.journal.source
        await self.journal.record(ToolFinished(*source, result, seconds, item.parent, saved))
        if item.bases:
            await self.journal.record(item.bases)
        return result


def _blocked(call: ToolCall, reason: str, *, began: bool) -> ToolResult:
    if began:
        return ToolResult(call.id, call.tool_name, "failed", BLOCKED_MIDWAY + reason)
    return ToolResult(call.id, call.tool_name, "denied", f"Blocked: {reason}")


def _checked(check: Callable[..., Json], *given: Json) -> Json:
    try:
        return check(*given)
    except ToolError:
        raise
    except Exception as error:  # A validator is the programmer's code, and a schema a server's.
        result = failure(ToolCall("", getattr(check, "__name__", ""), {}), error)
        raise ToolError(f"The arguments could not be checked. {result.content}") from error


def _copied(args: Json) -> Json:
    """Keep a tool that changes its arguments from rewriting the history."""
    return {key: deepcopy(v) if isinstance(v, dict | list) else v for key, v in args.items()}


def _batches(calls: list[ToolCall], offer: Offer) -> Iterator[list[ToolCall]]:
    def overlaps(call: ToolCall) -> bool:
        return call.tool_name in offer.shown and offer.shown[call.tool_name].overlaps

    for overlapping, group in groupby(calls, overlaps):
        if overlapping:
            yield list(group)
        else:
            yield from ([call] for call in group)
