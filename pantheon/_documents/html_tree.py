"""Parse HTML, and reduce it to what a browser shows, in the few tags that Markdown has."""

import contextlib
import re
from typing import Any, TypeAlias
from urllib.parse import urljoin

import lxml.html
from lxml.etree import LxmlError, iterwalk, strip_elements, strip_tags

from pantheon._documents.html_code import write_code
from pantheon._documents.html_styles import apply_styles
from pantheon._documents.mathml import formula_text
from pantheon._documents.notation import counter
from pantheon._documents.sheets import column_name
from pantheon.core.errors import ToolError

Element: TypeAlias = Any  # lxml has no types.

_MAX_DEPTH = 120  # markdownify recurses, with a few frames for each level.
_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff\xad\ufeff]")
_EARLY_ENDS = re.compile(r"</(?:body|html)\s*>", re.IGNORECASE)  # Browsers read on past these.
# The parser would end these at the first paragraph inside them. It leaves `del` open.
_STRUCK = re.compile(
    r"<textarea.*?(?:</textarea|\Z)|(</?)(?:s|strike)(?=[\s>])", re.IGNORECASE | re.DOTALL
)
# A heading's link to itself, which is shown only on hover.
_PERMALINKS = ("", "¶", "#", "§", "🔗", "\u200b", "\uf0c1")
_ICON = re.compile(
    r"(?<!\S)(?:fa|bi|mdi|icon|glyphicon)-(?!(?:fw|lg|sm|xs|solid|regular)\b)([a-z][a-z-]*)"
)
_SAME_AS = {
    **dict.fromkeys(("article", "aside", "footer", "header", "main", "nav", "section"), "div"),
    **dict.fromkeys(("address", "caption", "center", "figcaption", "figure", "hgroup"), "div"),
    **dict.fromkeys(("details", "dialog", "fieldset", "form", "legend", "summary"), "div"),
    **dict.fromkeys(("listing", "plaintext", "textarea", "xmp"), "pre"),
    **dict.fromkeys(("menu", "dir"), "ul"),
    "del": "s",
    "strong": "b",
    "em": "i",
    "tt": "code",
}
HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
BLOCKS = {"blockquote", "dd", "div", "dt", "li", "p", "pre", "td", "th", *HEADINGS}


def parse_html(html: str) -> Element:
    """Return the tree of a page or a fragment."""
    parser = lxml.html.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    source = _EARLY_ENDS.sub("", _CONTROLS.sub("", html))
    source = _STRUCK.sub(lambda tag: f"{tag[1]}del" if tag[1] else tag[0], source)
    try:
        tree = lxml.html.document_fromstring(source.encode(), parser)
    except LxmlError:  # It holds nothing.
        return lxml.html.Element("html")
    if any("depth" in error.message for error in parser.error_log.filter_from_fatals()):
        raise ToolError("This HTML is nested too deeply to be read.")
    return tree


def reduce_to_shown(tree: Element, base_url: str) -> None:
    """Rewrite a parsed page in place. A renamed element keeps its first name in `data-was`."""
    _clean_text(tree)
    _flatten_depths(tree)
    for base in tree.xpath("(//base[@href])[1]"):
        base_url = _address(base_url, base.get("href"))
    _write_formulas(tree)
    for template in tree.xpath("//template[@shadowrootmode]"):
        template.tag = "div"
    apply_styles(tree)
    for picture in tree.xpath("//svg[not(ancestor::svg)]"):
        _write_drawing(picture)
    for head in tree.findall("head"):  # The parser leaves tags that it does not know in there.
        head.tag = "div"
    unseen = ("title", "script", "style", "template", "datalist", "rp", "meta", "link", "noembed")
    strip_elements(tree, *unseen, with_tail=False)
    for control in tree.xpath("//pre//button | //pre//input"):
        if _words(control.text_content()).lower() in ("", "copy", "copy code", "run"):
            control.drop_tree()
    _write_controls(tree)
    _write_icons(tree)
    _write_media(tree, base_url)
    for element in tree.iter(*_SAME_AS):
        element.set("data-was", element.tag)
        element.tag = _SAME_AS[element.tag]
    for nested in reversed(tree.xpath("//dd/dd | //dt/dt | //dd/dt")):  # Left open in the source.
        nested.getparent().addnext(nested)
    write_code(tree)
    _write_links(tree, base_url)
    for numbered in tree.iter("ol"):
        _number(numbered)
    for table in reversed(list(tree.iter("table"))):
        _straighten(table)
    for stray in tree.xpath("//tr[not(@group)] | //*[self::td or self::th][not(../@group)]"):
        stray.tag = "div"
    _join_runs(tree)
    for line_break in tree.iter("br"):
        line_break.tail = (line_break.tail or "").lstrip(" \t\r\n")


def _set_text(element: Element, text: str, tag: str = "span") -> None:
    element[:] = []
    element.tag, element.text = tag, text


def _words(text: str | None) -> str:
    return " ".join((text or "").split())


