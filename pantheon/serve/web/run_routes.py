"""The routes that resume, follow and stop runs. docs/web-app.md describes them."""

from pantheon.core.errors import UsageError
from pantheon.core.positions import Position
from pantheon.pipeline.policy import Answer
from pantheon.serve.web.bodies import Resumption
from pantheon.serve.web.http import (
    CONVERSATION,
    Request,
    Response,
    event_stream,
    json_response,
)
from pantheon.serve.web.service import Route, Service


async def _resume(service: Service, request: Request) -> Response:
    body = await request.body(Resumption)
    decisions = {call_id: verdict.decision() for call_id, verdict in body.decisions.items()}
    decisions |= {call_id: Answer(value) for call_id, value in body.answers.items()}
    request.caller.check_rate(decisions)
    return _accepted(await service.runs.resume(request.caller, request.params["id"], decisions))


async def _stop(service: Service, request: Request) -> Response:
    await service.runs.stop(request.caller, request.params["id"])
    return Response()


async def _events(service: Service, request: Request) -> Response:
    feed = service.runs.feed(request.params["id"])
    info = await service.chats.find(request.caller, request.params["id"])
    after = Position.parse(request.headers.get("last-event-id") or request.query.get("after", "0"))
    if after.logged > info.length:
        raise UsageError(f"There is no event {after}: the log ends at {info.length}.")
    follow = request.choice("follow", "true", "false") == "true"
    return event_stream(feed.read(after, follow=follow, caller=request.caller))


def _accepted(after: Position) -> Response:
    return json_response({"after": str(after)}, 202)


ROUTES = [
    Route("POST", f"{CONVERSATION}/resume", _resume, rate="unless denying"),
    Route("POST", f"{CONVERSATION}/stop", _stop, rate="free"),
    Route("GET", f"{CONVERSATION}/events", _events),
]
