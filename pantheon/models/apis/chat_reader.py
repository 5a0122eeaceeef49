"""Replies from OpenAI's Chat Completions API, and the many servers that speak a dialect of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pantheon.core.messages import (
    Finish,
    Json,
    Part,
    Text,
    Thinking,
    Usage,
)
from pantheon.models.apis import server_tools
from pantheon.models.apis.encoding import Body
from pantheon.models.apis.reader import Reader, reported_cost, token_count
from pantheon.models.errors import BrokenReplyError, classify_error
from pantheon.models.progress import report_thinking
from pantheon.models.wire import (
    ThinkingFilter,
    join_surrogates,
    load,
    split_thinking,
    strip_think_tags,
)

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_FAILURES = ("error", "abort", "insufficient_system_resource")
_DETAIL_TEXTS = ("text", "summary")


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[Any] = field(default_factory=list)
    native: Json | None = None

    def written(self) -> object:
        if all(isinstance(piece, str) for piece in self.arguments):
            return join_surrogates("".join(self.arguments))
        return self.arguments[-1]  # Some servers send an object.

    def is_whole(self) -> bool:
        written = self.written()
        try:
            return isinstance(load(written.encode()) if isinstance(written, str) else written, dict)
        except ValueError:
            return False


class ChatReader(Reader):
    def __init__(self, model: str, origin: str, body: Body) -> None:
        super().__init__(model, origin, body)
        self._begun = self._blank_reasoning = False
        self._text: list[str] = []
        self._refusal: list[str] = []
        self._annotations: list[Json] = []
        self._reasoning: dict[str, list[str]] = {}
        self._fields: Json = {}
        self._calls: list[_Call] = []
        self._by_index: dict[object, _Call] = {}
        self._filter = ThinkingFilter(report_thinking)

    def read_body(self, body: Json) -> None:
        self._read_usage(body)
        choice = body["choices"][0]
        self._read_finish(choice)
        message = choice["message"]
        self._read_message(message)
        if message.get("reasoning_details"):
            self._fields["reasoning_details"] = message["reasoning_details"]
        for whole in message.get("tool_calls") or ():
            self._calls.append(_Call())
            _extend(self._calls[-1], whole)
        self.whole = True

    def read_event(self, event: Json) -> str:
        if "usage" in event or "x_groq" in event:
            self._read_usage(event.get("x_groq") or event)
        text = ""
        for choice in event.get("choices") or ():
            if choice.get("index"):
                continue
            self._begun = True
            self._read_finish(choice)
            delta = choice.get("delta") or {}
            if len(delta) == 1 and type(words := delta.get("content")) is str:  # As most are.
                self._text.append(words)
                text += words
                continue
            text += self._read_message(delta)
            for detail in delta.get("reasoning_details") or ():
                _merge_detail(self._fields.setdefault("reasoning_details", []), detail)
            for piece in delta.get("tool_calls") or ():
                _extend(self._call_for(piece), piece)
        return text and self._filter.feed(text)

    def read_done(self) -> None:
        self.ended, self.whole = True, self._begun

    def parts(self) -> Sequence[Part]:
        parts: list[Part] = []
        if self._blank_reasoning and self._calls and not self._reasoning:
            self._fields["reasoning_content"] = ""  # Its server may insist on the field even so.
        if self._reasoning or self._fields:
            name, pieces = next(iter(self._reasoning.items()), ("", []))
            native: Json = {"fields": self._fields} if self._fields else {}
            if name and not (name == "reasoning" and "reasoning_details" in self._fields):
                native["field"] = name
            parts.append(Thinking(join_surrogates("".join(pieces)), native))
        if self._refusal:
            self.finish = "refusal"
            parts.append(Thinking(join_surrogates("".join(self._refusal))))
        if self._text:
            block, text = split_thinking(join_surrogates("".join(self._text)))
            if block:
                parts.append(Thinking(strip_think_tags(block), {"tagged": block}))
            if text:
                parts.append(Text(text))
        for call in self._calls:
            last = call is self._calls[-1]
            parts.append(
                self.call(call.id, call.name, call.written(), last=last, native=call.native)
            )
        if self._annotations:
            self.citations = server_tools.in_annotations(self._annotations, "".join(self._text))
        return parts

    def _read_usage(self, holder: Json) -> None:
        if usage := holder.get("usage"):
            details = usage.get("prompt_tokens_details")
            given = token_count(usage, "prompt_tokens")
            # Gemini and xAI count reasoning in the total alone.
            made = max(
                token_count(usage, "completion_tokens"), token_count(usage, "total_tokens") - given
            )
            read = token_count(details, "cached_tokens") or token_count(
                usage, "prompt_cache_hit_tokens"
            )
            written = token_count(details, "cache_write_tokens")
            self.usage = Usage(1, given, made, read, written, reported_cost(usage))
            made_of = usage.get("completion_tokens_details")
            self.units = {
                "input_audio_tokens": token_count(details, "audio_tokens"),
                "output_audio_tokens": token_count(made_of, "audio_tokens"),
                "output_reasoning_tokens": token_count(made_of, "reasoning_tokens"),
            }
            self.tier = holder.get("service_tier")

    def _read_finish(self, choice: Json) -> None:
        if choice.get("error"):
            raise classify_error(choice)
        if reason := choice.get("finish_reason"):
            if reason in _FAILURES:
                raise BrokenReplyError(f"the reply ended with the reason {reason!r}")
            self.whole, self.finish = True, _FINISHES.get(reason, self.finish)

    def _read_message(self, message: Json) -> str:
        for name in ("reasoning_content", "reasoning"):
            if message.get(name) and isinstance(message[name], str):
                self._think(name, message[name])
        self._blank_reasoning |= message.get("reasoning_content") == ""
        if message.get("extra_content"):
            self._fields["extra_content"] = message["extra_content"]
        if message.get("refusal"):
            self._refusal.append(message["refusal"])
        self._annotations += message.get("annotations") or ()
        for image in message.get("images") or ():
            self.add_image(image["image_url"]["url"])
        content = message.get("content") or ""
        if not isinstance(content, str):
            for part in content:
                if part.get("type") == "thinking":
                    self._think("content", _text_of(part["thinking"]))
            content = _text_of(content)
        if content:
            self._text.append(content)
        return content

    def _think(self, name: str, piece: str) -> None:
        self._reasoning.setdefault(name, []).append(piece)
        if name == next(iter(self._reasoning)):  # Some servers send it under both names.
            report_thinking(piece)

    def _call_for(self, piece: Json) -> _Call:
        """Find the call that a piece continues. Indexes may be missing or reused, and ids too."""
        index, call_id = piece.get("index"), piece.get("id")
        call = self._by_index.get(index)
        if call is None and index is None and self._calls:
            call = self._calls[-1]
        if call is not None and call_id and call.id and call_id != call.id:
            call = next((each for each in self._calls if each.id == call_id), None)
        function = piece.get("function") or {}
        if call is not None and index is not None and _goes_on_naming(call, function):
            name = function["name"]  # It is the next piece of the name, or all of it so far.
            call.name = name if name.startswith(call.name) else call.name + name
        elif call is None or _starts_another(call, function):
            call = _Call()
            self._calls.append(call)
        self._by_index[index] = call
        return call


def _goes_on_naming(call: _Call, function: Json) -> bool:
    """Say whether a piece adds to a call's name, which is whole once its arguments have begun."""
    unfinished = call.name and all(piece == "" for piece in call.arguments)
    return bool(unfinished and function.get("name") and function["name"] != call.name)


def _starts_another(call: _Call, function: Json) -> bool:
    if not function.get("name") or not call.name:
        return False
    if function["name"] != call.name:
        return True
    return str(function.get("arguments")).lstrip().startswith("{") and call.is_whole()


def _extend(call: _Call, piece: Json) -> None:
    function = piece.get("function") or {}
    call.id = call.id or piece.get("id") or ""
    call.name = call.name or function.get("name") or ""
    if function.get("arguments") is not None:
        call.arguments.append(function["arguments"])
    if piece.get("extra_content"):
        call.native = {"extra_content": piece["extra_content"]}


def _merge_detail(details: list[Json], piece: Json) -> None:
    slot = piece.get("index"), piece.get("type")
    detail = next((d for d in reversed(details) if (d.get("index"), d.get("type")) == slot), None)
    # Encrypted entries arrive whole, and several may share an index.
    if detail is None or "data" in piece or (detail.get("signature") and piece.get("text")):
        details.append(dict(piece))
        return
    for key, value in piece.items():
        if key in _DETAIL_TEXTS:
            detail[key] = (detail.get(key) or "") + (value or "")
        elif value:
            detail[key] = value


def _text_of(content: str | list[Json]) -> str:
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part.get("type") == "text")
