"""Requests and responses, apart from any server library."""

import asyncio
import json
from codecs import BOM_UTF8
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pantheon.core.errors import PantheonError, UsageError
from pantheon.serve.guards import check_size, declared_bytes
from pantheon.serve.web.callers import Caller

API = "/api/v1"
CONVERSATION = f"{API}/conversations/{{id}}"
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
"""What every response carries, unless it has its own."""

_MAX_PAGE = 1000
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode

M = TypeVar("M", bound=BaseModel)


class RefusedError(PantheonError):
    """A request is not served. Its text is for whoever sent it, so it holds nothing internal."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status, self.headers = status, dict(headers or {})


class Body(BaseModel):
    # Strict, so that "false" can never approve a call.
    model_config = ConfigDict(extra="forbid", strict=True)


async def _forever() -> None:
    await asyncio.Future()


@dataclass(frozen=True, slots=True)
class Request:
    """A request that has passed the guards.

    Attributes:
        params: The parts of the path that the route names, such as `id`.
        headers: They answer to lower-case names.
        content: The body, as it arrives. `read` and `body` use it up.
        max_bytes: The largest body that is read.
        root: The path that the app is mounted under, with no slash at its end.
        until_gone: Once the body is read, waits for the client to leave. A server that cancels
            the handler then has no need of it.
    """

    caller: Caller
    params: Mapping[str, str]
    query: Mapping[str, str]
    headers: Mapping[str, str]
    content: AsyncIterable[bytes]
    max_bytes: int
    root: str = ""
    until_gone: Callable[[], Coroutine[Any, Any, None]] = _forever

    async def read(self) -> bytes:
        data = bytearray()
        self._check_size(declared_bytes(self.headers))
        try:
            async for piece in self.content:
                data += piece
                self._check_size(len(data))
        finally:
            if isinstance(self.content, AsyncGenerator):  # It may hold the place of a run.
                await self.content.aclose()
        return bytes(data)

    async def body(self, kind: type[M]) -> M:
        """Return the JSON body, validated."""
        try:
            return kind.model_validate_json((await self.read()).removeprefix(BOM_UTF8) or b"{}")
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))[:200]
            subject = f"`{where}`" if where else "The body"
            keys = ", ".join(kind.model_fields)
            raise RefusedError(
                400, f"{subject}: {first['msg']}. Send a JSON object, whose keys may be: {keys}."
            ) from error

    def count(self, key: str, default: int) -> int:
        """Return a whole number from the query."""
        text = self.query.get(key, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise UsageError(f"`{key}` must be a whole number, 0 or more.")
        return int(text)

    def page(self) -> tuple[int, int]:
        """Return the `offset` and the `limit` of a list."""
        return self.count("offset", 0), min(self.count("limit", 50), _MAX_PAGE)

    def choice(self, key: str, *choices: str) -> str:
        """Return one of `choices` from the query, by default the first."""
        if (text := self.query.get(key, choices[0])) not in choices:
            raise UsageError(f"`{key}` must be one of: {', '.join(choices)}.")
        return text

    def _check_size(self, size: int) -> None:
        if refusal := check_size(size, self.max_bytes):
            raise RefusedError(refusal.status, refusal.reason)


@dataclass(frozen=True, slots=True)
class Response:
    """An answer. A generator as its body is sent as it comes, and closed if the client leaves.

    By then the status has gone out, so a handler refuses before it returns. A generator that has
    not begun is closed without running its `finally`, so it must hold nothing until it begins.
    """

    status: int = 204
    body: bytes | AsyncGenerator[bytes, None] = b""
    headers: Mapping[str, str] = field(default_factory=dict)


def json_response(
    data: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return text_response(_strict_json(data), "application/json", status, headers)


def text_response(
    text: str, media_type: str, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    kind = {"Content-Type": f"{media_type}; charset=utf-8"}
    return Response(status, text.encode(), {**kind, **(headers or {})})


def event_stream(
    chunks: AsyncGenerator[bytes, None], headers: Mapping[str, str] | None = None
) -> Response:
    # The second header keeps nginx from holding events back.
    kind = {"Content-Type": "text/event-stream", "X-Accel-Buffering": "no"}
    return Response(200, chunks, {**kind, **(headers or {})})


def event_frame(data: Any) -> str:
    """Return one server-sent event."""
    return f"data: {_strict_json(data)}\n\n"


def _strict_json(data: Any) -> str:
    """A `Saved` field may hold NaN or Infinity. Browsers read neither, so they go as text."""
    try:
        return _encode(data)
    except ValueError:
        return _encode(json.loads(json.dumps(data), parse_constant=str))


async def until_either_ends(*work: Coroutine[Any, Any, None]) -> None:
    """Do two things at once, such as answering and watching for the client to leave."""
    async with asyncio.TaskGroup() as tasks:
        one, other = map(tasks.create_task, work)
        one.add_done_callback(lambda _: other.cancel())
        other.add_done_callback(lambda _: one.cancel())
