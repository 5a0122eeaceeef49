"""A picture, and telling its type from its bytes."""

from __future__ import annotations

import os
from dataclasses import field
from pathlib import Path

from pantheon.core.errors import UsageError
from pantheon.core.records import record

_IMAGE_SIGNATURES = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}


def image_type(head: bytes) -> str | None:
    """Return the media type of a PNG, JPEG, GIF or WebP picture from its first bytes."""
    if head.startswith(b"RIFF") and head[8:12] == b"WEBP":
        return "image/webp"
    kinds = (kind for start, kind in _IMAGE_SIGNATURES.items() if head.startswith(start))
    return next((f"image/{kind}" for kind in kinds), None)


@record()
class Image:
    """A picture for a prompt or a tool result. The media type is read from the data if omitted."""

    data: bytes = field(repr=False)
    media_type: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise UsageError("Image takes a picture's bytes. For a file, use Image.open(path).")
        if not self.media_type:
            found = image_type(self.data)
            if found is None:
                raise UsageError("This is not a PNG, JPEG, GIF or WebP picture. Convert it first.")
            object.__setattr__(self, "media_type", found)

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Image:
        """Read a picture from a file."""
        return cls(Path(path).read_bytes())

    def _repr_mimebundle_(self, **_: object) -> dict[str, bytes]:
        return {self.media_type: self.data}
