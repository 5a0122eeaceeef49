"""HTTP requests to a model's server, over connections that are pooled per event loop."""

import asyncio
import contextlib
import io
import threading
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable
from concurrent.futures import Future, wait
from time import monotonic
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from pantheon._runtime.loops import can_run, running_loop
from pantheon._runtime.proxies import proxy_setting
from pantheon.core.errors import ModelError
from pantheon.core.messages import Reply
from pantheon.core.text import shorten
from pantheon.models.apis.reader import Reader
from pantheon.models.endpoints import Endpoint
from pantheon.models.errors import BrokenReplyError, ProviderError, UnavailableError, classify_error
from pantheon.models.progress import report_wait
from pantheon.models.wire import EventParser, ServerEvent, TextRelay, load

if TYPE_CHECKING:
    from pantheon.models.apis.aws_events import AwsEventParser

_CLOSING_SECONDS = 2

SILENCE_SECONDS = 30
MAX_REPLY_BYTES = 256 * 2**20
_MAX_ERROR_BYTES = 2**20
_LARGE_BODY = 2**20  # Above this, aiohttp warns unless it may send the body in pieces.
_LINGER_SECONDS = 0.5
_WRONG_SHAPE = (LookupError, TypeError, AttributeError, ValueError, OverflowError)


class Pool:
    """One event loop's HTTP session. `async with` gives it, and keeps it open for the block."""

    def __init__(self, pools: "dict[asyncio.AbstractEventLoop, Pool]") -> None:
        self._loop = asyncio.get_running_loop()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=30),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=20),
        )
        self._users = 0
        self._retired = False
        self._keeper = _close_with_loop(self._session, pools)
        with contextlib.suppress(StopIteration):
            self._keeper.asend(None).send(None)

    async def __aenter__(self) -> aiohttp.ClientSession:
        self._users += 1
        return self._session

    async def __aexit__(self, *_: object) -> None:
        self._users -= 1
        if self._retired:
            await self._retire()

    async def close(self) -> None:
        """Close from any loop. Requests in flight finish first."""
        if self._loop is asyncio.get_running_loop():
            await self._retire()
        elif (closing := self.close_soon()) and can_run(self._loop):
            await asyncio.wait([asyncio.wrap_future(closing)], timeout=_CLOSING_SECONDS)

    def close_soon(self) -> "Future[None] | None":
        """Close from any thread, without waiting."""
        if self._loop.is_running():
            return asyncio.run_coroutine_threadsafe(self._retire(), self._loop)
        # The public `close` leaves a task on the loop, which may never run again.
        if connector := self._session.connector:
            connector._close()
        return None

    async def _retire(self) -> None:
        self._retired = True
        if not self._users and not self._session.closed:
            await self._keeper.aclose()


async def _close_with_loop(
    session: aiohttp.ClientSession, pools: dict[asyncio.AbstractEventLoop, Pool]
) -> AsyncGenerator[None, None]:
    # A loop closes its unfinished generators at shutdown, and has no other shutdown hook.
    loop = asyncio.get_running_loop()
    try:
        yield
    finally:
        if (pool := pools.get(loop)) and pool._session is session:
            del pools[loop]
        await session.close()


class Connections:
    """A model's connection pools, one for each event loop."""

    def __init__(self) -> None:
        self._pools: dict[asyncio.AbstractEventLoop, Pool] = {}
        weakref.finalize(self, _close_pools, self._pools)

    def pool(self) -> Pool:
        """Return the running loop's pool."""
        loop = asyncio.get_running_loop()
        pool = self._pools.get(loop)
        if pool is None:
            for other in list(self._pools):
                if other.is_closed() and (left := self._pools.pop(other, None)):
                    left.close_soon()
            pool = self._pools[loop] = Pool(self._pools)
        return pool

    async def close(self) -> None:
        for loop in list(self._pools):
            if pool := self._pools.pop(loop, None):
                await pool.close()


def _close_pools(pools: dict[asyncio.AbstractEventLoop, Pool]) -> None:
    closing = [future for pool in list(pools.values()) if (future := pool.close_soon())]
    exiting = not threading.main_thread().is_alive() and running_loop() is None
    if exiting:
        wait(closing, timeout=_CLOSING_SECONDS)


def proxy_for(url: SplitResult) -> str | None:
    """Return the proxy that the environment sets for `url`. This machine is never proxied."""
    host = url.hostname or ""
    proxy = proxy_setting(url.scheme, host, url.netloc.rpartition("@")[2])
    if proxy and proxy.startswith("socks"):
        raise ModelError(
            f"SOCKS proxies are not supported. Set {url.scheme.upper()}_PROXY to an HTTP proxy, "
            f"or add {host} to NO_PROXY."
        )
    return proxy


