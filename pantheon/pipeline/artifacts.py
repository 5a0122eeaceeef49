"""Bounding a long result, and letting the model page through the rest."""

import zlib
from collections.abc import Mapping

from pantheon.core.errors import ToolError

MAX_ARTIFACT_CHARS = 5_000_000
_ROOM_FOR_NOTE = 160


def bound(text: str, limit: int) -> tuple[str, str, str]:
    """Return `text` cut to its head and tail within `limit`, and an artifact's name and text."""
    kept = text
    if len(text) > MAX_ARTIFACT_CHARS:
        half = MAX_ARTIFACT_CHARS // 2
        kept = f"{text[:half]}\n[{len(text) - 2 * half:,} characters were not kept]\n{text[-half:]}"
    # Named by content, so that a replay gives the same result.
    name = f"result-{zlib.crc32(kept.encode()):08x}"
    room = limit - _ROOM_FOR_NOTE
    head, tail = room * 2 // 3, room // 3
    note = (
        f"\n[... {len(text) - head - tail:,} characters cut. For the rest, call "
        f'read_artifact(name="{name}", offset={head}) ...]\n'
    )
    return text[:head] + note + text[-tail:], name, kept


def page(artifacts: Mapping[str, str], name: str, offset: int, limit: int) -> str:
    """Return up to `limit` characters of an artifact, saying where the next page starts."""
    if name not in artifacts:
        raise ToolError(
            f"No result named {name!r} is kept. Make the original call again, or read one of: "
            f"{', '.join(list(artifacts)[-20:])}."
        )
    text = artifacts[name]
    if not 0 <= offset < len(text):
        raise ToolError(f"`offset` must be from 0 to {len(text) - 1}.")
    end = offset + limit - _ROOM_FOR_NOTE
    if end >= len(text):
        return text[offset:]
    return f"{text[offset:end]}\n[{len(text) - end:,} characters follow. Go on with offset={end}.]"
