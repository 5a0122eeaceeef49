"""One connection to a server, from its start to its end."""

import asyncio
import contextlib
import contextvars
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskStatus
from mcp import Client, MCPError, types
from mcp.client.oauth import OAuthError
from mcp.client.subscriptions import SubscriptionLost
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import ValidationError

from pantheon._runtime.loops import uninterrupted
from pantheon._runtime.pacing import pauses
from pantheon._runtime.secrets import hide_secrets
from pantheon.core.errors import ToolError
from pantheon.core.messages import Json
from pantheon.core.text import shorten
from pantheon.toolsets.mcp.address import Command, Remote
from pantheon.toolsets.mcp.callers import Caller, Callers
from pantheon.toolsets.mcp.library import LibraryTool, every_page, library_tools
from pantheon.toolsets.mcp.oauth import why_refused
from pantheon.toolsets.mcp.transports import Http, Pipes

T = TypeVar("T")

log = logging.getLogger("pantheon")

_SECONDS_TO_CLOSE = 10
_SECONDS_TO_LIST = 60
_SECONDS_TO_AWAIT_LIST = 10
_SECONDS_TO_PROVE_ALIVE = 10
_SECONDS_IF_NO_TIMEOUT = 300
_CHANGES = {f"notifications/{kind}/list_changed" for kind in ("tools", "resources", "prompts")}
_FAILURES = (MCPError, OAuthError, ValidationError, RuntimeError)


class ForgottenError(ToolError):
    """The server no longer knows this connection, so it did not run the call."""


