"""From a Starlette request to its `Caller`, by the functions that a site gave `asgi_app`."""

import inspect
import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from starlette.exceptions import HTTPException
from starlette.requests import Request

from pantheon.core.errors import UsageError
from pantheon.serve.web.approvals import is_yet_to_be_made
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.http import RefusedError
from pantheon.toolset.functions import call_either

log = logging.getLogger("pantheon")

_ORIGIN = re.compile(r"https?://[^/?#*\s]+")
_PARAMETERS = {
    "user": ["request"],
    "deps": ["request"],
    "may_approve": ["request", "call"],
    "may_review": ["request", "user"],
}


@dataclass(frozen=True, slots=True)
class SignIn:
    """The arguments of `asgi_app` that say who may do what."""

    user: Callable[..., Any]
    deps: Callable[..., Any] | None
    may_approve: Callable[..., Any] | None
    may_review: Callable[..., Any] | None
    show_internals: Callable[..., Any] | bool
    origins: frozenset[str]
    hidden_tools: frozenset[str]

    def __post_init__(self) -> None:
        for name in _PARAMETERS:
            given = getattr(self, name)
            if not callable(given) and (given is not None or name == "user"):
                raise UsageError(f"`{name}` takes a function of the request, not {given!r:.80}.")
            if given is not None:
                _check_parameters(name, given, *_PARAMETERS[name])
        if self.may_review and not self.may_approve:
            raise UsageError("`may_review` needs `may_approve`, which says which calls.")

    async def caller(self, request: Request, *, is_static: bool) -> Caller:
        """Return who sent a request, or refuse it."""
        if self._is_from_another_site(request, is_static):
            raise RefusedError(403, "Requests from other sites are refused.")
        try:
            user = _name(await call_either(self.user, request))
            if is_static:
                return Caller(user)
            deps = None if self.deps is None else await call_either(self.deps, request)
        except HTTPException as error:
            raise RefusedError(error.status_code, str(error.detail), error.headers) from error
        internals = self.show_internals
        return Caller(
            user,
            deps,
            may_approve=partial(_says_yes, self.may_approve, request),
            may_review=partial(_says_yes, self.may_review, request) if self.may_review else None,
            sees_internals=await _says_yes(internals, request)
            if callable(internals)
            else internals is True,
            hidden_tools=self.hidden_tools,
        )

    def _is_from_another_site(self, request: Request, is_static: bool) -> bool:
        """A browser sends the site's cookies with these too, so a sign-in proves nothing."""
        headers = request.headers
        origin = headers.get("origin", "").lower()
        if origin in self.origins:
            return False
        # Browsers send it over HTTPS and to loopback. Unlike `Host`, proxies leave it alone.
        if site := headers.get("sec-fetch-site"):
            is_link = is_static and headers.get("sec-fetch-dest") == "document"
            return site not in ("same-origin", "none") and not is_link
        return bool(origin) and origin.partition("://")[2] != headers.get("host", "").lower()


def _check_parameters(name: str, function: Callable[..., Any], *given: str) -> None:
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):  # One that is written in C may have none.
        return
    try:
        signature.bind(*given)
    except TypeError:
        raise UsageError(
            f"`{name}` is called as {name}({', '.join(given)}). Give it those parameters."
        ) from None


def checked_origins(given: Iterable[str]) -> frozenset[str]:
    origins = [given] if isinstance(given, str) else list(given)
    for each in origins:
        if not (isinstance(each, str) and _ORIGIN.fullmatch(each.lower().rstrip("/"))):
            raise UsageError(f"{each!r} is not an origin. Write it like https://app.example.org.")
    return frozenset(each.lower().rstrip("/") for each in origins)


def _name(user: object) -> str:
    if user is None or user is False or user == "":
        raise RefusedError(401, "Sign in first.")
    # The text of any other object may be the same for two people, or for all who are signed out.
    if user is True or not isinstance(user, str | int | UUID):
        raise TypeError(f"`user` returned a {type(user).__name__}. Return the user's id, or None.")
    return str(user)


async def _says_yes(rule: Callable[..., Any] | None, *given: object) -> bool:
    try:
        answer = rule and await call_either(rule, *given)
        if answer and answer is not True:  # Such as `Deny()`, or a method that was not called.
            raise TypeError(f"Return True or False, not {answer!r:.80}.")
        return answer is True
    except HTTPException:
        return False
    except Exception:
        if not is_yet_to_be_made(given[-1]):
            log.exception("A rule of `asgi_app` raised an exception, which counts as a no.")
        return False
