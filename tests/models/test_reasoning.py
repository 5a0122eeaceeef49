"""Reasoning state. These replies are synthetic, written from the providers' documentation."""

import json
import random

import pytest

from pantheon.models import Prompt, Reply, Request, ToolCall, ToolList
from tests.models.samples import AGE_TOOLS, HELLO, QUESTION, answered
from tests.models.server import Raw, delta, say, sse

BLOCKS = [
    {"type": "thinking", "thinking": "", "signature": "SIGNED"},
    {"type": "redacted_thinking", "data": "SEALED"},
    {"type": "text", "text": "Looking."},
    {"type": "tool_use", "id": "a", "name": "f", "input": {}},
]
CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
REFUSAL = Raw({"error": {"message": "Invalid `signature` in `thinking` block"}}, 400)


async def echoed(server, answer, first="chat", then=None):
    server.script = [answer, "ok"]
    reply = await server.model(first).respond(HELLO)
    await server.model(then or first).respond(Request("", [QUESTION, *answered(reply)]))
    return server.requests[-1].get("messages") or server.requests[-1]["input"]


async def test_reasoning_content_goes_back(server):
    answer = {"choices": [{"message": {"reasoning_content": "plan", "tool_calls": [CALL]}}]}

    assert (await echoed(server, answer))[1]["reasoning_content"] == "plan"


@pytest.mark.parametrize("names", [("openai/a", "openai/b"), ("openrouter/a/x", "openrouter/b/x")])
async def test_reasoning_does_not_cross_between_providers_behind_one_gateway(server, names):
    answer = {"choices": [{"message": {"reasoning_content": "plan", "tool_calls": [CALL]}}]}

    assert "reasoning_content" not in (await echoed(server, answer, *names))[1]


async def test_a_thought_signature_goes_back_on_its_own_call_only(server):
    extra = {"google": {"thought_signature": "SIGNED"}}
    calls = [{**CALL, "extra_content": extra}, {**CALL, "id": "b"}]

    sent = await echoed(server, sse(delta("stop", tool_calls=calls)), "gemini/gemini-3")

    assert sent[1]["tool_calls"] == calls


async def test_streamed_reasoning_details_go_back_as_one_entry(server):
    pieces = [{"text": "ad"}, {"text": "d"}, {"signature": "S"}]
    events = [delta(reasoning_details=[{"index": 0, **piece}]) for piece in pieces]

    sent = await echoed(server, sse(*events, delta("stop", tool_calls=[CALL])))

    assert sent[1]["reasoning_details"] == [{"index": 0, "text": "add", "signature": "S"}]


async def test_anthropic_blocks_go_back_whole_and_in_order(server):
    assert (await echoed(server, {"content": BLOCKS}, "messages"))[1]["content"] == BLOCKS


@pytest.mark.parametrize("other", ["chat", "responses", "deepseek-messages/x"])
async def test_reasoning_is_shown_to_no_other_provider(server, other):
    sent = json.dumps(await echoed(server, {"content": BLOCKS}, "messages", other))

    assert "Looking." in sent
    assert not any(word in sent for word in ("SIGNED", "SEALED", "thinking"))


async def test_calls_from_other_models_get_what_each_provider_demands(server):
    server.script = ["ok"] * 3
    history = [QUESTION, *answered(Reply((ToolCall("call:1", "f", {}),))), QUESTION]
    for name in ("deepseek/x", "gemini/x", "mistral/x"):
        await server.model(name).respond(Request("", history))
    deepseek, gemini, mistral = (request["messages"] for request in server.requests)

    assert deepseek[1]["reasoning_content"] == ""
    assert "skip_thought_signature_validator" in str(gemini[1]["tool_calls"][0])
    assert len(mistral[2]["tool_call_id"]) == 9
    assert [message["role"] for message in mistral[2:]] == ["tool", "assistant", "user"]


async def test_a_compatible_gateway_gets_what_the_maker_behind_it_demands(server):
    server.script = ["ok"] * 2
    history = [QUESTION, *answered(Reply((ToolCall("c", "f", {}),)))]
    for name in ("openai/deepseek-flash", "openai/gemini-3.8-flash"):
        await server.model(name).respond(Request("", history))

    assert server.requests[0]["messages"][1]["reasoning_content"] == ""
    assert b"skip_thought_signature_validator" in server.raw[1]


async def test_an_older_gemini_models_unsigned_call_is_marked_for_a_newer_one_only(server):
    server.script = [say(calls=[("f", {})]), "ok", "ok"]
    old, new = server.model("gemini/gemini-2.0-flash"), server.model("gemini/gemini-3.8-flash")
    history = [QUESTION, *answered(await old.respond(Request("", [QUESTION])))]
    for each in (old, new):
        await each.respond(Request("", history))

    assert [b"skip_thought_signature" in raw for raw in server.raw[1:]] == [False, True]


class BindingProvider:
    """Signs thinking over its prefix, and lets blocks be removed only from the start."""

    def __init__(self):
        self.turns = self.refusals = 0

    def __call__(self, body):
        prefix, seen = [body.get("system"), body.get("tools")], False
        for message in body["messages"]:
            first, *rest = message["content"]
            thinks = first["type"] == "thinking"
            bad = thinks and first["signature"] != json.dumps(prefix)
            if bad or (seen and not thinks and message["role"] == "assistant"):
                self.refusals += 1
                return REFUSAL
            seen = seen or thinks
            prefix.append(rest if thinks else message["content"])
        self.turns += 1
        thinking = {"type": "thinking", "thinking": "hm", "signature": json.dumps(prefix)}
        return {"content": [thinking, {**BLOCKS[3], "id": f"c{self.turns}"}]}


@pytest.mark.parametrize("seed", range(5))
async def test_bound_thinking_survives_changed_tools_instructions_and_trims(server, seed):
    provider = server.script = BindingProvider()
    model, chance = server.model("anthropic/claude-opus-5-6"), random.Random(seed)
    instructions, tools, messages = "a", AGE_TOOLS, [QUESTION]
    for _ in range(25):
        change = chance.choice(["instructions", "tools", "trim", "summary", None, None, None])
        if change == "instructions":
            instructions = chance.choice("ab")
        elif change == "tools":
            tools = chance.choice([AGE_TOOLS, ToolList()])
        elif change == "trim" and len(messages) > 1:
            at = chance.randrange(1, len(messages), 2)
            messages[at : at + 2] = answered(messages[at], "dropped")
        elif change == "summary":
            messages[:3] = [Prompt((f"Summary {provider.turns}",))]
        messages += answered(await model.respond(Request(instructions, messages, tools)))
        if change is None and len(messages) > 3:
            assert server.requests[-1]["messages"][-2]["content"][0]["type"] == "thinking"

    assert provider.refusals == 0


async def test_thinking_that_is_refused_anyway_is_dropped_once_and_stays_dropped(server):
    later = [{**BLOCKS[0], "signature": "NEWER"}, {**BLOCKS[3], "id": "b"}]
    server.script = [{"content": BLOCKS}, REFUSAL, {"content": later}, "ok"]
    model, messages = server.model("messages"), [QUESTION]

    for _ in range(3):
        messages += answered(await model.respond(Request("", messages)))

    assert b"SIGNED" not in server.raw[-1]
    assert b"NEWER" in server.raw[-1]
