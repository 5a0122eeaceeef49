import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pantheon.core.arguments import CUT_OFF
from pantheon.models import BrokenReplyError, ModelError, Text, Thinking, Usage
from pantheon.models.wire import EventParser
from tests.models.samples import HELLO
from tests.models.server import FORMS, Raw, delta, say, sse


def piece(arguments, name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


async def chat(server, *events, on_text=None):
    server.script = [sse(*events)]
    return await server.model(max_retries=0).respond(HELLO, on_text)


def events_of(*chunks):
    parser = EventParser()
    return [event for chunk in chunks for event in parser.feed(chunk)] + parser.close()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([b"\r", b"\n", b"data:", b" ", b"x", b":", b"event: e", b"\xef"])))
def test_how_the_bytes_are_split_never_changes_the_events(words):
    stream = b"".join(words)

    assert events_of(*(bytes([byte]) for byte in stream)) == events_of(stream)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [
                b"data: x\n\n",
                b"data: \n\n",
                b"data: x\r\n\n",
                b"data: x\ny",
                b"event: e\n",
                b"x",
                b"\n",
                b"\r",
                b"\n\r",
                b"data: x\n",
                b"\xef\xbb\xbf",
            ]
        )
    )
)
def test_chunks_that_look_like_whole_events_are_read_as_the_joined_stream_is(chunks):
    assert events_of(*chunks) == events_of(b"".join(chunks))


def test_events_follow_the_standard():
    stream = "\ufeffdata: a\u2028\rdata:  b\r\r: hi\nevent: e\nid: 1\ndata:c\r\n\r\ndata: d"

    assert events_of(stream.encode()) == [("", "a\u2028\n b".encode()), ("e", b"c"), ("", b"d")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"id": "a"}, {"id": "b"}),
        ({"id": "a", "index": 0}, {"id": "b", "index": 0}),
        ({"id": ""}, {"id": ""}),
        ({"id": "a", "index": 0}, {"id": "a", "index": 1}),
    ],
)
async def test_two_calls_stay_two_whatever_their_ids_and_indexes(server, first, second):
    calls = piece('{"n":1}', "f", **first), piece('{"n":2}', "f", **second)

    reply = await chat(server, *calls, delta("stop"))

    assert [call.args for call in reply.calls] == [{"n": 1}, {"n": 2}]


async def test_interleaved_argument_pieces_reach_their_own_calls(server):
    starts = piece('{"n"', "f", id="a", index=0), piece('{"m"', "g", id="b", index=1)

    reply = await chat(server, *starts, piece(":1}", index=0), piece(":2}", index=1), "[DONE]")

    assert [(call.id, call.args) for call in reply.calls] == [("a", {"n": 1}), ("b", {"m": 2})]


async def test_text_sent_a_byte_at_a_time_is_exact(server):
    chunk = json.dumps(delta("stop", content="né🙂"), ensure_ascii=False)
    stream = f": ping\r\n\r\ndata: {chunk}\r\n\r\n: ping\r\n\r\n".encode()
    server.script = [Raw(bytes([byte]) for byte in stream)]

    assert (await server.model().respond(HELLO)).text == "né🙂"


async def test_an_emoji_split_between_events_is_rejoined(server):
    heard = []
    halves = delta(content="a\ud83d"), delta("stop", content="\ude42b")

    assert (await chat(server, *halves, on_text=heard.append)).text == "".join(heard) == "a🙂b"


async def test_empty_choices_are_harmless_and_usage_counts_once(server):
    usage = {"choices": [], "usage": {"prompt_tokens": 3, "completion_tokens": 2}}
    events = {"choices": []}, {"choices": [{}]}, delta("stop", content="hi"), usage, usage

    reply = await chat(server, *events)

    assert (reply.text, reply.usage) == ("hi", Usage(1, 3, 2))


async def test_reasoning_in_think_tags_is_not_shown_as_text(server):
    heard = []
    events = [delta(content=text) for text in ("<th", "ink>hm</think>", "\n", "Yes")]

    reply = await chat(server, *events, "[DONE]", on_text=heard.append)

    assert [(type(p), p.content) for p in reply.parts] == [(Thinking, "hm"), (Text, "Yes")]
    assert heard == ["Yes"]


@pytest.mark.parametrize("ending", ["closed", "dropped", "error"])
async def test_a_broken_stream_is_retried_only_while_no_text_has_been_shown(server, api, ending):
    events = FORMS[api]("Hello", [("a", "f", {})])[1][:4]
    if api == "responses":
        events = events[:3]
    if ending == "error":
        events.append({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
    server.script = [sse(*events, broken=ending == "dropped"), "Again"]
    model, heard = server.model(api), []

    assert (await model.respond(HELLO)).text == "Again"

    server.script = [sse(*events), "Again"]
    with pytest.raises(ModelError):
        await model.respond(HELLO, heard.append)
    assert "".join(heard) == "Hello"


@pytest.mark.parametrize("body", ["", "{}", "data: [DONE]\n\n", "data: {", "data: 3\n\n", "oops"])
async def test_a_body_that_is_no_reply_is_an_error(server, api, body):
    server.script = [Raw(body)]

    with pytest.raises(BrokenReplyError):
        await server.model(api, max_retries=0).respond(HELLO)


async def test_either_form_of_body_is_read_whichever_was_asked_for(server, api):
    whole, events = FORMS[api]("Hello", [("a", "f", {"n": 1})])
    server.script = [whole, sse(*events)]
    heard = []

    first = await server.model(api).respond(HELLO, heard.append)
    second = await server.model(api).respond(HELLO)

    assert (first, heard) == (second, ["Hello"])
    assert [request.get("stream") for request in server.requests] == [True, None]


@pytest.mark.parametrize("written", ['```json\n{"n": 3}\n```', '"{\\"n\\": 3}"', '{"n": 3} Done.'])
async def test_sloppy_arguments_are_read(server, api, written):
    server.script = [say(calls=[("f", written)])]

    assert (await server.model(api).respond(HELLO, print)).calls[0].args == {"n": 3}


@pytest.mark.parametrize("written", ['{"path": "a", "text": "hal', "", "{}"])
async def test_a_call_at_the_token_limit_never_runs(server, written):
    reply = await chat(server, piece(written, "f", id="a"), delta("length"))

    assert (reply.calls[0].problem, reply.calls[0].args, reply.finish) == (CUT_OFF, {}, "length")


@pytest.mark.parametrize("reason", ["max_tokens", "schema_enforcement_failed", "refusal"])
async def test_an_anthropic_call_that_was_stopped_never_runs(server, reason):
    whole, _ = FORMS["messages"]("", [("a", "write", {"path": "a"})])
    server.script = [{**whole, "stop_reason": reason}]

    assert (await server.model("messages").respond(HELLO)).calls[0].problem


async def test_a_paused_anthropic_turn_is_continued(server):
    server.script = [{**FORMS["messages"]("One. ", [])[0], "stop_reason": "pause_turn"}, "Two."]

    reply = await server.model("messages").respond(HELLO)

    assert (reply.text, reply.usage.requests) == ("One. Two.", 2)