def _join_runs(tree: Element) -> None:
    """Make one of neighbours with the same mark. Editors cut a word into several."""
    for element in list(tree.iter("b", "i", "s", "sup", "sub")):
        before = element.getprevious()
        if before is not None and before.tag == element.tag and not before.tail:
            before.tail, element.tail, element.tag = element.tail, None, "span"
            before.append(element)


def _clean_text(tree: Element) -> None:
    """Remove control characters that were written as references: lxml reads but cannot set them."""
    for element in tree.iter():
        if element.text and _CONTROLS.search(element.text):
            element.text = _CONTROLS.sub("", element.text)
        if element.tail and _CONTROLS.search(element.tail):
            element.tail = _CONTROLS.sub("", element.tail)
        for name, value in element.items():
            if _CONTROLS.search(value) and re.fullmatch(r"[a-z][a-z-]*", name):
                element.set(name, _CONTROLS.sub("", value))


def _flatten_depths(tree: Element) -> None:
    """Unwrap what lies under hundreds of tags that were never closed."""
    depth, deep = 0, []
    for event, element in iterwalk(tree, ("start", "end")):
        depth += 1 if event == "start" else -1
        if event == "start" and depth > _MAX_DEPTH and len(element):
            deep.append(element)
    for element in deep:
        if _SAME_AS.get(element.tag, element.tag) in BLOCKS:
            line_break = lxml.html.Element("br")
            line_break.tail, element.text = element.text, None
            element.insert(0, line_break)
        element.tag = "unwrapped"
    strip_tags(tree, "unwrapped")


def _write_formulas(tree: Element) -> None:
    for script in tree.xpath("//script[starts-with(@type, 'math/tex')]"):
        _set_text(script, f"${_words(script.text)}$")
    maths = [each for each in tree.iter() if each.tag == "math" or each.tag.endswith(":math")]
    for math in maths:
        sign = "$$" if math.get("display") == "block" else "$"
        tex = formula_text(math)
        _set_text(math, tex and sign + tex + sign, "div" if sign == "$$" else "span")
        # KaTeX, MathJax and Wikipedia hide the MathML, and draw a copy beside it.
        wrapper = math.getparent()
        if wrapper is not None and wrapper.tag in ("span", "div", "mjx-assistive-mml"):
            for copy in (wrapper.getprevious(), wrapper.getnext()):
                if copy is not None and copy.get("aria-hidden") == "true":
                    _set_text(copy, "")
                    wrapper.attrib.clear()


def _write_drawing(svg: Element) -> None:
    name = _words(svg.get("aria-label") or svg.findtext("title"))
    labels = svg.xpath(".//text | .//foreignobject | ./desc")
    text = "; ".join(filter(None, [name, *(_words(" ".join(x.itertext())) for x in labels)]))
    _set_text(svg, "", "img")
    svg.set("alt", "" if svg.get("aria-hidden") == "true" else text)


def _write_controls(tree: Element) -> None:
    for element in list(tree.iter("input", "select", "progress", "meter", "button", "rt", "abbr")):
        value = _words(element.get("value"))
        match element.tag, element.get("type", "").lower():
            case "input", "hidden" | "password":
                _set_text(element, "")
            case "input", "checkbox" | "radio":
                _set_text(element, "[x] " if "checked" in element.attrib else "[ ] ")
            case "input", _:
                shown = value or _words(element.get("placeholder") or element.get("alt"))
                _set_text(element, shown and f" [{shown}] ")
            case "select", _:
                options = (
                    _words(option.text_content() or option.get("label"))
                    + " (selected)" * ("selected" in option.attrib)
                    for option in element.iter("option")
                )
                _set_text(element, f" [{' / '.join(options)}] ")
            case "progress" | "meter", _ if value:
                _set_text(element, f" [{value} of {element.get('max', '1')}] ")
            case "button", _:
                element.tail = " " + (element.tail or "").lstrip()
            case "rt", _:
                _set_text(element, f"({_words(element.text_content())})")
            case "abbr", _ if title := _words(element.get("title")):
                if title != _words(element.text_content()):
                    element.tail = f" ({title}){element.tail or ''}"


def _write_icons(tree: Element) -> None:
    """Name the icons that a font draws, where one is all that a table's cell or a picture holds."""
    for icon in tree.xpath("//i[not(node())] | //span[not(node())]"):
        cell = next(icon.iterancestors("td", "a", "button"), None)
        is_alone = cell is not None and cell.tag == "td" and not cell.text_content().strip()
        if is_alone or icon.get("role") == "img":
            named = _ICON.findall(icon.get("class", ""))
            if name := icon.get("aria-label") or icon.get("title") or "".join(named[-1:]):
                icon.tag = "img"
                icon.set("alt", name)


