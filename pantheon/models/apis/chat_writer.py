"""Requests to OpenAI's Chat Completions, and to the many servers that nearly speak it."""

import re
from collections.abc import Sequence

from pantheon.core.messages import (
    Image,
    Json,
    Reply,
    Thinking,
    ToolResult,
)
from pantheon.models.apis.writer import Piece, Writer, data_url, joined, signs_prefix
from pantheon.models.endpoint import Endpoint
from pantheon.models.names import wire_id, wire_name
from pantheon.models.options import Options
from pantheon.models.wire_json import dump, dump_inner

_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}
_BRIDGE = dump({"role": "assistant", "content": "I have the results."})


class ChatWriter(Writer):
    def __init__(self, model: str, endpoint: Endpoint, options: Options) -> None:
        super().__init__(model, endpoint, options)
        self.binds_reasoning = "claude" in model and signs_prefix(model)
        self._legal_id = re.compile(self.provider.id_pattern)

    def fields(self) -> Json:
        options = self.options
        fields: Json = {
            "temperature": options.temperature,
            self.provider.max_tokens_field: options.max_tokens,
        }
        if self.provider.name != "openrouter":
            return {**fields, "reasoning_effort": options.reasoning}
        if "claude" in self.model:
            fields["cache_control"] = {"type": "ephemeral"}
        return {**fields, "reasoning": options.reasoning and {"effort": options.reasoning}}

    def streaming_fields(self) -> Json:
        if self.provider.name == "mistral":
            return {"stream": True}
        return {"stream": True, "stream_options": {"include_usage": True}}

    def tools(self, tools: list[tuple[str, str, Json]]) -> list[Json]:
        functions = []
        for name, description, schema in tools:
            function: Json = {"name": name, "description": description}
            if schema["properties"] or not self.for_gemini:  # Gemini refuses an empty object.
                function["parameters"] = schema
            functions.append({"type": "function", "function": function})
        return functions

    def prompt(self, parts: Sequence[str | Image]) -> Piece:
        texts = [part for part in parts if isinstance(part, str)]
        content = "\n\n".join(texts) if len(texts) == len(parts) else _content(parts)
        return Piece("user", dump({"role": "user", "content": content}))

    def reply(self, reply: Reply, with_state: bool) -> Piece:
        text, calls = reply.text, reply.calls
        if not calls and not text.strip():
            return Piece("assistant", b"")
        message: Json = {"role": "assistant", "content": text or None}
        if with_state:
            _restore_reasoning(message, reply)
        if calls:
            message["tool_calls"] = [
                {
                    "id": wire_id(call.id, self._legal_id),
                    "type": "function",
                    "function": {
                        "name": wire_name(call.tool_name),
                        "arguments": dump(call.args).decode(),
                    },
                    **((with_state and call.native) or {}),
                }
                for call in calls
            ]
            if self._serves("deepseek"):
                message.setdefault("reasoning_content", "")
            elif self._serves("gemini") and not (with_state and self._is_signed_or_own(reply)):
                message["tool_calls"][0]["extra_content"] = _UNSIGNED
        return Piece("assistant", dump(message))

    def result(self, result: ToolResult, text: str, images: Sequence[Image]) -> Piece:
        deferred = b""
        if images:  # A tool message holds only text.
            text = text or "The image follows."
            deferred = dump_inner(_content([f"From the call to {result.tool_name}:", *images]))
        call_id = wire_id(result.call_id, self._legal_id)
        message = {"role": "tool", "tool_call_id": call_id, "content": text}
        return Piece("tool", dump(message), deferred)

    def conversation(self, instructions: str, pieces: list[Piece]) -> list[bytes]:
        items = [dump({"role": "system", "content": instructions})] if instructions else []
        # Mistral refuses a user's message straight after a tool's.
        bridge = [_BRIDGE] if self.provider.name == "mistral" else []
        images: list[bytes] = []
        previous = ""
        for role, data, deferred in pieces:
            if not data:
                continue
            if images and role != "tool":
                items += [*bridge, _user_message(images)]
                images = []
            elif bridge and role == "user" and previous == "tool":
                items += bridge
            if deferred:
                images.append(deferred)
            items.append(data)
            previous = role
        if images:
            items += [*bridge, _user_message(images)]
        return [b'"messages":[', *joined(items), b"]"]

    def _serves(self, maker: str) -> bool:
        """Say whether requests reach this maker, directly or through a compatible gateway."""
        name = self.provider.name
        return name == maker or (name == "openai" and maker in self.model.lower())

    def _is_signed_or_own(self, reply: Reply) -> bool:
        # An older Gemini model's calls are unsigned, and a newer one refuses them as they are.
        return any(call.native for call in reply.calls) or reply.model.endswith(f"/{self.model}")


def _content(parts: Sequence[str | Image]) -> list[Json]:
    return [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "image_url", "image_url": {"url": data_url(part)}}
        for part in parts
    ]


def _user_message(content: list[bytes]) -> bytes:
    return b'{"role":"user","content":[%s]}' % b",".join(content)


def _restore_reasoning(message: Json, reply: Reply) -> None:
    for part in reply.parts:
        if not isinstance(part, Thinking) or not part.native:
            continue
        message.update(part.native.get("fields", {}))
        if "tagged" in part.native:
            message["content"] = part.native["tagged"] + reply.text
        elif part.native.get("field") == "content":
            thinking = {"type": "thinking", "thinking": _content([part.content])}
            message["content"] = [thinking, *_content([reply.text] if reply.text else [])]
        elif "field" in part.native:
            message[part.native["field"]] = part.content
