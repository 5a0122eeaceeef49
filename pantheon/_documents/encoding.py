"""From bytes to text, in the encoding that chardet names. Reads, searches and edits share it."""

import codecs
import io
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from pantheon.core.errors import ToolError

HEAD = 8192
"""How many leading bytes tell text from binary."""

_MAX_BYTES = 200_000  # How much of a file chardet looks at, which is its default.
_WITH_BOM = {
    "utf-8-sig": ("utf-8",),
    "utf-16": ("utf-16-le", "utf-16-be"),
    "utf-32": ("utf-32-le", "utf-32-be"),
}
_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
# Each further candidate makes chardet misread more short Western files. With cp1250, for
# example, it reads `£12` as `Ł12`.
_CODE_PAGES = (
    *("cp1252", "latin-1", "cp1251", "koi8-r", "cp1253", "cp1254", "cp1255", "cp1256"),
    *("cp932", "euc-jp", "gb18030", "big5", "cp949"),
)
_ASCII = bytes(range(128))
_CONTROLS = bytes([*range(7), *range(14, 26), *range(28, 32)])
# Labels that browsers and mail programs know and Python does not, or reads more narrowly.
_LABELS = {"euc-kr": "cp949", "windows-874": "cp874", "x-sjis": "cp932", "iso-8859-8-i": "hebrew"}
_JIS = "iso2022_jp_ext"
_ESCAPED = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Encoding:
    """A codec, and the byte-order mark that comes before the text."""

    codec: str = "utf-8"
    bom: bytes = b""

    @property
    def is_wide(self) -> bool:
        return self.codec.startswith(("utf-16", "utf-32"))

    @property
    def errors(self) -> str:
        """The handler that gives each bad unit one character, which keeps offsets in step."""
        return "replace" if self.is_wide or self.codec == _JIS else "surrogateescape"

    def __str__(self) -> str:
        return f"{self.codec} with BOM" if self.bom else self.codec

    @property
    def label(self) -> str:
        """What a result calls it, which is nothing for plain UTF-8."""
        return "" if self == Encoding() else str(self)


Hint: TypeAlias = str | Encoding | None
"""The name of the code page to assume if a file is not Unicode, or the file's certain encoding."""


