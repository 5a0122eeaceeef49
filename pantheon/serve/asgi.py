"""An agent as an ASGI app for many users, to mount in a site that has its own sign-in."""

# ruff: noqa: E402

import contextlib
import math
import os
import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote

from pantheon._runtime.lazy import require_extra

require_extra("asgi", "starlette")

from starlette import requests, routing
from starlette.types import Receive, Scope, Send

from pantheon._jobs.locations import JobsIn
from pantheon._launch.platforms import platform_agent
from pantheon._runtime.home import home
from pantheon.agent import Agent, describe
from pantheon.core.errors import UsageError
from pantheon.core.events import PendingCall
from pantheon.serve.guards import MAX_REQUEST_BYTES
from pantheon.serve.many_users import MakesWorkspace, refuse_shared_folders, require_workspaces
from pantheon.serve.web.http import HEADERS, RefusedError, Request, Response, until_either_ends
from pantheon.serve.web.lifetime import Lifetime
from pantheon.serve.web.limits import Limiter, Limits, LimitsChoice
from pantheon.serve.web.refusals import log_failures, refusal_for
from pantheon.serve.web.routes import ROUTES, not_found
from pantheon.serve.web.service import Route, Service
from pantheon.serve.web.sign_in import SignIn, checked_origins
from pantheon.serve.web.tallies import Tallies
from pantheon.serve.web.views import HiddenTools

__all__ = ["App", "Limits", "asgi_app"]


def asgi_app(
    agent: Agent,
    *,
    user: Callable[[requests.Request], Any],
    deps: Callable[[requests.Request], Any] | None = None,
    may_approve: Callable[[requests.Request, PendingCall], Any] | None = None,
    may_review: Callable[[requests.Request, str], Any] | None = None,
    show_internals: Callable[[requests.Request], Any] | bool = False,
    allow_origins: Iterable[str] = (),
    folder: str | os.PathLike[str] | None = None,
    limits: LimitsChoice = Limits(),  # noqa: B008
    shutdown_seconds: float = 25,
) -> "App":
    """Return an ASGI app that serves an agent, with each user's conversations and files apart.

    Each function takes the Starlette request, and may be sync or async.

    Args:
        agent: It is left as it was. Here, it asks before `write`, `execute` and `desktop` calls.
        user: Returns the id of whoever is signed in. None gives 401.
        deps: Returns what the tools of a run find in `ctx.deps`.
        may_approve: Says whether this person may let a waiting call run. By default nobody may.
        may_review: Says whether they may do that for the user named, and not only for themselves.
        show_internals: Who sees instructions, tool definitions and the text of errors.
        allow_origins: Other sites whose pages may call it, such as `https://app.example.org`.
        folder: Holds a workspace for each user. By default, one under `PANTHEON_HOME`.
        limits: What each user may use, or a function from a user's id to their `Limits`.
        shutdown_seconds: How long runs may go on after SIGTERM, before they are stopped.
    """
    if not isinstance(agent, Agent):
        raise UsageError(f"`asgi_app` takes an Agent, not {agent!r:.80}.")
    if not (isinstance(shutdown_seconds, int | float) and 0 <= shutdown_seconds < math.inf):
        raise UsageError(f"`shutdown_seconds` is a number from 0 up, not {shutdown_seconds!r:.80}.")
    origins = checked_origins(allow_origins)
    hidden = HiddenTools(describe(agent).tools(delegated=True))
    sign_in = SignIn(user, deps, may_approve, may_review, show_internals, origins, hidden.names)
    refuse_shared_folders(agent)
    # Each agent has a platform of its own, and so its own default store, and its own jobs.
    platform = "asgi-" + re.sub(r"[^\w-]", "_", describe(agent).name)[:60]
    limiter = Limiter(limits)
    rules = [require_workspaces(agent), hidden, MakesWorkspace(), limiter, JobsIn()]
    served = platform_agent(platform, agent=agent, middleware=rules, on_event=log_failures)
    limiter.tallies = Tallies(describe(served).store, platform)
    files = home() / platform if folder is None else Path(folder).expanduser().absolute()
    service = partial(
        Service, served, platform=platform, folder=files, needs_owner=bool(deps), limiter=limiter
    )
    return App(Lifetime(service, shutdown_seconds), sign_in)


