"""Deciding whether a validated call runs, and with exactly which arguments."""

import asyncio
import copy
import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from pantheon.core.errors import ToolError, UsageError
from pantheon.core.events import ApprovalDecided, ApprovalRequested, Notice, PendingCall
from pantheon.core.loops import settled
from pantheon.core.messages import Json, ToolCall
from pantheon.core.text import shorten, well_formed
from pantheon.core.threads import in_thread
from pantheon.pipeline.invocation import perform
from pantheon.pipeline.policy import Approve, Approver, Deny, Policy, Verdict, judge
from pantheon.pipeline.rendering import as_json
from pantheon.pipeline.repair import repair
from pantheon.session.conversation import DENIED
from pantheon.session.journal import Journal
from pantheon.toolset.context import Context
from pantheon.toolset.functions import is_async
from pantheon.toolset.spec import ToolSpec

log = logging.getLogger("pantheon")

_PREVIEW_CHARS = 200_000


class Denied(Exception):  # noqa: N818
    """The call must not run."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(f"{DENIED}: {reason}" if reason else DENIED)


class Gate:
    """Applies one run's policies, and asks its approver one question at a time."""

    def __init__(
        self, journal: Journal, policies: Sequence[Policy], approver: Approver | None
    ) -> None:
        self._journal, self._policies, self._approver = journal, policies, approver
        self._one_at_a_time = asyncio.Lock()

    async def clear(
        self,
        spec: ToolSpec,
        call: ToolCall,
        final: Json,
        ctx: Context[Any],
        *,
        may_wait: bool,
        asking: Callable[[], AbstractContextManager[object]],
    ) -> Json | None:
        """Return the arguments to run with, or None if the call waits for a decision.

        Raises:
            Denied: A rule or a person said no, or there is doubt.
            ToolError: The approved arguments cannot be used.
        """
        conversation = self._journal.conversation
        if not self._policies and call.id not in conversation.asked:
            return final
        verdict = await self._verdict(spec, call.id, final)
        if verdict == "deny":
            raise Denied
        if call.id not in conversation.decisions:
            if verdict == "allow" and call.id not in conversation.asked:
                return final
            with asking():
                async with self._one_at_a_time:
                    if spec.name in conversation.remembered:
                        return final
                    await self._ask(spec, call, final, ctx, may_wait)
        if call.id not in conversation.decisions:
            return None
        return await self._as_approved(spec, call, final)

    async def _verdict(self, spec: ToolSpec, call_id: str, final: Json) -> Verdict:
        call = PendingCall(call_id, spec.name, dict(final), None, spec.effect, spec.toolset)
        try:
            return await judge(self._policies, spec, call)
        except Exception:
            log.exception("A policy rule raised, so the call to %r is denied.", spec.name)
            return "deny"

    async def _ask(
        self, spec: ToolSpec, call: ToolCall, final: Json, ctx: Context[Any], may_wait: bool
    ) -> None:
        journal = self._journal
        if self._approver is None and not may_wait:
            log.warning("The call to %r needs approval, but there is no approver.", spec.name)
            raise Denied
        pending = journal.conversation.asked.get(call.id)
        if pending is None:
            preview = await _preview(spec, final, ctx)
            args = as_json(final)
            pending = PendingCall(call.id, spec.name, args, preview, spec.effect, spec.toolset)
            await journal.record(ApprovalRequested(*journal.source, pending))
        if self._approver is not None:
            await journal.record(await self._answer(self._approver, pending))

    async def _answer(self, approver: Approver, pending: PendingCall) -> ApprovalDecided:
        shown = replace(pending, args=copy.deepcopy(pending.args))
        try:
            # A sync approver may well wait for input(), so it stays off the event loop.
            answer = approver(shown) if is_async(approver) else await in_thread(approver, shown)
            return decided(self._journal, pending, await settled(answer))
        except Exception:
            log.exception("The approver failed, so the call to %r is denied.", pending.tool_name)
            return decided(self._journal, pending, False)

    async def _as_approved(self, spec: ToolSpec, call: ToolCall, final: Json) -> Json:
        journal = self._journal
        decision = journal.conversation.decisions[call.id]
        if not decision.approved:
            raise Denied(decision.reason)
        if decision.args is not None:
            final = spec.validate(repair(decision.args, spec.parameters))
            if await self._verdict(spec, call.id, final) == "deny":
                raise Denied
            if call.id in journal.conversation.unanswered:
                note = f"The user changed the arguments of {spec.name} to: {decision.args}"
                await journal.record(Notice(*journal.source, note))
            return final
        shown = journal.conversation.asked[call.id].args
        if as_json(final) != shown:
            # A default such as the current time has moved since the question was asked.
            final = spec.validate(shown)
            if as_json(final) != shown:
                raise ToolError("The tool changed after this call was approved. Call it again.")
        return final


def decided(journal: Journal, call: PendingCall, decision: object) -> ApprovalDecided:
    """Return the event for a decision, or raise UsageError if it is not one."""
    about = (*journal.source, call.id, call.tool_name)
    if isinstance(decision, bool):
        return ApprovalDecided(*about, decision)
    if isinstance(decision, Deny):
        return ApprovalDecided(*about, False, reason=as_json(decision.reason))
    if isinstance(decision, Approve):
        args = None if decision.args is None else as_json(dict(decision.args))
        return ApprovalDecided(*about, True, args, decision.remember)
    raise UsageError(f"A decision is True, False, Approve(...) or Deny(...), not {decision!r}.")


async def _preview(spec: ToolSpec, final: Json, ctx: Context[Any]) -> str | None:
    if spec.preview is None:
        return None
    try:
        preview = await perform(spec, spec.preview, final, ctx)
    except ToolError as error:  # An earlier call that is still waiting may yet make it work.
        preview = f"No preview: {error}"
    except Exception:
        log.exception("The preview of %r failed.", spec.name)
        return None
    return None if preview is None else well_formed(shorten(str(preview), _PREVIEW_CHARS))
