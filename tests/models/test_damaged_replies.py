import copy
import json
import random

import pytest

from pantheon.models import ModelError, Request
from tests.models.samples import HELLO, QUESTION, answered
from tests.models.server import FORMS, sse

ROUNDS = 150
ODD = [None, 3, True, "", "x", [], [3], {}, {"type": 3}, 1e308, "\ud83d"]


def places(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_damaged_reply_is_a_model_error_or_a_reply_that_can_be_sent(server, api, streamed):
    chance, model, outcomes = random.Random(0), server.model(api, max_retries=0), set()
    for _ in range(ROUNDS):
        form = copy.deepcopy(FORMS[api]("Hello", [("a", "f", {"n": 1})])[streamed])
        form = [each for each in form if each != "[DONE]"] if streamed else form
        holder, key = chance.choice(list(places(form)))
        holder[key] = chance.choice(ODD)
        server.script = [sse(*map(json.dumps, form)) if streamed else form]
        try:
            reply = await model.respond(HELLO, len)
        except ModelError:
            outcomes.add("error")
            continue
        outcomes.add("reply")
        assert all(isinstance(part.content, str) for part in reply.parts if part not in reply.calls)
        reply.text.encode()
        "".join(call.id + call.tool_name for call in reply.calls).encode()
        model._codec[0].write(Request("", [QUESTION, *answered(reply)]), stream=False)

    assert outcomes == {"error", "reply"}
