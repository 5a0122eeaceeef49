"""Splitting a docstring into a tool's description and the text for each parameter.

docstring-parser reads the parameter entries. It is given those sections alone, because it drops
any section that it does not know. Whatever is not an entry stays in the description as written.
"""

import inspect
import re
import textwrap
from collections.abc import Callable
from typing import TypeAlias

from docstring_parser import Docstring, ParseError, google, numpydoc, rest

from pantheon.core.records import record

_TITLE = r"(?:(?:Keyword|Other) )?(?:Args|Arguments|Parameters|Params)|Kwargs|Attributes"
_GOOGLE_TITLE = re.compile(rf"\s*(?:{_TITLE}):\s*", re.IGNORECASE)
_GOOGLE_ENTRY = re.compile(r"\s*(?:[-*] )?`?\*{0,2}\w+`?(?: ?\(.*\))? ?:")
_GOOGLE_OTHER = re.compile(r"\s*(?:Returns?|Yields?|Raises|Notes?|Examples?|Warnings?):")
_NUMPY_TITLE = re.compile(rf"\s*(?:{_TITLE})\s*", re.IGNORECASE)
_NUMPY_ENTRY = re.compile(r"\s*\*{0,2}\w+(?:, *\*{0,2}\w+)*(?: *:.*)?")
_UNDERLINE = re.compile(r"\s*-{3,}\s*")
_SPHINX_FIELD = re.compile(r"\s*:(?:param|parameter|arg|argument|key|keyword|type|rtype)\b[^:]*:")
_SPHINX_RETURNS = re.compile(r"^:returns?:", re.MULTILINE)
_SOFT_BREAK = re.compile(r"(?<=\S) *\n *(?![-*\s]|\d+[.)] )")

_google = google.GoogleParser()
_Section: TypeAlias = tuple[int, Callable[[], Docstring]]


@record(eq=False, repr=False)
class Documentation:
    description: str
    parameters: dict[str, str]


def read_docstring(docstring: str | None) -> Documentation:
    """Read Google, NumPy or Sphinx style."""
    lines = inspect.cleandoc(docstring or "").split("\n")
    prose: list[str] = []
    parameters: dict[str, str] = {}
    at = 0
    while at < len(lines):
        section = _google_at(lines, at) or _numpy_at(lines, at) or _sphinx_at(lines, at)
        entries = _entries(section[1]) if section else None
        if section and entries is not None:
            parameters |= entries
            at = section[0]
        else:
            prose.append(lines[at])
            at += 1
    description = _SPHINX_RETURNS.sub("Returns:", "\n".join(prose))
    return Documentation(re.sub(r"\n{3,}", "\n\n", description).strip(), parameters)


def _entries(parse: Callable[[], Docstring]) -> dict[str, str] | None:
    try:
        parsed = parse().params
    except (ParseError, ValueError, IndexError):
        return None
    entries = {
        name.strip(" *`-\\"): _SOFT_BREAK.sub(" ", entry.description or "").strip()
        for entry in parsed
        for name in entry.arg_name.split(",")
    }
    return entries if all(name.isidentifier() for name in entries) else None


def _google_at(lines: list[str], at: int) -> _Section | None:
    if not _GOOGLE_TITLE.fullmatch(lines[at]):
        return None

    def is_entry(n: int) -> bool:
        is_title = _GOOGLE_OTHER.match(lines[n]) or _GOOGLE_TITLE.fullmatch(lines[n])
        return bool(_GOOGLE_ENTRY.match(lines[n])) and not is_title

    end = _block_end(lines, at, lambda _: False)
    if end == at + 1:  # Entries level with their title, as when the docstring starts at "Args:".
        end = _block_end(lines, at, is_entry)
    body = textwrap.indent(textwrap.dedent("\n".join(lines[at + 1 : end])), "    ")
    return end, lambda: _google.parse(f"\nArgs:\n{body}")


def _numpy_at(lines: list[str], at: int) -> _Section | None:
    def underlined(n: int) -> bool:
        return n + 1 < len(lines) and bool(_UNDERLINE.fullmatch(lines[n + 1]))

    if not (underlined(at) and _NUMPY_TITLE.fullmatch(lines[at])):
        return None
    end = _block_end(
        lines, at + 1, lambda n: bool(_NUMPY_ENTRY.fullmatch(lines[n])) and not underlined(n)
    )
    body = textwrap.dedent("\n".join(lines[at + 2 : end]))
    return end, lambda: numpydoc.parse(f"\nParameters\n----------\n{body}")


def _sphinx_at(lines: list[str], at: int) -> _Section | None:
    if not _SPHINX_FIELD.match(lines[at]):
        return None
    end = _block_end(lines, at, lambda _: False)
    return end, lambda: rest.parse("\n" + "\n".join(lines[at:end]))


def _block_end(lines: list[str], head: int, belongs: Callable[[int], bool]) -> int:
    """Return the line after the last that is indented below `head`, or that `belongs` accepts."""
    depth, end = _indent(lines[head]), head + 1
    for n in range(head + 1, len(lines)):
        if lines[n].strip():
            if _indent(lines[n]) <= depth and not belongs(n):
                break
            end = n + 1
    return end


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
