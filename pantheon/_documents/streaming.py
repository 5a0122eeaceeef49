"""Reading a file's text as it arrives, so that its size does not matter."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from pantheon._documents.encoding import HEAD, Hint, TextDecoder, may_look_binary
from pantheon._documents.formats import Kind, NotTextError, convert, describe, is_html, kind_of
from pantheon._documents.parsing import (
    MAX_DOCUMENT_BYTES,
    MAX_GZIPPED_DOCUMENT_BYTES,
    MAX_UNPACKED_BYTES,
    Gunzip,
    is_gzip,
    size_text,
)
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import ToolError

_PIECE_CHARS = 256_000


@dataclass(slots=True)
class Document:
    """A file that has been opened and judged. Take `text` or `data`, once.

    Attributes:
        kind: What it is, inside any gzip.
        gzipped: Whether it is unpacked on the way.
        form: Once `text` has been read: its encoding unless plain UTF-8, or its format.
        whole: Once `text` has been read: the file, if it is of a format that is held whole.
        has_strays: Once `text` has been read: whether it had bytes that its encoding does not.
    """

    kind: Kind
    gzipped: bool
    _head: bytes
    _rest: AsyncIterator[bytes]
    form: str = ""
    whole: bytes = b""
    has_strays: bool = False

    def require_text(self) -> None:
        """Raise NotTextError, without reading on, for a picture or another binary."""
        if self.kind in ("image", "binary"):
            raise NotTextError(describe(self._head))

    async def data(self) -> bytes:
        parts, size = [self._head], len(self._head)
        most = MAX_GZIPPED_DOCUMENT_BYTES if self.gzipped else MAX_DOCUMENT_BYTES
        async for chunk in self._rest:
            size += len(chunk)
            if size > most:
                raise ToolError(
                    f"A file of this kind is read whole, and this one is over "
                    f"{size_text(most)}. Split it, or export it as text."
                )
            parts.append(chunk)
        return b"".join(parts)

    async def text(self, hint: Hint = None, name: str = "") -> AsyncGenerator[str, None]:
        """Yield the text in pieces of bounded size, with LF for every line end.

        HTML keeps its markup, unless the file's `name` is given.
        """
        if may_look_binary(hint) and self.kind == "binary":
            self.kind = "text"
        self.require_text()
        if self.kind != "text" or is_html(name):
            self.whole = await self.data()
            self.form, pieces = await in_thread(
                convert, self.whole, self.kind, name, scans=True, hint=hint
            )
            try:
                while (taken := await in_thread(next, pieces, None)) is not None:
                    for at in range(0, len(taken), _PIECE_CHARS):
                        yield taken[at : at + _PIECE_CHARS]
            finally:
                with suppress(ValueError):  # After a cancel its thread may be in it, and ends it.
                    pieces.close()
            return
        decoder, chunk = TextDecoder(hint), self._head
        while True:
            following = await anext(self._rest, None)
            piece = decoder.feed(chunk, final=following is None)
            self.form, self.has_strays = decoder.encoding.label, decoder.has_strays
            if piece:
                yield piece
            if following is None:
                return
            chunk = following


async def open_document(chunks: AsyncIterator[bytes], name: str = "") -> Document:
    """Read enough of `chunks` to judge the file. The caller still has to close `chunks`."""
    head = await _head(chunks)
    if gzipped := is_gzip(head):
        chunks = _unpacked(head, chunks)
        head = await _head(chunks)
    return Document(kind_of(head[:HEAD], name), gzipped, head, chunks)


async def _head(chunks: AsyncIterator[bytes]) -> bytes:
    head = b""
    while len(head) < HEAD and (chunk := await anext(chunks, None)) is not None:
        head += chunk
    return head


async def _unpacked(head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    gunzip = Gunzip(MAX_UNPACKED_BYTES * 2)
    chunk: bytes | None = head
    while chunk is not None:
        for piece in gunzip.feed(chunk):
            yield piece
            await asyncio.sleep(0)  # One chunk can unpack a thousandfold: let a cancel in.
        chunk = await anext(rest, None)
    gunzip.finish()
