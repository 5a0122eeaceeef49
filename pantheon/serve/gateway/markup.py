"""A model's Markdown, read just far enough to keep code as code and make the rest harmless."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

INVISIBLE = "\u200b"
"""Put inside a sequence that a platform would act on, it leaves the text looking the same."""

_OPENING = re.compile(r"[ \t]*(?P<fence>`{3,}(?=[^`]*$)|~{3,})")
_INLINE = re.compile(
    r"(?<!`)`(?P<code>[^`\n]+)`(?!`)"
    r"|(?<![\w*])\*\*(?P<bold>[^\s*](?:[^*`\n]*[^\s*`])?)\*\*(?![\w*])"
    r"|^#{1,6} +(?P<heading>[^*`\n]+)$",
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Block:
    """Prose, or else code with the lines that open and close it. Each keeps its line ends."""

    body: str
    opening: str = ""
    closing: str = ""

    def __str__(self) -> str:
        return self.opening + self.body + self.closing


@dataclass(frozen=True, slots=True)
class Span:
    """A styled stretch of plain text, measured in UTF-16 units as the platforms measure it."""

    style: Literal["bold", "code", "block"]
    start: int
    length: int


def utf16_length(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2


def blocks(text: str) -> Iterator[Block]:
    """Divide text into prose and fenced code. Code that is left open is closed."""
    body: list[str] = []
    opening = fence = ""
    for line in re.findall(r"[^\n]*\n|[^\n]+", text):
        if not opening and (found := _OPENING.match(line)):
            if body:
                yield Block("".join(body))
            body, opening, fence = [], line, found["fence"]
        elif opening and line.strip().startswith(fence) and not line.strip().strip(fence[0]):
            yield Block("".join(body), opening, line)
            body, opening = [], ""
        else:
            body.append(line)
    if opening:
        yield Block(ended("".join(body)) if body else "", ended(opening), fence)
    elif body:
        yield Block("".join(body))


def ended(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"


def fenced(text: str, language: str = "") -> str:
    """Return a code block that `text` cannot break out of. Platforms know no longer fences."""
    return f"```{language}\n{ended(re.sub('`(?=``)', '`' + INVISIBLE, text))}```"


def styled(text: str) -> tuple[str, list[Span]]:
    """Return plain text and its styles, for platforms that take the two apart."""
    parts, spans, position = [], [], 0
    for part, style in _pieces(text):
        length = utf16_length(part)
        if style and part.strip():
            spans.append(Span(style, position, length))
        parts.append(part)
        position += length
    plain = "".join(parts)
    return (plain, spans) if plain.strip() else (text, [])


def starred(text: str) -> str:
    """Return the dialect of Slack and WhatsApp: one star for bold, and no language on a fence."""
    marks = {"bold": "*{}*", "code": "`{}`", "block": "```\n{}\n```", None: "{}"}
    return "".join(marks[style].format(part) for part, style in _pieces(text))


def _pieces(text: str) -> Iterator[tuple[str, Literal["bold", "code", "block"] | None]]:
    for block in blocks(text):
        if block.opening:
            yield block.body.removesuffix("\n"), "block" if block.body else None
            yield "\n" * block.closing.endswith("\n"), None
            continue
        position = 0
        for found in _INLINE.finditer(block.body):
            yield block.body[position : found.start()], None
            yield found[found.lastgroup or 0], "code" if found["code"] else "bold"
            position = found.end()
        yield block.body[position:], None
