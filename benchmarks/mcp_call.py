"""What a call to `pantheon serve mcp` costs, against the SDK's own bare server."""

import asyncio
import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

ROUNDS = 500
TOKEN = "only-for-this-benchmark"

OURS = '''
from pantheon import ToolSet, tool

class Sums(ToolSet):
    @tool(effect="read")
    async def add(self, a: int, b: int) -> int:
        """Add two numbers."""
        return a + b
'''
# The low-level server, which validates nothing.
BARE = """
import sys, anyio, uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

async def tools(ctx, params):
    return types.ListToolsResult(tools=[types.Tool(name="add", input_schema={"type": "object"})])

async def call(ctx, params):
    total = params.arguments["a"] + params.arguments["b"]
    return types.CallToolResult(content=[types.TextContent(text=str(total))])

async def main():
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

server = Server("bare", on_list_tools=tools, on_call_tool=call)
if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[-1]), log_level="error")
else:
    anyio.run(main)
"""


def over_stdio(args: list[str]) -> Client:
    return Client(StdioServerParameters(command=sys.executable, args=args, env=dict(os.environ)))


@contextlib.asynccontextmanager
async def over_http(args: list[str]):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}/mcp"
    command = [sys.executable, *args, "--http", "--port", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as server:
        try:
            async with httpx2.AsyncClient(headers={"Authorization": f"Bearer {TOKEN}"}) as http:
                while server.poll() is None:
                    with contextlib.suppress(httpx2.TransportError):
                        await http.get(f"http://127.0.0.1:{port}/")
                        break
                    await asyncio.sleep(0.1)
                # With sessions on both sides, since ours keeps state for each client.
                transport = streamable_http_client(url, http_client=http)
                async with Client(transport, mode="legacy") as client:
                    yield client
        finally:
            server.terminate()


async def compare(label: str, connect, ours: list[str], bare: list[str]) -> None:
    async with connect(ours) as first, connect(bare) as second:
        times: tuple[list[float], list[float]] = [], []
        for client in (first, second):
            await client.list_tools()
        for n in range(ROUNDS):
            for client, taken in zip((first, second), times, strict=True):
                start = time.perf_counter()
                result = await client.call_tool("add", {"a": n, "b": 1})
                taken.append(1000 * (time.perf_counter() - start))
                assert result.content[0].text == str(n + 1)
    mine, theirs = map(statistics.median, times)
    print(f"{label}: {mine:.2f} ms, bare {theirs:.2f} ms: {mine / theirs:.2f}x (target: 1.3x)")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(PANTHEON_HOME=folder, PANTHEON_TOKEN=TOKEN)
        Path(folder, "ours.py").write_text(OURS)
        Path(folder, "bare.py").write_text(BARE)
        ours = ["-m", "pantheon", "serve", "mcp", f"{folder}/ours.py:Sums"]
        await compare("stdio", over_stdio, ours, [f"{folder}/bare.py"])
        await compare("HTTP", over_http, ours, [f"{folder}/bare.py"])


if __name__ == "__main__":
    asyncio.run(main())
