"""What a terminal sends for text and for named keys."""

import re
from collections.abc import Sequence

from pantheon.core.errors import ToolError
from pantheon.core.text import well_formed

# These are the Linux console's, which is the terminal that pyte emulates.
_KEYS = {
    "enter": "\r",
    "return": "\r",
    "tab": "\t",
    "space": " ",
    "backspace": "\x7f",
    "escape": "\x1b",
    "esc": "\x1b",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[1~",
    "insert": "\x1b[2~",
    "delete": "\x1b[3~",
    "end": "\x1b[4~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"f{number}": f"\x1b[[{letter}" for number, letter in enumerate("ABCDE", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((17, 18, 19, 20, 21), 6)},
}
_CHORD = re.compile(r"(?:(ctrl|control|c)[-+]|\^|(?:alt|meta|m)[-+]())(.)", re.IGNORECASE)


def keystrokes(text: str, keys: Sequence[str], enter: bool) -> bytes:
    """Return `text`, then `keys`. Enter follows only plain text that no key follows."""
    typed = re.sub(r"\r?\n", "\r", well_formed(text))
    if enter and not keys and typed[-1:].isprintable():
        typed += "\r"
    return (typed + "".join(map(_key, keys))).encode()


def _key(name: str) -> str:
    if len(name) == 1:
        return well_formed(name)
    if chord := _CHORD.fullmatch(name):
        if chord[2] is not None:
            return f"\x1b{well_formed(chord[3])}"
        if chord[3].isascii() and "@" <= chord[3].upper() <= "_":
            return chr(ord(chord[3]) & 0x1F)
    if found := _KEYS.get(re.sub(r"[-_ ]|arrow", "", name.lower())):
        return found
    raise ToolError(
        f"There is no key {name!r}, so nothing was sent. Use a character, a chord such as "
        f"Ctrl-C or Alt-X, or one of: {', '.join(_KEYS)}."
    )
