"""Making text from a model or a tool harmless to a terminal."""

import re

_COLOUR = re.compile(r"\x1b\[[0-9;]{0,40}m")
# Controls but tab and newline, overrides of the text's direction, and what UTF-8 cannot encode.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Drop colour codes, and show every other control character as its escape."""
    plain = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), plain)


def json_text(data: object, indent: int | None = None) -> str:
    """Return JSON that reads back the same and holds no control character."""
    import json

    text = json.dumps(data, ensure_ascii=False, indent=indent)
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
