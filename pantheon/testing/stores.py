"""What every `Store` must do, as tests to inherit."""

import asyncio

import pytest

from pantheon.core.errors import SessionBusyError, SessionError, SessionRefusedError
from pantheon.core.events import ModelResponse, Notice, RunFinished, RunStarted
from pantheon.core.messages import Reply, Thinking, ToolCall
from pantheon.session.store import ARTIFACT_CHARS_PER_SESSION, Store


class StoreConformance:
    """Subclass it as `TestMyStore`, with a `store` fixture that gives an empty store.

    The tests need pytest-asyncio.
    """

    pytestmark = pytest.mark.asyncio

    async def test_events_read_back_exactly_and_in_order(self, store: Store) -> None:
        call = ToolCall("c", "t", {"z": 2**100, "a": "\0 \udce9 😀 '; --", "f": 0.1})
        reply = Reply((Thinking("", {"signature": "a\0b"}), call), origin="x", native={"k": [1]})
        log = [RunStarted("a", "s"), ModelResponse("a", "s", reply), Notice("a", "s", "%s ?")]
        await store.acquire("s", agent="a", user=None)
        for event in log:
            await store.append(event)

        assert await store.read("s") == log
        assert await store.read("s", 2) == log[2:]
        assert await store.read("s", 3) == []

    async def test_an_unknown_conversation_is_empty(self, store: Store) -> None:
        assert await store.info("s") is None
        assert await store.read("s") == []
        assert await store.artifacts("s") == {}
        assert await store.sessions() == []

    async def test_one_of_many_callers_gets_the_hold(self, store: Store) -> None:
        tries = [store.acquire("s", agent="a", user=None) for _ in range(10)]
        outcomes = await asyncio.gather(*tries, return_exceptions=True)

        assert sum(isinstance(outcome, SessionBusyError) for outcome in outcomes) == 9
        await store.release("s")
        assert (await store.acquire("s", agent="a", user=None)).id == "s"

    @pytest.mark.parametrize(("owner", "other"), [("ann", "bo"), ("ann", None), (None, "")])
    async def test_another_user_is_refused_whether_or_not_it_is_busy(
        self, store: Store, owner: str | None, other: str | None
    ) -> None:
        await store.acquire("s", agent="a", user=owner)
        for _ in range(2):
            with pytest.raises(SessionRefusedError):
                await store.acquire("s", agent="a", user=other)
            await store.release("s")
            assert (await store.acquire("s", agent="a", user=owner)).user == owner

    async def test_appending_needs_the_hold(self, store: Store) -> None:
        await store.acquire("s", agent="a", user=None)
        await store.release("s")

        with pytest.raises(SessionError):
            await store.append(Notice("a", "s", "late"))
        assert await store.read("s") == []

    async def test_the_status_follows_the_last_run(self, store: Store) -> None:
        states = [await store.acquire("s", agent="a", user=None)]
        for event in RunStarted("a", "s"), Notice("a", "s", "x"), RunFinished("a", "s", "paused"):
            await store.append(event)
            states += await store.sessions()

        assert [info.status for info in states] == ["done", "running", "running", "paused"]
        assert [info.length for info in states] == [0, 1, 2, 3]

    async def test_listing_filters_and_puts_the_latest_first(self, store: Store) -> None:
        for session, user in ("1", "ann"), ("2", "bo"), ("3", "ann"):
            await store.acquire(session, agent="a", user=user)
        await store.append(RunStarted("a", "1"))

        assert [info.id for info in await store.sessions()] == ["1", "3", "2"]
        assert [info.id for info in await store.sessions(user="ann")] == ["1", "3"]
        assert [info.id for info in await store.sessions(user="ann", status="done")] == ["3"]

    async def test_the_oldest_artifacts_go_past_the_cap(self, store: Store) -> None:
        large = "x" * (ARTIFACT_CHARS_PER_SESSION // 2)
        await store.acquire("s", agent="a", user=None)
        for name, text in ("old", large), ("z", "\0é"), ("new", large):
            await store.save_artifact("s", name, text)

        kept = await store.artifacts("s")
        assert list(kept) == ["z", "new"]
        assert kept["z"] == "\0é"

    async def test_deleting_removes_one_conversation_whole(self, store: Store) -> None:
        for session in "gone", "kept":
            await store.acquire(session, agent="a", user="ann")
            await store.append(Notice("a", session, "x"))
            await store.save_artifact(session, "n", "text")
        await store.delete("gone")
        await store.release("gone")

        assert [info.id for info in await store.sessions()] == ["kept"]
        assert (await store.read("gone"), await store.artifacts("gone")) == ([], {})
        assert (await store.acquire("gone", agent="a", user="bo")).length == 0

    async def test_closing_ends_the_holds_and_loses_nothing(self, store: Store) -> None:
        await store.acquire("s", agent="a", user=None)
        await store.append(Notice("a", "s", "x"))
        await store.close()

        assert (await store.acquire("s", agent="a", user=None)).length == 1

    async def test_a_cancelled_acquire_leaves_no_hold(self, store: Store) -> None:
        task = asyncio.ensure_future(store.acquire("s", agent="a", user=None))
        await asyncio.sleep(0)
        if not task.cancel():
            await store.release("s")
        await asyncio.wait([task])

        assert (await store.acquire("s", agent="a", user=None)).id == "s"

    async def test_a_thousand_conversations_can_be_held_at_once(self, store: Store) -> None:
        await asyncio.gather(*[store.acquire(str(n), agent="a", user=None) for n in range(1000)])

        assert len(await store.sessions()) == 1000

    async def test_it_works_from_another_event_loop(self, store: Store) -> None:
        await store.acquire("s", agent="a", user=None)
        await asyncio.to_thread(asyncio.run, store.append(Notice("a", "s", "x")))

        assert len(await store.read("s")) == 1
