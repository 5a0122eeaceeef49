import asyncio
import contextlib
import json
import random

import pytest

from pantheon import events
from pantheon.core.messages import Reply, Text
from pantheon.serve.web import feed as feeds
from pantheon.serve.web.feed import Feed, Position
from pantheon.session import open_store


@pytest.fixture
async def store(tmp_path):
    opened = open_store(tmp_path / "store.db")
    await opened.acquire("s", agent="a", user=None)
    yield opened
    await opened.close()


def parsed(chunk):
    frames = [frame.splitlines() for frame in chunk.decode().split("\n\n") if frame[:3] == "id:"]
    return [(Position.parse(name[4:]), json.loads(data[6:])) for name, data in frames]


@pytest.mark.parametrize("seed", range(8))
async def test_readers_that_lag_and_reconnect_get_the_whole_log_once_and_in_order(
    store, seed, monkeypatch
):
    monkeypatch.setattr(feeds, "MAX_WAITING", 3)
    chance, feed, replies = random.Random(seed), Feed("s", store), 30

    async def write():
        for n in range(1, replies + 1):
            elsewhere = n < replies and chance.random() < 0.2  # Another process writes this one.
            for piece in "" if elsewhere or n == 1 else "abcdef":
                feed.publish(events.TextDelta("a", "s", piece), n - 1)
                await asyncio.sleep(0)
            await store.append(event := events.ModelResponse("a", "s", Reply((Text(str(n)),))))
            if not elsewhere:
                feed.publish(event, n)

    async def read():
        seen = [(Position(), {})]
        while seen[-1][0].logged < replies:
            async with contextlib.aclosing(feed.read(seen[-1][0], follow=True)) as chunks:
                async for chunk in chunks:
                    seen += parsed(chunk)
                    await asyncio.sleep(chance.choice([0, 0, 0.005]))
                    if chance.random() < 0.3 or seen[-1][0].logged == replies:
                        break
        return seen[1:]

    *readers, _ = await asyncio.gather(read(), read(), read(), write())

    for seen in readers:
        positions = [position for position, _ in seen]
        assert positions == sorted(set(positions))
        logged = [data["messages"][0]["content"] for at, data in seen if not at.streamed]
        assert logged == [str(n) for n in range(1, replies + 1)]


async def test_a_late_reader_gets_only_the_latest_of_endless_progress(store):
    feed = Feed("s", store)
    for n in range(1000):
        feed.publish(events.ToolProgress("a", "s", "call", "tool", str(n)), 0)

    [chunk] = [chunk async for chunk in feed.read(Position(), follow=False)]

    assert [data["text"] for _, data in parsed(chunk)] == [str(n) for n in range(800, 1000)]


async def test_an_idle_reader_is_sent_a_heartbeat_and_what_another_process_logged(
    store, monkeypatch
):
    monkeypatch.setattr(feeds, "HEARTBEAT_SECONDS", 0.01)
    async with contextlib.aclosing(Feed("s", store).read(Position(), follow=True)) as chunks:
        assert b"caught-up" in await anext(chunks)
        assert await anext(chunks) == b":\n\n"
        await store.append(events.Notice("a", "s", "news"))
        assert parsed(await anext(chunks))[0][1]["content"] == "news"