class Connection:
    """The SDK's scopes must be left by the task that entered them, so one task holds them all.

    Args:
        on_tools: Given the server's tools, and those for its resources and prompts, at the start
            and again whenever they change.
        elicits: Whether the server may ask questions.

    Attributes:
        alive: Whether calls can be made. Once false again, it stays so.
    """

    def __init__(
        self,
        name: str,
        address: Command | Remote,
        on_tools: Callable[[Sequence[types.Tool], Sequence[LibraryTool]], None],
        elicits: bool,
    ) -> None:
        self.alive = False
        self.instructions = ""
        self._name, self._on_tools, self._elicits = name, on_tools, elicits
        self._callers = Callers(name)
        self._transport = (
            Pipes(address)
            if isinstance(address, Command)
            else Http(address, self._callers.asking_a_person)
        )
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._stale, self._fresh = asyncio.Event(), asyncio.Event()
        self._answers_heard = 0
        self._is_greeted = self._has_hung_up = False
        self._check: asyncio.Task[None] | None = None
        self._scope = anyio.CancelScope()
        self._failure = "It was closed."
        self._task = asyncio.create_task(self._live(), context=contextvars.Context())

    async def wait_until_ready(self, timeout: float | None) -> None:
        """Raise ToolError, leaving nothing running, unless the tools are listed in time."""
        either: list[asyncio.Future[Any]] = [self._ready, self._task]
        try:
            async with self._callers.waiting(Caller(timeout)):
                await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            why = self._failure
        except TimeoutError:
            why = f"It did not answer within startup_timeout={timeout} seconds."
        finally:
            if failed := not self._ready.done():
                await self.close()
        if failed:
            raise await self._error(f"could not be reached. {why}")

    async def call(
        self, caller: Caller, tool: str, arguments: Json, show: Callable[[str], None]
    ) -> types.CallToolResult:
        """Call a tool. The caller's clock starts again whenever the server reports progress."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            self._callers.restart_clock(caller)
            line = message or (f"{progress:g} of {total:g}" if total else f"{progress:g}")
            show(line.removesuffix("\n") + "\n")

        return await self.request(
            caller, lambda client: client.call_tool(tool, arguments, progress_callback=report)
        )

    async def request(self, caller: Caller, send: Callable[[Client], Awaitable[T]]) -> T:
        """Return what `send` does, with each way that it can fail as a ToolError."""
        try:
            async with self._callers.waiting(caller):
                result = await send(self._ready.result())
        except TimeoutError:
            seconds = caller.seconds or 0
            await self._end_if_wedged(min(max(seconds, 1), _SECONDS_TO_PROVE_ALIVE))
            raise ToolError(
                f"The MCP server {self._name!r} was silent for {seconds:g} seconds, so the call "
                "was cancelled. It may have had some of its effect."
                + " It answers nothing else either, so the next call connects again."
                * (not self.alive)
            ) from None
        except asyncio.CancelledError:
            # If callers always give up first, no call ever times out.
            if self.alive and (self._check is None or self._check.done()):
                check = self._end_if_wedged(caller.seconds or _SECONDS_IF_NO_TIMEOUT)
                self._check = asyncio.create_task(check, context=contextvars.Context())
            raise
        except SessionNotFoundError as error:
            self.alive = False
            raise ForgottenError(f"The MCP server {self._name!r} ended the session.") from error
        except ConnectionClosedError as error:
            raise await self._error(
                "went away during the call, which may have had some of its effect. "
                "The next call connects again."
            ) from error
        except _FAILURES as error:
            raise await self._error(f"failed the call. {_explained(error)}") from error
        if not self._fresh.is_set():  # So that the model's next request has the new tools.
            with anyio.move_on_after(_SECONDS_TO_AWAIT_LIST):
                await self._fresh.wait()
        return result

    async def close(self) -> None:
        self.alive = False
        await uninterrupted(self._wind_down())

    async def _wind_down(self) -> None:
        self._stale.set()
        if self._check is not None:
            self._check.cancel()
        if self._ready.done():  # Leaving in order lets the SDK end the server's session.
            await asyncio.wait([self._task], timeout=_SECONDS_TO_CLOSE)
        self._scope.cancel()
        await asyncio.wait([self._task])

    async def _end_if_wedged(self, seconds: float) -> None:
        """Give the server up if it answers nothing in time. Not every server answers a ping."""
        heard = self._answers_heard
        try:
            async with self._callers.waiting(Caller(seconds)):
                await self._ready.result().list_tools()
        except TimeoutError:
            if heard == self._answers_heard:
                log.warning("The MCP server %r has stopped answering.", self._name)
                self.alive = False
                self._scope.cancel()
        except _FAILURES:
            pass  # An error is an answer too, and the next call finds out about a lost connection.

    async def _error(self, what: str) -> ToolError:
        # An error at the start is no call's result, so nothing else would redact it.
        text = f"The MCP server {self._name!r} {what}{await self._transport.clue()}"
        return ToolError(hide_secrets(text))

    async def _live(self) -> None:
        # The handshake goes first: older servers crash on, or ignore, the newer protocol's probe.
        mode = "legacy"
        with self._scope:
            while True:
                try:
                    await self._converse(mode)
                    break
                except Exception as error:  # Whatever a server sends must end as a message.
                    cause = _first(error)
                    self._failure = _explained(cause)
                    if self._is_greeted:
                        break
                    if mode == "legacy" and _is_refusal(cause):
                        mode = "auto"
                    elif self._transport.fall_back():
                        mode = "legacy"
                    else:
                        break
        self.alive = False
        self._fresh.set()

    async def _converse(self, mode: str) -> None:
        client = Client(
            self._watched(),
            mode=mode,
            cache=None,
            validate_tool_results=False,
            elicitation_callback=self._callers.elicit if self._elicits else None,
        )
        async with client, anyio.create_task_group() as tasks:
            self._is_greeted = True
            if client.session.initialize_result is None:
                await tasks.start(self._listen, client)
            self._stale.clear()
            await self._list(client)
            self.instructions, self.alive = client.instructions or "", not self._has_hung_up
            self._ready.set_result(client)
            await self._follow_changes(client)
            tasks.cancel_scope.cancel()

    async def _list(self, client: Client) -> None:
        try:
            tools = await every_page(client.list_tools, "tools", "name")
        except MCPError as error:
            if client.server_capabilities.tools is not None or error.code != types.METHOD_NOT_FOUND:
                raise
            tools = []
        self._on_tools(tools, await library_tools(client))

    async def _listen(self, client: Client, *, task_status: TaskStatus[None]) -> None:
        """From 2026-07-28 a server tells of changes only on a stream, which may end at any time."""
        offers, is_started, waits = client.server_capabilities, False, pauses(1, 60)
        tools, resources, prompts = (
            bool(each and each.list_changed)
            for each in (offers.tools, offers.resources, offers.prompts)
        )

        def ready() -> None:
            nonlocal is_started
            if not is_started:
                is_started = True
                task_status.started()

        while tools or resources or prompts:
            with contextlib.suppress(SubscriptionLost, *_FAILURES):
                async with client.listen(
                    tools_list_changed=tools,
                    resources_list_changed=resources,
                    prompts_list_changed=prompts,
                ) as changes:
                    self._stale.set()  # Changes since the last stream are not sent again.
                    ready()
                    async for _ in changes:
                        pass  # `_watched` has seen each one already.
            ready()
            await anyio.sleep(next(waits))
        ready()

    async def _follow_changes(self, client: Client) -> None:
        while True:
            if not self._stale.is_set():
                self._fresh.set()
            await self._stale.wait()
            if not self.alive:
                return
            self._stale.clear()
            try:
                async with self._callers.waiting(Caller(_SECONDS_TO_LIST)):
                    await self._list(client)
            except (*_FAILURES, ToolError, TimeoutError) as error:
                why = _explained(error)
                log.warning("The MCP server %r did not list its new tools. %s", self._name, why)

    @contextlib.asynccontextmanager
    async def _watched(self) -> AsyncIterator[Any]:
        """Pass the server's messages on, noticing in order when its lists change or it ends."""
        relay, relayed = anyio.create_memory_object_stream[Any]()
        self._has_hung_up = False

        async def watch(incoming: Any) -> None:
            with relay, contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in incoming:
                    message = getattr(item, "message", None)
                    method = getattr(message, "method", None)
                    if method in _CHANGES:
                        self._fresh.clear()
                        self._stale.set()
                    self._answers_heard += method in (None, "notifications/progress")
                    _mend(getattr(message, "result", None))
                    await relay.send(item)
                self.alive, self._has_hung_up = False, True
                self._stale.set()  # What is left of a dead server goes now, not at the next call.

        with relay, relayed:
            async with (
                self._transport.open() as (incoming, outgoing),
                anyio.create_task_group() as tasks,
            ):
                tasks.start_soon(watch, incoming)
                yield relayed, outgoing
                tasks.cancel_scope.cancel()


