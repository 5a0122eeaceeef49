"""Serving the one client that started this process."""

from collections.abc import AsyncIterator
from typing import Any

from mcp.server.stdio import stdio_server

from pantheon.agent import Agent
from pantheon.serve.mcp.server import ToolServer, Visitor, opening_instructions
from pantheon.serve.stdio import Wire


async def serve_stdio(agent: Agent, wire: Wire) -> None:
    """Serve until the input ends, then close the agent."""
    async with agent:
        visitor = Visitor(agent)
        server = ToolServer(agent, await opening_instructions(visitor), lambda _: visitor)
        lines: Any = _Lines(wire)
        async with stdio_server(lines, lines) as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())


class _Lines:
    """As much of an async text file as the SDK uses. Its own cannot be cancelled while reading."""

    def __init__(self, wire: Wire) -> None:
        self._reader, self._writer = wire.streams()

    async def __aiter__(self) -> AsyncIterator[str]:
        async for line in self._reader:
            if not line.isspace():
                yield line.decode(errors="replace")

    async def write(self, text: str) -> None:
        self._writer.write(text.encode())

    async def flush(self) -> None:
        await self._writer.drain()
