"""Whatever is cancelled, denied, trimmed or reloaded, every request is valid for all three APIs."""

import asyncio
import contextlib
import itertools
import random
from collections import Counter

import pytest

from pantheon import Agent, Approve, Policy, ToolSet, tool
from pantheon.core.messages import Reply, Text, ToolCall
from pantheon.models import ContextOverflowError, ModelError
from pantheon.testing import ScriptedModel
from tests.models.validity import check_history

IDS = ["", "c0", "c0", "fn.read:1", "a/b", "x" * 90]


class Work(ToolSet):
    def __init__(self, chance):
        self.chance, self.effects, self.victim = chance, Counter(), None

    async def act(self, n):
        self.effects[n] += 1
        if self.chance.random() < 0.1:
            self.victim.cancel()
        await asyncio.sleep(0)
        return self.chance.choice(["", "x\udce9", "data " * 400])

    @tool(effect="read")
    async def look(self, n: int):
        return await self.act(n)

    @tool(effect="write")
    async def change(self, n: int):
        return await self.act(n)


def erratic_model(chance, work):
    numbers = itertools.count()

    def step(request):
        roll = chance.random()
        if roll < 0.1:
            raise ContextOverflowError("too long")
        if roll < 0.15:
            raise ModelError("down")
        if roll < 0.2:
            work.victim.cancel()
        names = chance.choices(["look", "change", "no.such"], k=chance.choice([0, 1, 1, 2, 4]))
        calls = [ToolCall(chance.choice(IDS), name, {"n": next(numbers)}) for name in names]
        return Reply((*[Text(chance.choice(["", "Hm."]))] * chance.randint(0, 1), *calls))

    return ScriptedModel(itertools.repeat(step), context_window=2000)


@pytest.mark.parametrize("seed", range(20))
async def test_every_request_is_valid_and_no_call_runs_twice(seed, tmp_path):
    chance = random.Random(seed)
    work = Work(chance)
    model = erratic_model(chance, work)
    settings = {"model": model, "toolsets": [work], "policy": Policy(ask=["write"]), "max_turns": 4}
    agent, pending = Agent("t", store=tmp_path / "log.db", **settings), []

    for _ in range(12):
        if chance.random() < 0.4:
            await agent.close()
            agent = Agent("t", store=tmp_path / "log.db", **settings)
        if pending and chance.random() < 0.8:
            answers = [True, False, Approve(remember=chance.random() < 0.1)]
            decisions = {
                each.id: chance.choice(answers) for each in pending if chance.random() < 0.8
            }
            work.victim = asyncio.create_task(agent.resume("s", decisions))
        else:
            work.victim = asyncio.create_task(agent.run("Go on.", session="s"))
        with contextlib.suppress(asyncio.CancelledError, ModelError):
            await work.victim
        pending = (await agent.session("s")).pending
    await agent.close()

    assert len(model.requests) > 5
    assert set(work.effects.values()) == {1}
    for request in model.requests:
        check_history(request.messages)
