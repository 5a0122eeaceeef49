"""The rules by which each API refuses a request. A check raises AssertionError, saying why."""

import json
import re

from pantheon.models import Request, ToolList, model


def check_chat(body):
    for tool in body.get("tools", ()):
        _check_tool(tool["function"]["name"], tool["function"].get("parameters"))
    assert body.get("tools") != [], "tools is empty"
    assert body["messages"], "there are no messages"
    seen, waiting = set(), []
    for at, message in enumerate(body["messages"]):
        role = message["role"]
        if role == "tool":
            assert message["tool_call_id"] in waiting, f"message {at} answers no open call"
            assert isinstance(message["content"], str), f"tool message {at} is not text"
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting, f"calls {waiting} have no result before message {at}"
        assert role in ("user", "assistant") or (role, at) == ("system", 0), f"role of {at}"
        assert message.get("content") or message.get("tool_calls"), f"message {at} is empty"
        for call in message.get("tool_calls", ()):
            function = call["function"]
            _check_call(call["id"], ".+", function["name"], _parsed(function["arguments"]), seen)
            waiting.append(call["id"])
    assert not waiting, f"calls {waiting} have no result"


def check_responses(body):
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            _check_tool(tool["name"], tool["parameters"])
            assert "strict" in tool, "strict is left to the server"
    items = body["input"]
    assert items, "there is no input"
    seen, waiting = set(), []
    for at, item in enumerate(items):
        if item["type"] == "function_call":
            _check_call(item["call_id"], ".{1,64}", item["name"], _parsed(item["arguments"]), seen)
            waiting.append(item["call_id"])
        elif item["type"] == "function_call_output":
            assert item["call_id"] in waiting, f"item {at} answers no open call"
            waiting.remove(item["call_id"])
        elif item["type"] == "reasoning":
            after = items[at + 1] if items[at + 1 :] else {"role": "user"}
            followed = after.get("role") != "user" and after["type"] != "function_call_output"
            assert followed, f"item {at} lacks the item that followed it"
        elif item["type"] == "message":
            assert item["content"], f"item {at} is empty"
            assert item["role"] != "user" or not waiting, f"calls {waiting} have no result"
    assert not waiting, f"calls {waiting} have no result"


def check_anthropic(body):
    for tool in body.get("tools", ()):
        if "type" not in tool:
            _check_tool(tool["name"], tool["input_schema"])
    assert body["max_tokens"] > 0, "max_tokens is required"
    assert body["messages"], "there are no messages"
    seen, waiting = set(), []
    for at, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert message["role"] == ("assistant" if at % 2 else "user"), f"role of message {at}"
        assert blocks, f"message {at} is empty"
        assert "thinking" not in blocks[-1]["type"], f"message {at} ends with thinking"
        answered = [block.get("tool_use_id") for block in blocks[: len(waiting)]]
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert set(answered) == set(waiting), f"message {at} does not begin with {waiting}"
        assert len(results) == len(waiting), f"message {at} answers no open call"
        waiting = []
        for block in blocks:
            if block["type"] == "text":
                assert block["text"].strip(), f"message {at} has an empty text block"
            elif block["type"] == "tool_result":
                assert block["content"] or not block["is_error"], f"an error in {at} is empty"
            elif block["type"] == "tool_use":
                _check_call(block["id"], "[A-Za-z0-9_-]+", block["name"], block["input"], seen)
                waiting.append(block["id"])
    assert not waiting, f"calls {waiting} have no result"


CHECKS = {"chat": check_chat, "responses": check_responses, "messages": check_anthropic}


def check_history(messages, tools=None):
    """Check, with no server, that Pantheon's messages make a valid request under each API."""
    for api, check in CHECKS.items():
        writer, _ = model(f"llamacpp-{api}/test")._codec
        request = Request("", messages, tools or ToolList())
        check(json.loads(writer.write(request, stream=False).data))


def _parsed(arguments):
    try:
        return json.loads(arguments)
    except ValueError:
        raise AssertionError(f"the arguments {arguments!r} are not JSON") from None


def _check_name(name):
    assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", name), f"illegal tool name {name!r}"


def _check_call(call_id, legal, name, arguments, seen):
    _check_name(name)
    assert re.fullmatch(legal, call_id), f"illegal call id {call_id!r}"
    assert call_id not in seen, f"the call id {call_id!r} is used twice"
    assert isinstance(arguments, dict), f"the arguments of {call_id} are not an object"
    seen.add(call_id)


def _check_tool(name, schema):
    _check_name(name)
    if schema is not None:
        assert schema.get("type") == "object", f"{name} is not an object"
        assert "properties" in schema, f"{name} has no properties"
        assert not {"oneOf", "anyOf", "allOf"} & set(schema), f"{name} is a union"
        for node in schema_nodes(schema):
            assert "$ref" not in node, f"{name} holds a reference"
            assert node.get("type") != "array" or "items" in node, f"{name} has a bare array"


def schema_nodes(schema):
    """Yield a schema and those inside it."""
    if isinstance(schema, dict):
        yield schema
        inner = [*schema.get("properties", {}).values(), schema.get("items")]
        inner += [schema.get("additionalProperties"), *schema.get("anyOf", ())]
        for each in [*inner, *schema.get("oneOf", ())]:
            yield from schema_nodes(each)
