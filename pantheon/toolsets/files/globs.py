"""Glob patterns, with the meaning that .gitignore and ripgrep give them."""

import fnmatch
import re
from collections.abc import Sequence

_BRACES = re.compile(r"(?<!\\)\{([^{}]*,[^{}]*)\}")
_MAX_ALTERNATIVES = 256


class Glob:
    """A pattern with `*`, `?`, `[a-z]`, `**` and `{a,b}`. With no slash it matches at any depth."""

    def __init__(self, pattern: str, ignore_case: bool = False) -> None:
        flags = re.IGNORECASE if ignore_case else 0
        self._anchored = "/" in pattern
        self._alternatives = [
            [None if part == "**" and self._anchored else _part(part, flags) for part in parts]
            for parts in (each.removeprefix("/").split("/") for each in _expanded(pattern))
        ]

    def matches(self, parts: Sequence[str]) -> bool:
        """Test a relative path, given as its names."""
        names = parts if self._anchored else parts[-1:]
        return any(_fits(pattern, names) for pattern in self._alternatives)


def _expanded(pattern: str) -> list[str]:
    pending = [pattern]
    done: list[str] = []
    while pending and len(pending) + len(done) <= _MAX_ALTERNATIVES:
        each = pending.pop()
        if braces := _BRACES.search(each):
            pending += [
                each[: braces.start()] + x + each[braces.end() :] for x in braces[1].split(",")
            ]
        else:
            done.append(each)
    return done + pending


def _part(part: str, flags: int) -> re.Pattern[str]:
    plain = re.sub(
        r"\\(.)", lambda m: f"[{m[1]}]" if m[1] in "*?[" else m[1], part.replace("[^", "[!")
    )
    return re.compile(fnmatch.translate(plain), flags)  # Unlike `.*`, its stars cannot run away.


def _fits(pattern: list[re.Pattern[str] | None], names: Sequence[str]) -> bool:
    reached = {0}
    for index, part in enumerate(pattern, 1):
        if part is None:  # `**`, which must cover something if it comes last.
            reached = set(range(min(reached) + (index == len(pattern)), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and part.match(names[at])}
        if not reached:
            return False
    return len(names) in reached
