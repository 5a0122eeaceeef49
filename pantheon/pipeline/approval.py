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
from pantheon.core.messages import Json, ToolCall
from pantheon.pipeline.binding import Binding
from pantheon.pipeline.policy import Answer, Approve, Approver, Deny, Policy, judge
from pantheon.pipeline.rendering import NULL, as_json
from pantheon.pipeline.repair import repair
from pantheon.session.journal import Journal
from pantheon.session.log import DENIED
from pantheon.toolset.context import Context
from pantheon.toolset.functions import call_either
from pantheon.toolset.spec import Action, ToolSpec

log = logging.getLogger("pantheon")

_CHANGED = "The tool changed after this call was approved, so it did not run. Call it again."
NOBODY = "Nobody is there to answer. Go on without it, or say in your reply what you need."


class Denied(Exception):  # noqa: N818
    """The call must not run."""

    def __init__(self, reason: str | None = None) -> None:
        super().__init__(f"{DENIED}: {reason}" if reason else DENIED)


class Gate:
    """Applies one run's policies, and puts one question at a time.

    Args:
        rulings: Each policy with whoever answers what it asks. The first that asks is answered.
        approver: Answers a question that an earlier run left open.
        turn: Held while someone is asked. Delegated runs share their caller's.
    """

    def __init__(
        self,
        journal: Journal,
        rulings: Sequence[tuple[Policy, Approver | None]],
        approver: Approver | None,
        turn: asyncio.Lock,
    ) -> None:
        self._journal, self._rulings, self._approver, self._turn = journal, rulings, approver, turn
        self.binding = Binding(journal, asks=bool(rulings))

    def lets_through(self, spec: ToolSpec) -> bool:
        """Say whether it is plain, from names alone, that no policy stops a call to the tool."""
        rules = (rule for policy, _ in self._rulings for rule in (*policy.deny, *policy.ask))
        return all(isinstance(rule, str) and rule not in spec.names for rule in rules)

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
            ToolError: The approved arguments cannot be used, or things are not as was shown.
        """
        conversation = self._journal.log
        askers = await self._askers(spec, call.id, final) if self._rulings else []
        was_asked = call.id in conversation.asked
        if not (askers or was_asked):
            return final
        if was_asked and conversation.asked[call.id].external:  # It is past this step.
            if not spec.external:
                raise ToolError(_CHANGED)
            return final
        if call.id not in conversation.decisions:
            from pantheon.pipeline.grants import is_granted

            with asking():
                async with self._turn:
                    grants = conversation.grants_of(self._journal.source[0])
                    if not was_asked and is_granted(grants, spec, final, ctx):
                        return final
                    approver = askers[0] if askers else self._approver
                    await self._ask(approver, spec, call, final, ctx, may_wait)
        if call.id not in conversation.decisions:
            return None
        approved = await self._as_approved(spec, call, final)
        is_edited = conversation.decisions[call.id].args is not None
        shown = conversation.asked[call.id]
        await self.binding.check(spec, shown, final if is_edited else approved, ctx)
        return approved

    async def answered(
        self,
        spec: ToolSpec,
        call: ToolCall,
        final: Json,
        *,
        may_wait: bool,
        asking: Callable[[], AbstractContextManager[object]],
    ) -> ToolSpec | None:
        """Return an external tool with its answer in place of its code, or None while it waits.

        Raises:
            Denied: The person would not answer.
            ToolError: There is no answer, and the call cannot wait for one.
        """
        journal, conversation = self._journal, self._journal.log
        pending = conversation.asked.get(call.id)
        if pending is None or not pending.external:
            if self._approver is None and not may_wait:
                raise ToolError(NOBODY)
            about = (call.id, spec.name, as_json(final), None, spec.effect, spec.toolset)
            pending = PendingCall(*about, external=True)
            await journal.record(ApprovalRequested(*journal.source, pending))
        if self._approver is not None:
            with asking():
                async with self._turn:
                    if call.id not in conversation.decisions:
                        await self._decide(self._approver, pending)
        if (decision := conversation.decisions.get(call.id)) is None:
            if may_wait:
                return None
            raise ToolError(NOBODY)
        if not decision.approved:
            raise Denied(decision.reason)

        async def give(*_: object) -> Any:
            return NULL if decision.answer is None else copy.deepcopy(decision.answer)

        return replace(spec, action=Action(give, is_async=True))

    async def consult(self, question: PendingCall) -> Json | None:
        """Ask about something that is no call, and so cannot pause. Return the agreed arguments."""
        if self._approver is None:
            raise ToolError("There is no approver to ask.")
        async with self._turn:
            decision = await self._answer(self._approver, question)
        assert decision is not None
        agreed = question.args if decision.args is None else decision.args
        return agreed if decision.approved else None

    async def _askers(self, spec: ToolSpec, call_id: str, final: Json) -> list[Approver | None]:
        """Return the approver of each policy that asks about a call. Raise Denied if one denies."""
        call = PendingCall(call_id, spec.name, dict(final), None, spec.effect, spec.toolset)
        try:
            verdicts = [(await judge(policy, spec, call), who) for policy, who in self._rulings]
        except Exception as error:
            log.exception("A policy rule raised, so the call to %r is denied.", spec.name)
            raise Denied from error
        if any(verdict == "deny" for verdict, _ in verdicts):
            raise Denied
        return [who for verdict, who in verdicts if verdict == "ask"]

    async def _ask(
        self,
        approver: Approver | None,
        spec: ToolSpec,
        call: ToolCall,
        final: Json,
        ctx: Context[Any],
        may_wait: bool,
    ) -> None:
        journal = self._journal
        if approver is None and not may_wait:
            log.warning("The call to %r needs approval, but there is no approver.", spec.name)
            raise Denied
        pending = journal.log.asked.get(call.id)
        if pending is None:
            from pantheon.pipeline.grants import grants_for

            preview, basis = await self.binding.show(spec, call.id, final, ctx)
            args = as_json(final)
            pending = PendingCall(call.id, spec.name, args, preview, spec.effect, spec.toolset)
            pending = replace(pending, grants=grants_for(spec, final, ctx))
            await journal.record(ApprovalRequested(*journal.source, pending, basis))
        if approver is not None:
            await self._decide(approver, pending)

    async def _decide(self, approver: Approver, pending: PendingCall) -> None:
        journal = self._journal
        if decision := await self._answer(approver, pending):
            async with journal.log.deciding:
                if pending.id not in journal.log.decisions:  # The first answer stands.
                    await journal.record(decision)

    async def _answer(self, approver: Approver, pending: PendingCall) -> ApprovalDecided | None:
        """Return None if a question got only a yes, as from an approver that allows everything."""
        shown = replace(pending, args=copy.deepcopy(pending.args))
        await asyncio.sleep(0)  # Lets the reader of a stream show what led up to the question.
        try:
            answer = await call_either(approver, shown)
            if pending.external and (answer is True or isinstance(answer, Approve)):
                return None
            return decision_event(self._journal, pending, answer)
        except Exception:
            log.exception("The approver failed, so the call to %r is denied.", pending.tool_name)
            return decision_event(self._journal, pending, False)

    async def _as_approved(self, spec: ToolSpec, call: ToolCall, final: Json) -> Json:
        journal = self._journal
        decision, shown = (
            journal.log.decisions[call.id],
            journal.log.asked[call.id],
        )
        if not decision.approved:
            raise Denied(decision.reason)
        if (shown.toolset, shown.effect) != (spec.toolset, spec.effect):
            raise ToolError(_CHANGED)
        approved, now = shown.args if decision.args is None else decision.args, as_json(final)
        if now == approved:
            return final
        if decision.args is None and (made := journal.log.unanswered.get(call.id)):
            rewritten = (key for key in now if call.args.get(key) != made.args.get(key))
            if any(now[key] != approved.get(key) for key in rewritten):  # By a middleware.
                raise ToolError(_CHANGED)
        # The approver changed something, or a default such as the time has moved. What still
        # agrees is taken as the model gave it, since the shown form of a secret is only a mask.
        given = {
            key: call.args[key] if key in call.args and now.get(key) == value else value
            for key, value in approved.items()
            if key in call.args or key not in now or now[key] != value
        }
        final = spec.validate(repair(given, spec.parameters))
        await self._askers(spec, call.id, final)
        if decision.args is None and as_json(final) != approved:
            raise ToolError(_CHANGED)
        if decision.args is not None and call.id in journal.log.unanswered:
            note = f"The user changed the arguments of {spec.name} to: {decision.args}"
            await journal.record(Notice(*journal.source, note))
        return final


def decision_event(journal: Journal, call: PendingCall, decision: object) -> ApprovalDecided:
    """Return the event for a decision, or raise UsageError if it is not one."""
    about = (*journal.source, call.id, call.tool_name)
    if call.external and isinstance(decision, Answer):
        return ApprovalDecided(*about, True, answer=as_json(decision.value))
    if call.external and not (decision is False or isinstance(decision, Deny)):
        raise UsageError(
            f"The call to {call.tool_name!r} waits for its result. Give Answer(value), or "
            f"Deny(...) to decline, not {decision!r:.80}."
        )
    if isinstance(decision, Answer):
        raise UsageError(
            f"The call to {call.tool_name!r} waits for approval, not for an Answer. "
            "Give True, False, Approve(...) or Deny(...)."
        )
    if isinstance(decision, bool):
        return ApprovalDecided(*about, decision)
    if isinstance(decision, Deny):
        return ApprovalDecided(*about, False, reason=as_json(decision.reason))
    if isinstance(decision, Approve):
        args = None if decision.args is None else as_json(dict(decision.args))
        if decision.remember == "similar":  # What was offered does not describe a changed command.
            kept = (each for each in call.grants if args in (None, call.args) or not each.command)
            return ApprovalDecided(*about, True, args, grants=tuple(kept))
        return ApprovalDecided(*about, True, args, decision.remember)
    raise UsageError(f"A decision is True, False, Approve(...) or Deny(...), not {decision!r}.")
