"""200 conversations at once in the web app: no event lost, doubled or crossed.

The server, its guards, the SQLite store and the HTTP clients are real. The model stands in for
one: it waits until every conversation has a run in progress, asks for a call that needs approval,
and then streams words that name their conversation. Each conversation has two readers. One stays
connected, and the other keeps hanging up and coming back with `Last-Event-ID`.
"""

import argparse
import asyncio
import json
import os
import random
import sys
import tempfile
import time
from collections import Counter

import aiohttp

from pantheon import Agent, Context
from pantheon.core.messages import Prompt, Reply, Text, ToolCall
from pantheon.serve.web import serving

WORDS = 40


def words_for(name):
    return [f"{name}:{n} " for n in range(WORDS)]


class Recite:
    name = "recite"

    def __init__(self, conversations):
        self._everyone = asyncio.Barrier(conversations)

    async def respond(self, request, on_text=None):
        name = request.messages[0].text
        await self._everyone.wait()
        if isinstance(request.messages[-1], Prompt):
            return Reply((ToolCall("call", "sign", {"name": name}),))
        for word in words_for(name):
            on_text(word)
            await asyncio.sleep(random.random() / 50)
        return Reply((Text("".join(words_for(name))),))


def sign(ctx: Context, name: str) -> str:
    """Sign a name."""
    return f"{name} in {ctx.session_id}"


async def events_of(http, path, after="0", follow="true"):
    url, headers = f"{path}/events?follow={follow}", {"Last-Event-ID": after}
    async with http.get(url, headers=headers) as response:
        async for line in response.content:
            if line.startswith(b"id: "):
                data = await response.content.readline()
                yield json.loads(data[6:]) | {"id": line[4:].decode().strip()}


def is_last(event):
    return event["event"] == "run-end" and event["status"] != "paused"


async def steady_reader(http, path, name):
    seen = []
    async for event in events_of(http, path):
        seen.append(event)
        if event["id"] == "1":
            await http.post(f"{path}/messages", json={"text": name})
        elif event["event"] == "approval-request":
            await http.post(f"{path}/resume", json={"decisions": {event["call_id"]: True}})
        elif is_last(event):
            break
    return seen


async def restless_reader(http, path, tally):
    seen = []
    while not (seen and is_last(seen[-1])):
        tally["connections"] += 1
        stream = events_of(http, path, seen[-1]["id"] if seen else "0")
        async for event in stream:
            seen.append(event)
            if is_last(event) or random.random() < 0.1:
                break
        await stream.aclose()
    return seen


async def converse(http, name, tally):
    async with http.post("/api/v1/conversations") as response:
        session_id = (await response.json())["id"]
    path = f"/api/v1/conversations/{session_id}"
    steady, restless = await asyncio.gather(
        steady_reader(http, path, name), restless_reader(http, path, tally)
    )
    log = [event async for event in events_of(http, path, follow="false")]
    words = words_for(name)
    for seen in (steady, restless):
        tally["events"] += len(seen)
        tally["doubled"] += len(seen) - len({event["id"] for event in seen})
        tally["crossed"] += sum(event["session_id"] != session_id for event in seen)
        tally["lost"] += sum(event not in seen for event in log)
        tally["out of order"] += [event for event in seen if "." not in event["id"]] != log
        streamed = [event["text"] for event in seen if event["event"] == "text-delta"]
        tally["crossed"] += len(set(streamed) - set(words))
        tally["out of order"] += streamed != words[: len(streamed)]
        if seen is steady:  # One that is away when a reply ends gets it whole instead.
            tally["lost"] += len(set(words) - set(streamed))
    results = [event["content"] for event in log if event["event"] == "tool-result"]
    tally["crossed"] += results != [f"{name} in {session_id}"]
    tally["crossed"] += log[-1]["content"] != "".join(words)


async def main(conversations):
    agent, tally = Agent("bench", model=Recite(conversations)), Counter()
    agent.tool(sign)
    async with (
        serving(agent) as site,
        aiohttp.ClientSession(
            site.url,
            headers={"Authorization": f"Bearer {site.token}"},
            connector=aiohttp.TCPConnector(limit=0),
            raise_for_status=True,
        ) as http,
    ):
        start = time.perf_counter()
        await asyncio.gather(*[converse(http, f"c{n}", tally) for n in range(conversations)])
        seconds = time.perf_counter() - start
    print(
        f"{conversations} conversations at once: {tally['events']:,} events in {seconds:.1f} s, "
        f"with {tally['connections'] - conversations:,} reconnections"
    )
    faults = ("lost", "doubled", "crossed", "out of order")
    for fault in faults:
        print(f"{fault}: {tally[fault]} (target 0)")
    return any(tally[fault] for fault in faults)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=200)
    if sys.platform != "win32":
        import resource

        # Both ends of every connection are in this process.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if soft < 4096:
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (4096 if hard < 0 else min(hard, 4096), hard)
            )
    with tempfile.TemporaryDirectory() as home:
        os.environ["PANTHEON_HOME"] = home
        sys.exit(asyncio.run(main(parser.parse_args().conversations)))