class _Silence:
    """Ends a request whose server sends nothing for `timeout` seconds.

    Until then it tells the run, each time that the silence has doubled. One timer does both, and a
    piece of the reply only notes the time, since moving a timer costs as much as reading a piece.
    """

    def __init__(self, deadline: asyncio.Timeout, timeout: float) -> None:
        self._deadline, self._timeout = deadline, timeout
        self._loop = asyncio.get_running_loop()
        self._since = monotonic()
        self._timer = self._loop.call_later(min(SILENCE_SECONDS, timeout), self._look)

    def end(self) -> None:
        self._timer.cancel()

    def begin_again(self) -> None:
        self._since = monotonic()

    def allow_only(self, seconds: float) -> None:
        self._timer.cancel()
        self._deadline.reschedule(self._loop.time() + seconds)

    def _look(self) -> None:
        silent = monotonic() - self._since
        if (left := self._timeout - silent) <= 0:
            self.allow_only(0)
            return
        periods = int(silent / SILENCE_SECONDS + 0.01)
        until_next = (periods + 1) * SILENCE_SECONDS - silent
        self._timer = self._loop.call_later(min(until_next, left), self._look)
        if periods.bit_count() == 1 and left > SILENCE_SECONDS / 100:
            report_wait(f"The model has sent nothing for {periods * SILENCE_SECONDS:g} s.", left)


class HttpClient:
    def __init__(
        self,
        endpoint: Endpoint,
        headers: dict[str, str],
        timeout: float,
        sign: Callable[[str, bytes], Awaitable[dict[str, str]]] | None = None,
    ) -> None:
        self._sign, self._is_aws = sign, endpoint.provider.name == "bedrock"
        self._stream_url = URL((endpoint.stream_url or endpoint.url).geturl()).with_user(None)
        self._address, self._timeout = endpoint.address, timeout
        self._url = URL(endpoint.url.geturl()).with_user(None)
        self._headers = CIMultiDict(headers)
        self._proxy = proxy_for(endpoint.url)
        self.connections = Connections()

    def change_header(self, name: str, value: str) -> None:
        if name in self._headers:
            self._headers[name] = value

    async def exchange(
        self, body: bytes, reader: Reader, relay: TextRelay, *, stream: bool = False
    ) -> Reply:
        """Send `body` once, and return the whole reply or raise ModelError."""
        failure: ModelError | None = None
        url, headers = self._stream_url if stream else self._url, self._headers
        try:
            if self._sign:
                signed = await asyncio.wait_for(self._sign(str(url), body), self._timeout)
                headers = headers.copy()
                headers.update(signed)
            async with self.connections.pool() as session, asyncio.timeout(None) as deadline:
                silence = _Silence(deadline, self._timeout)
                try:
                    async with session.post(
                        url,
                        data=body if len(body) < _LARGE_BODY else io.BytesIO(body),
                        headers=headers,
                        proxy=self._proxy,
                        allow_redirects=False,  # A redirect would take the key along.
                    ) as response:
                        if response.status >= 300:
                            raise await _http_error(response)
                        await self._receive(response.content, reader, relay, silence)
                finally:
                    silence.end()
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
        relay: TextRelay,
        silence: _Silence,
    ) -> None:
        # Go by the first bytes: servers mislabel their bodies, and some ignore `stream`.
        chunk = b""
        while len(chunk) < 4 and (more := await content.readany()):
            chunk = (chunk + more).removeprefix(b"\xef\xbb\xbf").lstrip()
        if chunk.startswith(b"<"):
            raise ProviderError(f"{self._address} sent a web page. Check the base URL")
        if chunk.startswith((b"{", b"[")):
            _parse_with(reader.read_body, await _read_up_to(MAX_REPLY_BYTES, content, chunk))
            return
        events: EventParser | AwsEventParser = EventParser()
        if self._is_aws and chunk.startswith(b"\0"):
            from pantheon.models.apis import aws_events

            events = aws_events.AwsEventParser()
        while True:
            completed = events.feed(chunk) if chunk else events.close()
            for event in completed:
                relay.send(_take_event(reader, event))
            if not chunk:
                return
            if content.total_bytes > MAX_REPLY_BYTES:
                raise _too_large()
            if completed and not reader.ended:
                silence.begin_again()
            elif completed and not content.at_eof():  # Wait briefly, to reuse the connection.
                silence.allow_only(_LINGER_SECONDS)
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
        raise classify_error(_json_or_text(event.data))
    if event.data.strip() == b"[DONE]":
        reader.read_done()
    elif not reader.ended and event.name != "ping":
        return _parse_with(reader.read_event, event.data) or ""
    return ""


def _parse_with(read: Callable[[Any], str | None], data: bytes) -> str | None:
    try:
        value = load(data)
        if isinstance(value, list) or value.get("error") or value.get("type") == "error":
            raise classify_error(value)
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


async def _http_error(response: aiohttp.ClientResponse) -> ModelError:
    if response.status < 400:
        target = response.headers.get("location", "").partition("?")[0]
        return classify_error(
            f"it redirects to {target}. Put that in the base URL", response.status
        )
    try:
        body = _json_or_text(await _read_up_to(_MAX_ERROR_BYTES, response.content))
    except (aiohttp.ClientError, ProviderError):
        body = None
    return classify_error(body or response.reason, response.status, response.headers)


async def _read_up_to(limit: int, content: aiohttp.StreamReader, start: bytes = b"") -> bytes:
    chunks = [start]
    while not content.at_eof():
        chunks.append(await content.readany())
        if content.total_bytes > limit:
            raise _too_large()
    return b"".join(chunks)


def _json_or_text(data: bytes) -> object:
    try:
        return load(data)
    except ValueError:
        return data.decode(errors="replace")
