"""JSON as it goes over the wire: fast, and unfazed by broken Unicode."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json

from pantheon.core.text import well_formed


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


def mended(text: str) -> str:
    """Rejoin surrogate pairs that arrived in two pieces, and replace lone halves."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
