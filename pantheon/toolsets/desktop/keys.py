"""The names that models give to keys."""

import re

from pantheon.core.errors import ToolError, did_you_mean

KEYS = {
    "ctrl": "Control_L", "shift": "Shift_L", "alt": "Alt_L", "cmd": "Super_L", "enter": "Return",
    "tab": "Tab", "esc": "Escape", "space": "space", "backspace": "BackSpace", "delete": "Delete",
    "insert": "Insert", "home": "Home", "end": "End", "page_up": "Prior", "page_down": "Next",
    "up": "Up", "down": "Down", "left": "Left", "right": "Right", "caps_lock": "Caps_Lock",
    "menu": "Menu", "print_screen": "Print", **{f"f{n}": f"F{n}" for n in range(1, 21)},
}  # fmt: skip
"""Each key's name, as pynput has it, and its X11 keysym."""

_SPELLINGS = {name.replace("_", ""): name for name in KEYS}
_SPELLINGS |= {keysym.lower().replace("_", ""): name for name, keysym in KEYS.items()}
_SPELLINGS |= {f"arrow{name}": name for name in ("up", "down", "left", "right")}
_SPELLINGS |= {
    "control": "ctrl", "option": "alt", "super": "cmd", "meta": "cmd", "win": "cmd",
    "windows": "cmd", "command": "cmd", "del": "delete", "pgup": "page_up", "pgdn": "page_down",
    "kpenter": "enter", "plus": "+", "minus": "-", "equal": "=", "comma": ",", "period": ".",
    "slash": "/",
}  # fmt: skip
_JOINER = re.compile(r"(?<=\w)\s*[+-]\s*(?=\S)")


def parse_chord(chord: str) -> list[str]:
    """Return the keys of a chord such as "Ctrl+Shift+T", each a character or a name in KEYS."""
    joined = re.sub(r"(?i)\b(page|arrow|caps|print)[ -]", r"\1", chord.strip())
    words = _JOINER.split(joined or {"\n": "enter", "\t": "tab", " ": "space"}.get(chord, ""))
    keys = []
    for word in words:
        if len(word) == 1 and word.isprintable():
            # People write Ctrl+S and mean no Shift.
            keys.append(word.lower()[0] if len(words) > 1 else word)
        elif name := _SPELLINGS.get(word.lower().replace("_", "")):
            keys.append(name)
        else:
            raise ToolError(
                f"No key is named {word!r}.{did_you_mean(word, KEYS) if word else ''} Keys are "
                "written like enter, f5 or ctrl+s. For text, use computer_type_text."
            )
    return keys
