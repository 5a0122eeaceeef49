"""A client of the web app's API, and a model whose replies a test writes as it goes."""

import asyncio
import contextlib
import json

import aiohttp

from pantheon.core.messages import Reply, Text
from pantheon.serve.web import serving


class Client:
    def __init__(self, site, http):
        self.site, self.http = site, http

    async def ask(self, method, path, data=None, *, status=200, **options):
        async with self.http.request(method, f"/api/v1{path}", json=data, **options) as response:
            text = await response.text()
            assert response.status == status, text
            return json.loads(text) if text and "json" in response.content_type else text

    async def begin(self, text=None, **options):
        """Return the path of a new conversation."""
        made = await self.ask("POST", "/conversations", options, status=201)
        path = f"/conversations/{made['id']}"
        if text:
            await self.send(path, text)
        return path

    async def send(self, path, text, **more):
        return (await self.ask("POST", f"{path}/messages", {"text": text, **more}, status=202))[
            "after"
        ]

    async def resume(self, path, decisions):
        return (await self.ask("POST", f"{path}/resume", {"decisions": decisions}, status=202))[
            "after"
        ]

    @contextlib.asynccontextmanager
    async def stream(self, path, after="0"):
        headers = {"Last-Event-ID": after}
        async with self.http.get(f"/api/v1{path}/events", headers=headers) as response:
            assert response.content_type == "text/event-stream", await response.text()
            yield Stream(response.content)

    async def until(self, path, kind="run-end", after="0"):
        async with self.stream(path, after) as stream:
            return [event for event in await stream.until(kind) if "id" in event]


class Stream:
    def __init__(self, content):
        self.content = content

    async def until(self, kind):
        """Return the events up to the next of a kind, each with its `id` if it has one."""
        events, named = [], {}
        async with asyncio.timeout(60):
            while not events or events[-1]["event"] != kind:
                line = (await self.content.readline()).decode()
                assert line, f"The stream ended before {kind}: {events}"
                if line.startswith("id: "):
                    named = {"id": line[4:].strip()}
                elif line.startswith("data: "):
                    events.append(json.loads(line[6:]) | named)
                    named = {}
        return events


@contextlib.asynccontextmanager
async def served(agent, **options):
    async with serving(agent, **options) as site:
        headers = {"Authorization": f"Bearer {site.token}"}
        async with aiohttp.ClientSession(site.url, headers=headers) as http:
            yield Client(site, http)


class Dictated:
    """Streams each piece that it is given, and ends the reply at None."""

    name = "dictated"

    def __init__(self):
        self._pieces = asyncio.Queue()

    def say(self, *pieces):
        for piece in pieces:
            self._pieces.put_nowait(piece)

    async def respond(self, request, on_text=None):
        text = ""
        while (piece := await self._pieces.get()) is not None:
            on_text(piece)
            text += piece
        return Reply((Text(text),))


def of_kind(events, kind, key):
    return [event[key] for event in events if event["event"] == kind]
