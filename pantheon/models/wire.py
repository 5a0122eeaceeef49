"""What every model API shares: JSON, tool names, call ids, server-sent events and streamed text."""

import json
import re
from collections.abc import Callable
from hashlib import blake2b
from typing import Any, NamedTuple

from pydantic_core import PydanticSerializationError, from_json, to_json

from pantheon.core.messages import Reply
from pantheon.core.text import well_formed

_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_OPEN, _CLOSE = "<think>", "</think>"


def dump(value: object) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeEncodeError):
        return well_formed(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def dump_inner(value: list[Any] | dict[str, Any]) -> bytes:
    """Return a list's items or an object's fields without the brackets, ready to be joined."""
    return dump(value)[1:-1]


def load(data: bytes) -> Any:
    """Return the value, or raise ValueError."""
    try:
        return from_json(data)
    except ValueError:
        pass  # It refuses half a surrogate pair, which is how some servers split an emoji.
    try:
        return json.loads(data.decode("utf-8-sig", errors="replace"), strict=False)
    except RecursionError:
        raise ValueError("the JSON nests too deeply") from None


def join_surrogates(text: str) -> str:
    """Rejoin surrogate pairs that arrived in two pieces, and replace lone halves."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def wire_name(name: str) -> str:
    """Return `name`, or a stand-in of its own if some provider would refuse it.

    The stand-in depends only on `name`, so it stays the same when other tools come and go.
    """
    if _PORTABLE.fullmatch(name):
        return name
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", name)
    if not re.match(r"[A-Za-z_]", plain):
        plain = f"_{plain}"
    return f"{plain[:55]}_{_digest(name)[:8]}"


def wire_id(call_id: str, legal: re.Pattern[str]) -> str:
    """Return `call_id` if it is legal, or else nine letters and digits, which suit everyone."""
    return call_id if legal.fullmatch(call_id) else _digest(call_id)[:9]


def _digest(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=8).hexdigest()


class ServerEvent(NamedTuple):
    name: str
    data: bytes


class EventParser:
    """Splits a stream into events. How the bytes were divided never changes the result.

    Beyond the standard, a last event needs no closing blank line, and a line that starts with
    `error:` is an event named `error`, because real servers send both.
    """

    def __init__(self) -> None:
        self._unfinished: list[bytes] = []
        self._at_start = True
        self._after_cr = self._is_between_events = False
        self._name = b""
        self._data: list[bytes] = []
        self.last_id = b""

    def feed(self, chunk: bytes) -> list[ServerEvent]:
        """Return the events that `chunk` completes."""
        # Most chunks of a live stream are just one event, of one line.
        is_one_line = chunk.find(b"\n") == len(chunk) - 2 > 6 and b"\r" not in chunk
        if is_one_line and self._is_between_events and chunk[:6] + chunk[-1:] == b"data: \n":
            return [ServerEvent("", chunk[6:-2])]
        if not chunk:
            return []
        split_crlf = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        chunk = chunk[split_crlf:].replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        *lines, rest = chunk.split(b"\n")
        if lines:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished.clear()
            if self._at_start:
                lines[0], self._at_start = lines[0].removeprefix(b"\xef\xbb\xbf"), False
        self._unfinished.append(rest)
        self._is_between_events = lines[-1:] == [b""] and not (rest or self._after_cr)
        return [event for line in lines if (event := self._read(line))]

    def close(self) -> list[ServerEvent]:
        """Return the event that the end of the stream completes, if any."""
        self._after_cr = False
        return self.feed(b"\n\n")

    def _read(self, line: bytes) -> ServerEvent | None:
        if not line:
            name, data = self._name, b"\n".join(self._data)
            self._name, self._data = b"", []
            return ServerEvent(name.decode(errors="replace"), data) if data else None
        field, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if field == b"data":
            self._data.append(value)
        elif field == b"event":
            self._name = value
        elif field == b"id":
            self.last_id = value
        elif field == b"error":
            return ServerEvent("error", value)
        return None


def split_thinking(text: str) -> tuple[str, str]:
    """Return the leading block, tags included, and the answer. An unclosed block is no block.

    Some chat templates put the opening tag in the prompt, so that a reply has only the closing one.
    """
    before, closed, answer = text.partition(_CLOSE)
    if not closed or (not text.lstrip().startswith(_OPEN) and _is_mention(before)):
        return "", text
    answer = answer.lstrip()
    return text[: len(text) - len(answer)], answer


def _is_mention(before: str) -> bool:
    """Say whether a closing tag after this text is quoted, in a sentence, in code or in JSON."""
    return (
        _OPEN in before
        or before.endswith((" ", '"', "'", "(", "“"))
        or before.count("`") % 2 == 1
        or before.lstrip().startswith(('{"', '["', "{\n"))
    )


def strip_think_tags(block: str) -> str:
    return block.strip().removeprefix(_OPEN).removesuffix(_CLOSE).strip()


class ThinkingFilter:
    """Holds back streamed text until it is known to belong to the answer.

    What stands in a leading `<think>` block goes to `on_thinking`.
    """

    def __init__(self, on_thinking: Callable[[str], None] | None = None) -> None:
        self._held: str | None = ""
        self._on_thinking, self._told = on_thinking, 0

    def feed(self, piece: str) -> str:
        if self._held is None:
            return piece
        self._held += piece
        block, answer = split_thinking(self._held)
        if self._on_thinking and (held := self._held.lstrip()).startswith(_OPEN):
            thought = held.removeprefix(_OPEN).partition(_CLOSE)[0]
            if not block and _CLOSE.startswith(thought[thought.rfind("<") :]):
                thought = thought.rpartition("<")[0]  # The closing tag may have begun.
            self._on_thinking((thought := thought.strip())[self._told :])
            self._told = len(thought)
        undecided = not block and _OPEN.startswith(answer.lstrip()[: len(_OPEN)])
        if undecided or not answer:
            return ""
        self._held = None
        return answer


class TextRelay:
    """Passes a reply's text to `on_text`, and counts the characters sent."""

    def __init__(self, on_text: Callable[[str], None] | None) -> None:
        self.sent = 0
        self._on_text = on_text
        self._half = ""

    def send(self, text: str) -> None:
        if self._on_text is None or not text:
            return
        if self._half or not text.isascii():
            text, self._half = self._half + text, ""
            if "\ud800" <= text[-1] <= "\udbff":  # The other half of this character comes next.
                text, self._half = text[:-1], text[-1]
            text = join_surrogates(text)
        if text:
            self.sent += len(text)
            self._on_text(text)

    def send_rest(self, reply: Reply) -> None:
        if self._on_text is not None:
            self._half = ""
            self.send(reply.text[self.sent :])


def split_at_environment(instructions: str) -> list[str]:
    """Part the instructions before the date and the like, which must follow a cache mark."""
    lasting, opening, rest = instructions.rpartition("\n\n<environment>\n")
    return [lasting, opening + rest] if lasting.strip() else [instructions]
