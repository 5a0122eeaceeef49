"""From HTML to Markdown: web pages, saved pages, Word files and the chapters of an epub.

markdownify writes the Markdown. `html_tree` first reduces the page to what a browser shows, and
this file overrules markdownify where it would lose or misplace something.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from bs4 import BeautifulSoup, Tag
from lxml.etree import iterwalk
from markdownify import MarkdownConverter

from pantheon._documents.html_tables import table_text
from pantheon._documents.html_tree import Element, parse_html, reduce_to_shown
from pantheon._documents.notation import shifted

_ATTRIBUTES = {"href", "src", "alt", "lang", "marker"}
# A line's list or heading mark, and its text. Table rows, rules and fences do not match.
_LINE = re.compile(r"^((?:[ >]|[-:] |#{1,6} |\d+\. )*+)(?!```|\||---)(\S.*)$", re.MULTILINE)


def html_to_markdown(html: str, base_url: str = "") -> str:
    """Return all that a browser shows of a page or a fragment, as Markdown.

    Links are resolved against `base_url`. A merged cell's text stands in each place that it
    covers, and formulas are TeX. The text itself is not escaped.

    Raises:
        ToolError: If the page is past a limit of size or depth.
    """
    tree = parse_html(html)
    reduce_to_shown(tree, base_url)
    return tree_to_markdown(tree)


def tree_to_markdown(tree: Element) -> str:
    """Return the Markdown of a page, or part of one, that `reduce_to_shown` has prepared."""
    converter = _Converter(
        heading_style="atx",
        escape_asterisks=False,
        escape_underscores=False,
        wrap=True,  # With no width, this only makes spaces of the source's line breaks.
        wrap_width=None,
    )

    def text_of(part: Element) -> str:
        if part.tag in ("td", "th") and not len(part):
            return " ".join((part.text or "").split())
        return str(converter.convert_soup(_soup(part, text_of))).strip()

    return text_of(tree)


def _soup(part: Element, text_of: Callable[[Element], str]) -> BeautifulSoup:
    """Return the tree in the form that markdownify reads, with its tables written already."""
    soup = BeautifulSoup("", "html.parser", element_classes={Tag: _Tag})
    walk = iterwalk(part, ("start", "end"))
    for event, element in walk:
        tag = "div" if element.tag in ("td", "th") else element.tag
        if event == "end":
            if tag != "span":  # Pages have very many, and they change nothing.
                soup.handle_endtag(tag)
            text = element is not part and element.tail
        elif tag == "table":
            walk.skip_subtree()
            soup.handle_starttag(tag, None, None, {"written": table_text(element, text_of)})
            continue
        else:
            if tag != "span":
                attributes = {name: value for name, value in element.items() if name in _ATTRIBUTES}
                soup.handle_starttag(tag, None, None, attributes)
            text = element.text
        if text:
            soup.handle_data(text)
    soup.endData()
    return soup


def _around(text: str, mark: Callable[[str], str], lines: int = 0) -> str:
    """Mark the first `lines` lines of `text`, or all: Markdown's marks cannot span blocks."""
    core = text.strip()
    if not core:
        return text
    before, after = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
    if "\n" not in core and "\n" not in before:
        return before + mark(core) + after
    pieces = core.split("```")
    pieces[0] = _LINE.sub(lambda line: line[1] + mark(line[2].rstrip()), pieces[0], count=lines)
    return before + "```".join(pieces) + after


def _indented(text: str, first: str) -> Iterator[str]:
    for number, line in enumerate(text.split("\n")):
        yield first + line if number == 0 else line and " " * len(first) + line


class _Tag(Tag):
    def find_parent(self, *_: Any, **__: Any) -> None:
        """markdownify asks if each tag is inside a `pre`, which takes half its time. None is."""


class _Converter(MarkdownConverter):
    """markdownify calls `convert_<tag>` with an element and the Markdown of its children."""

    def convert_a(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        address = el.get("href")
        if not address or "_noformat" in parent_tags:
            return text
        if text.strip() in ("", address):
            return f"{text.replace(str(address), '')}<{address}>"
        linked = _around(text, lambda label: f"[{label}]({address})", lines=1)
        return linked if linked != text else f"{text}<{address}>\n\n"

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"![{el.get('alt', '')}]({el.get('src', '')})"

    def convert_b(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if parent_tags & {"_noformat", "b"}:
            return text
        return _around(text, "**{}**".format)

    def convert_i(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if parent_tags & {"_noformat", "i"}:
            return text
        return _around(text, "*{}*".format)

    def convert_s(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return text if "s" in parent_tags else _around(text, "~~{}~~".format)

    def convert_sup(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return _around(text, lambda core: shifted(core, 1))

    def convert_sub(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return _around(text, lambda core: shifted(core, -1))

    def convert_br(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return "\n"

    def convert_pre(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        code = text.lstrip("\n").rstrip()
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", code))])
        return f"\n\n{fence}{el.get('lang', '')}\n{code}\n{fence}\n\n" if code else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if not text.strip():
            return ""
        return "\n" + "\n".join(_indented(text.strip(), f"{el.get('marker', '-')} ")) + "\n"

    def convert_ul(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        if el.parent is not None and el.parent.name in ("ul", "ol"):  # Nested without an item.
            return "\n" + "\n".join(_indented(text.strip(), "   ")) + "\n"
        gap = "\n" if "li" in parent_tags else "\n\n"
        return gap + text.strip() + gap

    convert_ol = convert_ul

    def convert_table(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\n{el['written']}\n\n"
