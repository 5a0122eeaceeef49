"""The routes with which staff find and decide other users' waiting calls, and nothing else."""

import hashlib
import json
import logging
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any

from pydantic import Field

from pantheon.agent import describe
from pantheon.core import events as ev
from pantheon.core.errors import FormatError, SessionError
from pantheon.core.messages import Json
from pantheon.pipeline.policy import Answer, Approve, Decision, Deny
from pantheon.serve.web.approvals import check_approval, is_question
from pantheon.serve.web.callers import Caller, always
from pantheon.serve.web.http import API, Body, RefusedError, Request, Response, json_response
from pantheon.serve.web.service import Route, Service
from pantheon.serve.web.views import pending_view, question_view
from pantheon.session.store import SessionInfo, is_delegated
from pantheon.session.store_client import StoreClient

log = logging.getLogger("pantheon")

_READ_AT_ONCE = 1000


class _Review(Body):
    approved: bool
    reason: str | None = Field(None, max_length=10_000)
    args: dict[str, Any] | None = None
    answer: Any = None

    def decision(self) -> Decision:
        if not self.approved:
            return Deny(self.reason or None)
        return Answer(self.answer) if "answer" in self.model_fields_set else Approve(self.args)


async def _list(service: Service, request: Request) -> Response:
    offset, limit = request.page()
    found: list[Json] = []
    async with aclosing(_paused(service, request.caller)) as conversations:
        async for info in conversations:
            for key, asked in (await _waiting(service, request.caller, info)).items():
                about = {"id": key, "user": info.user, "time": asked.time}
                question = {"question": question_view(asked.call, request.caller)}
                found.append(about | pending_view(asked.call) | question)
            if len(found) > offset + limit:
                break
    more = len(found) > offset + limit
    return json_response({"approvals": found[offset : offset + limit], "more": more})


async def _decide(service: Service, request: Request) -> Response:
    caller = request.caller
    info, call = await _find(service, caller, request.params["approval"])
    review = await request.body(_Review)
    caller.check_rate({call.id: review.decision()})
    if review.approved:
        await check_approval(caller, call, review.decision())
    # Sending the body can take any time, and by now the id of the call may be another's.
    await _find(service, caller, request.params["approval"])
    decisions, is_own = {call.id: review.decision()}, info.user == caller.user
    owner = Caller(info.user, caller.deps if is_own else None, always)
    service.enter_workspace(owner)
    if resumed := is_own or not service.needs_owner:
        await service.runs.resume(owner, info.id, decisions)
    else:
        async with service.chats.lock(info.id):
            await service.chats.talk(owner, info.id).decide(decisions)
    verb = "approved" if review.approved else "denied"
    log.info("%r %s the call %r in the conversation %r.", caller.user, verb, call.id, info.id)
    return json_response({"resumed": resumed})


async def _find(service: Service, caller: Caller, key: str) -> tuple[SessionInfo, ev.PendingCall]:
    store, session_id = service.chats.store, ""
    with suppress(ValueError):
        session_id = urlsafe_b64decode(key.partition(".")[0] + "==").decode()
    info = await store.info(session_id) if session_id.isprintable() else None
    if (
        info is None
        or not await _may_review(caller, info.user)
        or await is_delegated(store, info.id)
        or (asked := (await _waiting(service, caller, info)).get(key)) is None
    ):
        raise RefusedError(404, "No such call waits for you. It may be decided already.")
    return info, asked.call


async def _paused(service: Service, caller: Caller) -> AsyncGenerator[SessionInfo, None]:
    """Yield the paused conversations whose calls the caller may review, last used first."""
    store, after = StoreClient(service.chats.store), None
    user = ... if caller.may_review else caller.user
    allowed: dict[str | None, bool] = {}
    while page := await store.page(user=user, status="paused", after=after, limit=_READ_AT_ONCE):
        for info in page:
            if info.user not in allowed:
                allowed[info.user] = await _may_review(caller, info.user)
            if allowed[info.user]:
                yield info
        after = (page[-1].updated, page[-1].id)


async def _may_review(caller: Caller, owner: str | None) -> bool:
    if owner == caller.user:
        return True
    return owner is not None and caller.may_review is not None and await caller.may_review(owner)


async def _waiting(
    service: Service, caller: Caller, info: SessionInfo
) -> dict[str, ev.ApprovalRequested]:
    """Return the calls of a conversation that the caller may approve, by their keys."""
    if info.agent != describe(service.agent).name:  # Another app has the same store.
        return {}
    try:
        session = await service.agent.session(info.id, user=info.user)
    except (SessionError, FormatError):  # Just deleted, or damaged.
        return {}
    asked = {e.call.id: e for e in session.events if isinstance(e, ev.ApprovalRequested)}
    return {
        _key(info.id, asked[call.id]): asked[call.id]
        for call in session.pending
        if not is_question(service.agent, call) and await caller.may_approve(call)
    }


def _key(session_id: str, asked: ev.ApprovalRequested) -> str:
    """Name the very call that was shown. A deleted conversation's ids may be used again."""
    shown = json.dumps([asked.time, pending_view(asked.call)], sort_keys=True)
    conversation = urlsafe_b64encode(session_id.encode()).decode().rstrip("=")
    return f"{conversation}.{hashlib.sha256(shown.encode()).hexdigest()[:32]}"


ROUTES = [
    Route("GET", f"{API}/approvals", _list),
    Route("POST", f"{API}/approvals/{{approval}}", _decide, rate="unless denying"),
]
