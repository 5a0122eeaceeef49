"""Who may decide a waiting call."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from pantheon.agent import Agent, describe
from pantheon.core.errors import did_you_mean
from pantheon.core.events import PendingCall
from pantheon.pipeline.policy import Approve, Decision, Deny
from pantheon.serve.web.callers import Caller, always
from pantheon.serve.web.chats import Chats
from pantheon.serve.web.http import RefusedError
from pantheon.serve.web.views import is_named

CLIENT = "pantheon.client"
"""The toolset of the tools that a client declares, and runs itself."""


def is_question(agent: Agent, call: PendingCall) -> bool:
    """Say whether a call is for the user to answer. Other external calls wait for the program."""
    if not call.external:
        return False
    # A factory's tools are not known in advance, so the toolset's default name counts too.
    if call.toolset == CLIENT or is_named(call.toolset, "AskUserToolSet"):
        return True
    return call.tool_name == "ask_user" or any(
        (spec.toolset, spec.name) == (call.toolset, call.tool_name)
        for spec in describe(agent).tools(delegated=True)
        if "ask_user" in spec.former_names
    )


async def rights_over(agent: Agent, caller: Caller, call: PendingCall) -> dict[str, bool]:
    """Say whether its owner may let a call go ahead as it stands, and later ones like it."""
    may = is_question(agent, call) or await caller.may_approve(call)
    always_too = may and not call.external and await _may_approve_any(caller, call)
    return {"may_approve": may, "may_remember": always_too}


async def check_decisions(
    chats: Chats, caller: Caller, session_id: str, decisions: Mapping[str, Decision]
) -> None:
    """Refuse unless a conversation's owner may make all these decisions. They may always deny."""
    if not decisions or caller.may_approve is always:
        return
    session = await chats.agent.session(session_id, user=caller.user)
    pending = {call.id: call for call in session.pending}
    for call_id, decision in decisions.items():
        # It might begin to wait before the decision is stored, with nobody asked about it.
        if (call := pending.get(call_id)) is None:
            advice = did_you_mean(call_id, pending) or " It may be decided already."
            raise RefusedError(409, f"No call {call_id[:80]!r} is pending.{advice}")
        if not (decision is False or isinstance(decision, Deny) or is_question(chats.agent, call)):
            await check_approval(caller, call, decision)


async def check_approval(caller: Caller, call: PendingCall, decision: Decision) -> None:
    """Refuse unless the caller may approve every call that a decision lets run."""
    name = call.tool_name
    if not await caller.may_approve(call):
        raise RefusedError(
            403, f"You may not approve {name}. Wait for someone who may, or deny it."
        )
    if not isinstance(decision, Approve):
        return
    if decision.args is not None:
        # One that is left out would get its default, which the rule would not see.
        if missing := call.args.keys() - decision.args.keys():
            raise RefusedError(400, f"Edited arguments must be whole. `{min(missing)}` is missing.")
        if not await caller.may_approve(replace(call, args=dict(decision.args), preview=None)):
            raise RefusedError(403, f"You may not approve {name} with these arguments.")
    if decision.remember and not await _may_approve_any(caller, call):
        raise RefusedError(403, f"You may approve this call, but not all later ones to {name}.")


async def _may_approve_any(caller: Caller, call: PendingCall) -> bool:
    """A grant covers calls with other arguments, so the rule must say yes without reading them."""
    unknown: Any = _Unknown()
    approved = await caller.may_approve(replace(call, args=unknown, preview=unknown))
    return approved and not unknown.was_read


def is_yet_to_be_made(call: object) -> bool:
    """Say whether a rule was asked about later calls, whose arguments it may well stumble on."""
    return isinstance(call, PendingCall) and isinstance(call.args, _Unknown)


class UnknownArgumentsError(Exception):
    """A rule read the arguments of calls that have yet to be made."""


class _Unknown(Mapping[str, Any]):
    was_read = False

    def __getitem__(self, key: str) -> Any:
        self._refuse()

    def __iter__(self) -> Iterator[str]:
        self._refuse()

    def __len__(self) -> int:
        self._refuse()

    def __repr__(self) -> str:
        self._refuse()

    def _refuse(self) -> NoReturn:
        self.was_read = True
        raise UnknownArgumentsError
