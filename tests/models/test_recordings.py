"""Exchanges that were recorded from real providers."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import pytest

from pantheon.models import (
    AuthError,
    BrokenReplyError,
    ContextOverflowError,
    ModelError,
    Prompt,
    ProviderError,
    QuotaError,
    RateLimitError,
    Request,
    ToolResult,
    UnavailableError,
    Usage,
)
from tests.models.server import Raw
from tests.support import shared_data

WIRE = shared_data("wire")
NAMES = sorted(path.stem for path in WIRE.glob("*.json"))
QUESTION = Prompt(("Go.",))
ERRORS = {
    "context": ContextOverflowError,
    "auth": AuthError,
    "quota-mid-stream": QuotaError,
    "rate-limit": RateLimitError,
    "tool-use-failed": BrokenReplyError,
    "groq-error-mid-stream": BrokenReplyError,
    "field-mid-stream": UnavailableError,
}


def recording(name):
    return json.loads((WIRE / f"{name}.json").read_text(encoding="utf-8"))


def played(name, seed=None):
    recorded = recording(name)
    body = recorded["body"].encode()
    cuts = [] if seed is None else random.Random(seed).sample(range(len(body)), 25)
    edges = [0, *sorted(cuts), len(body)]
    pieces = [body[start:end] for start, end in pairwise(edges)]
    return Raw(iter(pieces), recorded["status"], {"Content-Type": recorded["content_type"]})


async def ask(server, name, seed=None, on_text=None):
    server.script = [played(name, seed)]
    model = server.model(name.partition("-")[0], max_retries=0)
    return await model.respond(Request("", [QUESTION]), on_text)


async def next_request(server, pair):
    reply = await ask(server, f"{pair}-1", seed=1)
    parts = [replace(p, id="made_up") if getattr(p, "id", 1) == "" else p for p in reply.parts]
    reply = replace(reply, parts=tuple(parts))
    results = [ToolResult(call.id, call.tool_name, "success", "ok") for call in reply.calls]
    server.script = [played(f"{pair}-2")]
    await server.model(pair.partition("-")[0]).respond(Request("", [QUESTION, reply, *results]))
    return server.requests[-1], recording(f"{pair}-2")["request"]


def test_all_recordings_are_present():
    assert len(NAMES) == 65


@pytest.mark.parametrize("name", NAMES)
async def test_a_recording_gives_its_result_whole_and_split_at_random_bytes(server, name):
    expected = recording(name)["expected"]
    for seed in (None, 1, 2):
        heard = []
        if expected["error"]:
            with pytest.raises(ModelError) as caught:
                await ask(server, name, seed, seed and heard.append)
            kinds = (kind for ending, kind in ERRORS.items() if name.endswith(ending))
            assert caught.type is next(kinds, ProviderError)
            assert "script" not in str(caught.value)
            continue
        reply = await ask(server, name, seed, seed and heard.append)
        calls = [
            {"name": call.tool_name, "arguments": None if call.problem else call.args}
            for call in reply.calls
        ]
        assert (reply.text, calls) == (expected["text"], expected["tool_calls"])
        assert "".join(heard) == (reply.text if seed else "")


@pytest.mark.parametrize(
    ("pair", "field"),
    [
        ("chat-deepseek-echo-reasoning", "reasoning_content"),
        ("chat-openrouter-echo-reasoning-details", "reasoning_details"),
    ],
)
async def test_chat_reasoning_goes_back_as_the_recorded_client_sent_it(server, pair, field):
    ours, theirs = await next_request(server, pair)

    assert ours["messages"][-2][field] == theirs["messages"][-2][field]
    assert ours["messages"][-1]["tool_call_id"] == theirs["messages"][-1]["tool_call_id"]


async def test_a_signature_on_a_gemini_message_goes_back_on_that_message(server):
    ours, _ = await next_request(server, "chat-gemini-empty-id")

    given = json.loads(recording("chat-gemini-empty-id-1")["body"])["choices"][0]["message"]
    assert ours["messages"][1]["extra_content"] == given["extra_content"]


@pytest.mark.parametrize("pair", ["echo-thinking", "echo-thinking-stream", "parallel"])
async def test_anthropic_blocks_go_back_as_the_recorded_client_sent_them(server, pair):
    ours, theirs = await next_request(server, f"messages-anthropic-{pair}")

    assert ours["messages"][1] == theirs["messages"][1]
    assert len(ours["messages"]) == len(theirs["messages"])


@pytest.mark.parametrize("pair", ["echo-encrypted", "parallel-echo"])
async def test_responses_items_go_back_as_the_recorded_client_sent_them(server, pair):
    ours, theirs = await next_request(server, f"responses-openai-{pair}")

    for key in ("id", "encrypted_content", "summary"):
        assert ours["input"][1][key] == theirs["input"][1][key]
    assert [(each["type"], each.get("call_id")) for each in ours["input"][1:]] == [
        (each["type"], each.get("call_id")) for each in theirs["input"][1:]
    ]


async def test_the_phase_of_a_message_goes_back(server):
    reply = await ask(server, "responses-openai-phase-commentary")
    result = ToolResult(reply.calls[0].id, "get_capital", "success", "Spud")
    server.script = ["ok"]

    await server.model("responses").respond(Request("", [QUESTION, reply, result]))

    assert server.requests[-1]["input"][2]["phase"] == "commentary"


async def test_cached_tokens_count_as_input(server):
    given = json.loads(recording("messages-anthropic-cache-usage")["body"])["usage"]
    read, written = given["cache_read_input_tokens"], given["cache_creation_input_tokens"]

    reply = await ask(server, "messages-anthropic-cache-usage")

    total = given["input_tokens"] + read + written
    assert reply.usage == Usage(1, total, given["output_tokens"], read, written)


async def test_a_refusal_is_marked_and_keeps_its_words(server):
    reply = await ask(server, "chat-openai-refusal")

    assert reply.finish == "refusal"
    assert reply.parts[0].content.startswith("I'm very")