class App:
    """What `asgi_app` returns. It starts with its lifespan, or else at its first request."""

    def __init__(self, lifetime: Lifetime, sign_in: SignIn) -> None:
        self._lifetime, self._sign_in = lifetime, sign_in
        self._routes = [(routing.Route(r.path, self, methods=r.methods), r) for r in ROUTES]

    @contextlib.asynccontextmanager
    async def lifespan(self, _site: object = None) -> AsyncIterator[None]:
        """Start now, and close when the block ends. Give it to the site as `lifespan=`."""
        async with self._lifetime.spanning():
            yield

    async def aclose(self) -> None:
        """End the runs, the streams and the jobs, and close the agent."""
        await self._lifetime.close()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await routing.Router(lifespan=self.lifespan)(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            route, params = self._route(scope)
            raw = requests.Request({**scope, "path_params": params}, receive)
            await _send(await self._answer(route, raw), scope["method"], receive, send)

    def _route(self, scope: Scope) -> tuple[Route, dict[str, Any]]:
        """Return the row of the table and the parts of the path, or a route that says why not."""
        allowed = []
        for pattern, route in self._routes:
            match, found = pattern.matches(scope)
            if match is routing.Match.FULL:
                return route, found["path_params"]
            if match is routing.Match.PARTIAL:
                allowed += route.methods
        root = scope.get("root_path", "")
        refusal, body = not_found(scope["path"], root.rstrip("/"))
        if allowed:
            refusal = RefusedError(405, "Method Not Allowed.", {"Allow": ", ".join(allowed)})
        elif scope["path"] in (root, ""):
            # The page's addresses are relative, so it needs the slash.
            refusal = RefusedError(307, "The page has moved.", {"Location": f"{quote(root)}/"})

        async def refuse(_: Service, __: Request) -> Response:
            raise refusal

        route = Route(scope["method"], "", refuse, is_static=True, error_body=body)
        return route, scope.get("path_params", {})

    async def _answer(self, route: Route, raw: requests.Request) -> Response:
        async def admitted() -> Request:
            caller = await self._sign_in.caller(raw, is_static=route.is_static)
            parts = (raw.path_params, raw.query_params, raw.headers, _content(raw))
            root = quote(raw.scope.get("root_path", "").rstrip("/"))
            return Request(
                caller, *parts, MAX_REQUEST_BYTES, root, partial(_until_gone, raw.receive)
            )

        try:
            service = await self._lifetime.service()
        except Exception as error:  # As when the store cannot be opened.
            return route.refuse(refusal_for(error, sees_internals=False))
        return await service.answer(route, admitted)


async def _content(raw: requests.Request) -> AsyncIterator[bytes]:
    try:
        async for piece in raw.stream():
            yield piece
    except requests.ClientDisconnect:
        raise RefusedError(400, "The request was cut short.") from None


async def _send(response: Response, method: str, receive: Receive, send: Send) -> None:
    body, headers = response.body, {**HEADERS, **response.headers}
    if isinstance(body, bytes) and response.status != 204:
        headers["Content-Length"] = str(len(body))
    encoded = [(key.lower().encode(), value.encode("latin-1")) for key, value in headers.items()]
    await send({"type": "http.response.start", "status": response.status, "headers": encoded})
    if isinstance(body, bytes):
        await send({"type": "http.response.body", "body": b"" if method == "HEAD" else body})
        return
    async with contextlib.aclosing(body):
        if method == "HEAD":
            await send({"type": "http.response.body"})
            return
        # Not Starlette's response: it would notice that a client has left only at the next write.
        await until_either_ends(_write(body, send), _until_gone(receive))


async def _write(chunks: AsyncGenerator[bytes, None], send: Send) -> None:
    async for chunk in chunks:
        try:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        except OSError:  # The client has left.
            return
    await send({"type": "http.response.body"})


async def _until_gone(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
