"""`${VARIABLE}` in settings, and keeping what it stands for out of sight."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:env:)?([A-Za-z_]\w*)(?::-([^}]*))?\}")
_CREDENTIAL = re.compile(
    r"TOKEN|SECRET|PASS|CREDENTIAL|KEY$|(?:^|_)(?:PAT|DSN|AUTH)$", re.IGNORECASE
)
_SHORTEST_SECRET = 6
_PUBLIC = frozenset({"HOME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "USER"})


def expand(text: str) -> str:
    """Fill in `${NAME}` and `${NAME:-default}`. `$${` is a plain `${`.

    Raises:
        KeyError: With the name of a variable that is unset or empty, and has no default.
    """

    def value(found: re.Match[str]) -> str:
        if found[1] is None:
            return "${"
        if (given := os.environ.get(found[1]) or found[2]) is None:
            raise KeyError(found[1])
        return given

    return _REFERENCE.sub(value, text)


def referenced(text: str) -> list[str]:
    """Return the names of the variables that `text` refers to."""
    return [found[1] for found in _REFERENCE.finditer(text) if found[1]]


def secrets_among(names: Iterable[str]) -> dict[str, str]:
    """Return each variable's name by its value, less the values that plainly are no secret."""
    secrets: dict[str, str] = {}
    for name in names:
        value = os.environ.get(name, "").strip()
        is_path = os.path.isabs(value) and os.path.exists(value)
        if len(value) >= _SHORTEST_SECRET and name not in _PUBLIC and not is_path:
            spellings = (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe=""))
            secrets |= dict.fromkeys(spellings, name)
    return secrets


def credentials(secrets: Mapping[str, str]) -> dict[str, str]:
    """Return those whose variable is named like a credential, and not like a project or a host."""
    return {value: name for value, name in secrets.items() if _CREDENTIAL.search(name)}


def redact(text: str, secrets: Mapping[str, str]) -> str:
    """Put `${NAME}` back wherever `text` holds a secret."""
    for value in sorted(secrets, key=len, reverse=True):
        text = text.replace(value, f"${{{secrets[value]}}}")
    return text
