import asyncio

import pytest

from pantheon import Agent, Middleware, Policy
from pantheon.core.errors import ModelError, PantheonError, SessionError
from pantheon.testing import ScriptedModel, call


async def test_a_summary_stands_for_the_history_after_a_restart(tmp_path):
    store = tmp_path / "log.db"
    async with Agent("a", model=ScriptedModel(["Long words.", "Gist."]), store=store) as agent:
        talk = agent.conversation("one")
        await talk.run("Talk.")

        assert await talk.compact()
        assert not await talk.compact()
    async with Agent("a", model=ScriptedModel(["More."]), store=store) as agent:
        talk = agent.conversation("one")
        await talk.run("Go on.")
        history = str(await talk.messages())

        assert "Gist." in history
        assert "Long words." not in history
        assert "Long words." in await talk.export()


async def test_nothing_is_lost_to_an_empty_summary_or_during_a_pause():
    def send():
        """Send it."""

    model = ScriptedModel(["Hello.", " ", call("send")])
    agent = Agent("a", model=model, policy=Policy(ask=["send"]))
    agent.tool(send)
    talk = agent.conversation()
    await talk.run("Hi.")
    with pytest.raises(ModelError, match="no summary"):
        await talk.compact()
    await talk.run("Send.")
    with pytest.raises(SessionError, match="unfinished"):
        await talk.compact()

    assert "Hello." in str(await talk.messages())


async def test_a_summary_keeps_to_max_seconds():
    class Stall(Middleware):
        async def model(self, ctx, request, proceed):
            await asyncio.sleep(5)
            return await proceed(request)

    talk = Agent("a", model=ScriptedModel(["Hello.", "Gist."])).conversation()
    await talk.run("Hi.")

    with pytest.raises(PantheonError, match="max_seconds"):
        await talk.compact(middleware=[Stall()], max_seconds=0.05)

    assert "Hello." in str(await talk.messages())