def _write_media(tree: Element, base_url: str) -> None:
    for player in list(tree.iter("video", "audio", "iframe", "frame", "embed", "object")):
        sources = player.xpath("@src | @data | .//source/@src")
        if sources and not sources[0].startswith(("about:", "data:")):
            kind = player.tag if player.tag in ("video", "audio") else "embedded"
            title = _words(player.get("title") or player.get("aria-label"))
            _set_text(player, f"{kind}: {title}" if title else kind, "a")
            player.set("href", sources[0])
        elif player.tag == "iframe":  # The parser gives its content as unparsed text.
            inner = parse_html(player.get("srcdoc", ""))
            strip_elements(inner, "script", "style", with_tail=False)
            _set_text(player, _words(" ".join(inner.itertext())), "div")
    for image in list(tree.iter("img")):
        source = _address(base_url, image.get("data-src") or image.get("src", ""))
        text = _words(image.get("alt") or image.get("aria-label") or image.get("title"))
        decorative = "alt" in image.attrib or image.get("width") in ("0", "1")
        if text or (source and not decorative):
            image.set("alt", text)
            image.set("src", source)
        else:
            _set_text(image, "")


def _write_links(tree: Element, base_url: str) -> None:
    for link in tree.xpath("//a[@href] | //area[@href]"):
        target = link.get("href").strip()
        text = link.text_content().strip()
        has_picture = link.find(".//img") is not None
        if target.startswith("#") and text in _PERMALINKS and not has_picture:
            _set_text(link, "")
            continue
        if not text and not has_picture:
            link.text = _words(link.get("aria-label") or link.get("title") or link.get("alt"))
        link.tag = "a"
        link.set("href", target if target.startswith("#") else _address(base_url, target))


def _address(base_url: str, target: str) -> str:
    target = re.sub(r"[\t\r\n]", "", target.strip())
    if not target or target.lower().startswith(("javascript:", "data:")):
        return ""
    with contextlib.suppress(ValueError):
        target = urljoin(base_url, target)
    if target.count("(") != target.count(")"):
        target = target.replace("(", "%28").replace(")", "%29")
    return target.replace(" ", "%20")


def _number(numbered: Element) -> None:
    items = numbered.xpath("li | *[not(self::ol or self::ul or self::li)]/li")
    step = -1 if "reversed" in numbered.attrib else 1
    number = _integer(numbered.get("start"), len(items) if step < 0 else 1)
    for item in items:
        number = _integer(item.get("value"), number)
        item.set("marker", _numeral(number, item.get("type") or numbered.get("type")) + ".")
        number += step


def _integer(text: str | None, default: int) -> int:
    number = re.match(r"\s*([-+]?[0-9]{1,9})", text or "")
    return int(number[1]) if number else default


def _numeral(number: int, style: str | None) -> str:
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    text = column_name(number).lower() if style in "aA" else counter(number, "roman")
    return text.upper() if style.isupper() else text


def _straighten(table: Element) -> None:
    """Leave a table only rows, in the order shown, and the rows only cells. Or make it blocks."""
    for cell in table.xpath("(. | thead | tbody | tfoot)/*[self::td or self::th]"):
        row = cell.getprevious()  # A browser supplies the row that these cells lack.
        if row is None or row.get("data-was") != "implied":
            cell.addprevious(row := lxml.html.Element("tr", {"data-was": "implied"}))
        row.append(cell)
    rows, cells, strays, frames = [], [], [], []
    walk = iterwalk(table, ("start",))
    for _, element in walk:
        if element.tag == "tr":
            rows.append(element)
            frames.append(element)
        elif element.tag in ("td", "th"):
            cells.append(element)
            walk.skip_subtree()
        elif element is not table and not element.xpath("boolean(.//tr | .//td | .//th)"):
            strays.append(element)
            walk.skip_subtree()
        else:
            frames.append(element)
    owners = [next(cell.iterancestors("tr", "table")) for cell in cells]
    if _is_layout(table, cells) or table in owners:
        table.tag = "div"  # Its rows and cells follow, as they have no group.
        return
    texts = [text for each in frames for text in each.xpath("text()[normalize-space()]")]
    for stray in [*strays, *(lxml.html.Element("p") for _ in texts)]:
        stray.tail = None
        if stray.getparent() is None:
            stray.text = texts.pop(0)
        table.addprevious(stray)  # A caption, or what a browser lifts out of the table.
    order = {"thead": 0, "tfoot": 2}
    rows.sort(key=lambda row: order.get(row.getparent().tag, 1))
    groups: dict[Element, str] = {}
    for row in rows:
        parent = row.getparent()
        row.set(
            "group",
            groups.setdefault(parent, "head" if parent.tag == "thead" else str(len(groups))),
        )
    table[:] = rows
    for row in rows:
        row[:] = []
    for row, cell in zip(owners, cells, strict=True):
        row.append(cell)


def _is_layout(table: Element, cells: list[Element]) -> bool:
    if table.get("role") in ("presentation", "none") or len(cells) < 2:
        return True
    if any(cell.tag == "th" for cell in cells) or table.find("thead") is not None:
        return False
    # With no headings, cells that hold whole sections are the columns of a page.
    return any(
        len(cell.text_content()) > 1000
        and cell.xpath("boolean(.//table | .//h1 | .//h2 | .//p[3] | .//br[5])")
        for cell in cells
    )
