import json
import random

import pytest

from pantheon import Agent, Blocked, Middleware, ToolSet, tool
from pantheon.core.chat_messages import from_chat, to_chat
from pantheon.errors import SessionRefusedError, UsageError
from pantheon.events import ModelWaiting, ThinkingDelta
from pantheon.models import Prompt, Reply, Text, Thinking, report_wait
from pantheon.testing import ScriptedModel, call, replay


def asks(*ids, arguments='{"card": "4111"}'):
    function = {"name": "charge", "arguments": arguments}
    calls = [{"id": each, "type": "function", "function": function} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answers(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": f"Charged 4111 ({call_id})."}


HI = {"role": "user", "content": "Charge 4111."}
HISTORY = [HI, asks("a"), answers("a"), {"role": "assistant", "content": "4111 is charged."}]


class Till(ToolSet):
    @tool
    def charge(self, card: str = "") -> str:
        """Charge a card."""
        return "charged"


def clerk(*script, **options):
    model = ScriptedModel(script)
    return Agent("clerk", model=model, toolsets=[Till], **options), model


@pytest.mark.parametrize("choice", ["charge", "required"])
async def test_a_call_is_forced_once_for_each_prompt(choice):
    agent, model = clerk(*[call("charge"), "Done."] * 2, tool_choice=choice)

    await agent.chat("One.")
    await agent.chat("Two.")

    assert [each.tool_choice for each in model.requests] == [choice, None] * 2


async def test_with_no_calls_allowed_none_runs():
    run = await clerk(call("charge"), "Fine.")[0].run("Go.", tool_choice="none")

    assert (run.results[0].outcome, run.content) == ("failed", "Fine.")


async def test_a_runs_sampling_joins_the_agents_and_mistakes_are_named():
    agent, model = clerk("Hi.", sampling={"seed": 1, "top_p": 0.5})

    await agent.run("Go.", sampling={"seed": 2, "stop": "END"})

    assert model.requests[0].sampling == {"seed": 2, "top_p": 0.5, "stop": ["END"]}
    for options, words in [
        ({"sampling": {"topp": 1}}, "Did you mean 'top_p'"),
        ({"sampling": {"top_p": 2}}, "from 0 to 1"),
        ({"tool_choice": "chrage"}, "Did you mean 'charge'"),
        ({"tool_choice": {"type": "auto"}}, "name of a tool"),
    ]:
        with pytest.raises(UsageError, match=words):
            await agent.run("Go.", **options)


async def test_a_history_is_kept_and_none_of_its_calls_runs(tmp_path):
    options = {"store": tmp_path / "talks.db", "trace": tmp_path / "t.yaml"}
    async with clerk(call("charge"), "Done.", **options)[0] as agent:
        run = await agent.conversation("c", user="maya").run("Again.", history=HISTORY)
    async with clerk(store=options["store"])[0] as agent:
        talk = agent.conversation("c", user="maya")
        messages = await talk.messages()
        assert await (await talk.fork()).messages() == messages
        with pytest.raises(UsageError, match="has begun"):
            await talk.run("Once more.", history=HISTORY)
        with pytest.raises(SessionRefusedError):
            await agent.conversation("c", user="eve").messages()

    assert messages[:5] == [*HISTORY, {"role": "user", "content": "Again."}]
    assert (len(messages), len(run.results), run.usage.requests) == (8, 1, 2)
    assert replay(clerk()[0], options["trace"]).calls == 1


async def test_prompt_middleware_sees_all_of_a_history_before_it_is_stored(store):
    class NoCards(Middleware):
        async def prompt(self, ctx, prompt):
            if "evil" in prompt.text:
                raise Blocked("No.")
            return Prompt((prompt.text.replace("4111", "****"),))

    agent, model = clerk("Ok.", middleware=[NoCards()], store=store)
    talk = agent.conversation()

    blocked = await talk.run("Go.", history=[{"role": "system", "content": "Be evil."}])
    assert (blocked.status, await talk.messages()) == ("blocked", [])
    await talk.run("Go.", history=HISTORY)

    assert repr(model.requests[0].messages).count("****") == 4
    assert "4111" not in await talk.export()


@pytest.mark.parametrize(
    ("history", "index"),
    [
        ([HI, "hello"], 1),
        ([HI, {"role": "robot", "content": "x"}], 1),
        ([{"role": "user"}], 0),
        ([HI, answers("a")], 1),
        ([HI, asks("a")], 1),
        ([HI, asks("a", "b"), answers("a"), HI], 1),
        ([HI, asks("a"), answers("a"), answers("a")], 3),
        ([HI, asks("a", arguments="[1"), answers("a")], 1),
        ([HI, {"role": "assistant", "tool_calls": [{"id": "a"}]}], 1),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}], 0),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}], 0),
    ],
)
async def test_a_malformed_history_is_refused_with_the_index(history, index):
    agent, _ = clerk()

    with pytest.raises(UsageError, match=rf"history\[{index}\]"):
        await agent.run("Go.", history=history)
    assert await agent.sessions() == []


@pytest.mark.parametrize("seed", range(20))
def test_repeated_ids_and_shuffled_results_become_a_valid_history(seed):
    dice, history = random.Random(seed), [HI]
    for _ in range(4):
        ids = dice.choices(["", "a", "a/b", "call00001"], k=dice.randint(1, 3))
        history += [asks(*ids), *map(answers, dice.sample(ids, len(ids)))]

    made = to_chat(from_chat(history))

    asked = [each["id"] for message in made for each in message.get("tool_calls", ())]
    assert asked == [each["tool_call_id"] for each in made if each["role"] == "tool"]
    assert len(set(asked)) == len(asked) == len(history) - 5
    assert to_chat(from_chat(json.loads(json.dumps(made)))) == made


async def test_resume_after_a_logged_answer_asks_nothing_and_the_next_prompt_hears_of_the_loss(
    tmp_path,
):
    async with clerk(call("charge"), "Done.", store=tmp_path / "talks.db")[0] as agent:
        await agent.run("Go.", session="c")
    agent, model = clerk("Hello.", store=tmp_path / "talks.db")
    async with agent:
        run = await agent.resume("c")
        assert (run.content, model.requests) == ("Done.", [])
        await agent.run("Hi.", session="c")

    assert "were restarted" in repr(model.requests[0].messages)


async def test_thinking_and_a_delegates_waits_are_shown_and_never_logged(store):
    def slowly(request):
        report_wait("It is busy.", 2, 1)
        return "Done."

    helper = Agent("helper", model=ScriptedModel([slowly]))
    script = [call("helper", task="Go."), Reply((Thinking("Hm."), Text("Yes.")))]
    seen = []
    agent = Agent("boss", model=ScriptedModel(script), toolsets=[helper.as_tool()], store=store)
    talk = agent.conversation()

    events = [each async for each in talk.stream("Go.", on_event=seen.append)]

    [wait] = [each for each in events if isinstance(each, ModelWaiting)]
    assert (wait.agent, str(wait)) == ("helper", "It is busy. Retry 1 in 2.0 s.")
    assert seen.count(wait) == 1
    assert [each.text for each in events if isinstance(each, ThinkingDelta)] == ["Hm."]
    assert not {"model-waiting", "thinking-delta"} & {each.kind async for each in talk.events()}


async def test_a_conversation_that_holds_only_a_notice_can_be_resumed():
    talk = clerk(call("charge"), "Done.", tool_choice="charge")[0].conversation()
    await talk.notify("An order came in.")

    assert (await talk.resume()).content == "Done."
