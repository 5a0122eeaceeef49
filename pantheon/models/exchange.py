"""One HTTP request to a model, and the reading of its answer."""

import asyncio
import io
from collections.abc import Callable
from typing import Any

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from pantheon.core.errors import ModelError
from pantheon.core.messages import Reply
from pantheon.core.text import shorten
from pantheon.models.apis.reader import Reader
from pantheon.models.connections import Connections, proxy_for
from pantheon.models.endpoint import Endpoint
from pantheon.models.errors import BrokenReplyError, ProviderError, UnavailableError, judge
from pantheon.models.listener import Listener
from pantheon.models.sse import EventParser, ServerEvent
from pantheon.models.wire_json import load

MAX_REPLY_BYTES = 256 * 2**20
_MAX_ERROR_BYTES = 2**20
_LARGE_BODY = 2**20  # Above this, aiohttp warns unless it may send the body in pieces.
_LINGER_SECONDS = 0.5
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError)


class Line:
    """The way to one server."""

    def __init__(self, endpoint: Endpoint, headers: dict[str, str], timeout: float) -> None:
        self._address, self._timeout = endpoint.address, timeout
        self._url = URL(endpoint.url.geturl()).with_user(None)
        self._headers = CIMultiDict(headers)
        self._proxy = proxy_for(endpoint.url)
        self.connections = Connections()

    async def exchange(self, body: bytes, reader: Reader, listener: Listener) -> Reply:
        """Send `body` once, and return the whole reply or raise ModelError."""
        failure: ModelError | None = None
        try:
            async with (
                self.connections.pool() as session,
                asyncio.timeout(self._timeout) as deadline,
                session.post(
                    self._url,
                    data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                    headers=self._headers,
                    proxy=self._proxy,
                    allow_redirects=False,  # A redirect would take the key along.
                ) as response,
            ):
                if response.status >= 300:
                    raise await _refusal(response)
                await self._receive(response.content, reader, listener, deadline)
        except (aiohttp.ClientError, TimeoutError) as error:
            # Not chained: aiohttp's errors carry the request's headers, and so the key.
            failure = self._translate(error)
        if failure and not reader.ended:
            raise failure
        if not reader.whole:
            raise BrokenReplyError("the reply ended before it was complete")
        try:
            return reader.reply()
        except _WRONG_SHAPE as error:
            raise _unreadable(error) from error

    async def _receive(
        self,
        content: aiohttp.StreamReader,
        reader: Reader,
        listener: Listener,
        deadline: asyncio.Timeout,
    ) -> None:
        # Servers mislabel their bodies, and some stream or not whatever was asked.
        chunk = b""
        while len(chunk) < 4 and (more := await content.readany()):
            chunk = (chunk + more).removeprefix(b"\xef\xbb\xbf").lstrip()
        if chunk.startswith(b"<"):
            raise ProviderError(f"{self._address} sent a web page. Check the base URL")
        if chunk.startswith((b"{", b"[")):
            _take(reader.read_body, await _read_up_to(MAX_REPLY_BYTES, content, chunk))
            return
        events, now = EventParser(), asyncio.get_running_loop().time
        while True:
            completed = events.feed(chunk) if chunk else events.close()
            for event in completed:
                listener.hear(_take_event(reader, event))
            if not chunk:
                return
            if content.total_bytes > MAX_REPLY_BYTES:
                raise _too_large()
            if completed:  # Reading to the end, if it comes soon, keeps the connection usable.
                deadline.reschedule(now() + (_LINGER_SECONDS if reader.ended else self._timeout))
            chunk = await content.readany()

    def _translate(self, error: Exception) -> ModelError:
        through = " through the proxy" if self._proxy else ""
        if isinstance(error, aiohttp.ClientSSLError):
            return ProviderError(
                f"TLS failed with {self._address} ({error}). "
                "For a private certificate authority, set SSL_CERT_FILE"
            )
        if isinstance(error, aiohttp.ClientHttpProxyError):
            return ProviderError(f"the proxy answered {error.status} for {self._address}")
        if isinstance(error, aiohttp.InvalidURL):
            return ProviderError(f"{self._address}, or the proxy for it, is not a valid address")
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
            return UnavailableError(
                f"{self._address} cannot be reached{through} ({error}). "
                "Check the address, and that the server is running"
            )
        if isinstance(error, TimeoutError):
            return UnavailableError(
                f"nothing came from {self._address} for {self._timeout:g} s. "
                "For a slow model, raise timeout="
            )
        return BrokenReplyError(f"the connection to {self._address} broke ({type(error).__name__})")


def _take_event(reader: Reader, event: ServerEvent) -> str:
    if event.name == "error":
        raise judge(_decoded(event.data))
    if event.data.strip() == b"[DONE]":
        reader.read_done()
    elif not reader.ended and event.name != "ping":
        return _take(reader.read_event, event.data) or ""
    return ""


def _take(read: Callable[[Any], str | None], data: bytes) -> str | None:
    try:
        value = load(data)
        if isinstance(value, list) or value.get("error") or value.get("type") == "error":
            raise judge(value)
        text = read(value)
        if not isinstance(text, str | None):
            raise TypeError("its text is not a string")
        return text
    except _WRONG_SHAPE as error:
        raise _unreadable(error, data) from error


def _unreadable(error: Exception, data: bytes = b"") -> BrokenReplyError:
    sample = f": {data[:_MAX_ERROR_BYTES].decode(errors='replace')}" if data else ""
    return BrokenReplyError(f"the reply is unreadable ({shorten(repr(error), 80)}){sample}")


def _too_large() -> ProviderError:
    return ProviderError(f"the reply is larger than {MAX_REPLY_BYTES // 2**20} MB")


async def _refusal(response: aiohttp.ClientResponse) -> ModelError:
    if response.status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        return judge(f"it redirects to {target}. Put that in the base URL", response.status)
    try:
        body = _decoded(await _read_up_to(_MAX_ERROR_BYTES, response.content))
    except (aiohttp.ClientError, ProviderError):
        body = None
    return judge(body or response.reason, response.status, response.headers)


async def _read_up_to(limit: int, content: aiohttp.StreamReader, start: bytes = b"") -> bytes:
    chunks = [start]
    while not content.at_eof():
        chunks.append(await content.readany())
        if content.total_bytes > limit:
            raise _too_large()
    return b"".join(chunks)


def _decoded(data: bytes) -> object:
    try:
        return load(data)
    except ValueError:
        return data.decode(errors="replace")