def is_binary(head: bytes) -> bool:
    """Say whether a file that starts with `head` is something other than text."""
    head = head[:HEAD]
    controls = len(head) - len(head.translate(None, _CONTROLS))
    if not controls or (found := detect_encoding(head)).bom or found.codec in _WIDE:
        return False
    if 0 not in head:
        return controls > max(len(head) // 10, 2)
    # A crash leaves a few NULs in a log. Binary formats have many, and are not UTF-8 besides.
    few = max(len(head) // 100, head.count(b"\n") > 1)
    return controls > few or "\ufffd" in head[:-3].decode("utf-8", "replace")


def may_look_binary(hint: Hint) -> bool:
    """Say whether a file is known to be UTF-16 or UTF-32, which `is_binary` misses with no BOM."""
    return isinstance(hint, Encoding) and hint.is_wide


def detect_encoding(data: bytes, hint: Hint = None) -> Encoding:
    """Return the encoding of a whole file."""
    if isinstance(hint, Encoding):
        return _with_its_mark(hint.codec, data)
    import chardet

    found = chardet.detect(
        data,
        max_bytes=_MAX_BYTES,
        include_encodings=["ascii", "utf-8", *_WITH_BOM, *_WIDE, *_CODE_PAGES],
        compat_names=False,
    )
    name = found["encoding"] or "ascii"
    if name.startswith("utf"):
        return _with_its_mark(name, data)
    # chardet calls ASCII with a control character, such as a log in colour, cp1252.
    if name == "ascii" or (found["confidence"] < 0.9 and data[:_MAX_BYTES].isascii()):
        name = "utf-8"
        hint = None if len(data) <= _MAX_BYTES and data.isascii() else hint
    return Encoding(code_page(hint) or code_page(name) or "utf-8")


def declared(label: str | None) -> Hint:
    """Return the hint for the charset that a web page or a mail says it has."""
    label = (label or "").lower()
    return Encoding(_JIS) if label == "iso-2022-jp" else _LABELS.get(label, label)


def declared_in_page(html: bytes) -> Hint:
    """Return the hint for the charset in a page's `<meta>` tag or XML declaration."""
    from bs4.dammit import EncodingDetector

    head = html[:65536]
    return declared(EncodingDetector.find_declared_encoding(head, True, True))


def _with_its_mark(name: str, data: bytes) -> Encoding:
    """An edit needs the mark apart from the text, and a codec that does not write another."""
    forms = _WITH_BOM.get(name, (name,))
    marked = (Encoding(form, "\ufeff".encode(form)) for form in forms if form.startswith("utf"))
    return next((each for each in marked if data.startswith(each.bom)), Encoding(forms[0]))


def named_encoding(name: str) -> Encoding:
    """Return the encoding that a model named. Fail if files cannot be read and edited in it."""
    with suppress(LookupError, ValueError):
        codec = codecs.lookup(name).name
        if known := codec if codec in ("utf-8", *_WITH_BOM, *_WIDE) else code_page(codec):
            return Encoding(known)
    raise ToolError(f"{name!r} is no known encoding. Try 'utf-8' or 'cp1250'.")


def decode_text(data: bytes, hint: Hint = None) -> str:
    """Return the text of a whole file, without its BOM. It never fails, and keeps line ends."""
    encoding = detect_encoding(data, hint)
    return show_strays(data[len(encoding.bom) :].decode(encoding.codec, encoding.errors))


def show_strays(text: str) -> str:
    """Show each byte that its codec refused as U+FFFD. An edit keeps the byte."""
    try:
        text.encode()  # Many times faster than searching for what is seldom there.
    except UnicodeEncodeError:
        return _ESCAPED.sub("\ufffd", text)
    return text


def unix_newlines(text: str) -> str:
    """Turn CRLF and a lone CR into LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


class TextDecoder:
    """Decodes a stream as `decode_text` would the whole, with every line end turned into LF.

    Attributes:
        encoding: What was detected, once enough has been fed.
        has_strays: Whether there was a byte that the encoding does not have.
    """

    def __init__(self, hint: Hint = None) -> None:
        self.encoding = Encoding()
        self.has_strays = False
        self._hint = hint
        self._held = b""
        self._decoder: codecs.IncrementalDecoder | None = None
        self._newlines = io.IncrementalNewlineDecoder(None, translate=True)

    def feed(self, chunk: bytes, final: bool = False) -> str:
        """Return the text that is now certain. Pass `final` at the end to get the rest."""
        if self._decoder is None:
            self._held += chunk
            if len(self._held) <= _MAX_BYTES and not final:
                return ""
            self.encoding = found = detect_encoding(self._held, self._hint)
            self._decoder = codecs.getincrementaldecoder(found.codec)(found.errors)
            chunk, self._held = self._held[len(found.bom) :], b""
        shown = show_strays(text := self._decoder.decode(chunk, final))
        self.has_strays |= shown is not text
        return self._newlines.decode(shown, final)


def code_page(name: str | None) -> str | None:
    """Return the codec for `name`, if it is an extension of ASCII other than UTF-8."""
    try:
        codec = codecs.lookup(name or "").name
        if codec.startswith("utf") or "escape" in codec or _ASCII.decode(codec) != _ASCII.decode():
            return None
    except (LookupError, ValueError):
        return None
    # Files that carry the first name are written by programs that mean the second.
    supersets = {"iso8859-1": "cp1252", "shift_jis": "cp932", "gb2312": "gb18030"}
    return None if codec in ("ascii", "idna") else supersets.get(codec, codec)