def _mend(result: object) -> None:
    """Fill in what servers leave out. Over one tool's schema, the SDK would refuse a whole list."""
    if not isinstance(result, dict):
        return
    if "structuredContent" in result:
        result.setdefault("content", [])
    tools = result.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        if isinstance(tool, dict):
            schema = tool.get("inputSchema")
            tool["inputSchema"] = (schema if isinstance(schema, dict) else {}) | {"type": "object"}
            tool.pop("outputSchema", None)


def _is_refusal(error: BaseException) -> bool:
    """A server that has no handshake may refuse one with any code."""
    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError)


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _explained(error: BaseException) -> str:
    if isinstance(error, ConnectionClosedError):
        return _explained(error.__cause__) if error.__cause__ else "It closed the connection."
    if isinstance(error, OAuthError):
        return why_refused(error)
    if isinstance(error, ValidationError):
        found = error.errors()[0]
        return f"Its reply is not valid MCP: {'.'.join(map(str, found['loc']))}: {found['msg']}."
    if hasattr(error, "response"):  # The text of an HTTP error holds the URL, and maybe a key.
        return "It refused the request."
    text = f"{shorten(str(error), 2000).rstrip('.') or type(error).__name__}."
    if isinstance(error, MCPError) and error.code == types.URL_ELICITATION_REQUIRED:
        text += f" The user must first open what it names: {shorten(str(error.data), 2000)}"
    return text
