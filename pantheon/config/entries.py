"""A value in the settings file that knows its key and line."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from pantheon.config.variables import expand, referenced, secrets_among
from pantheon.core.errors import UsageError, did_you_mean

_NUMBER = re.compile(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?")
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class SettingsError(UsageError):
    """A mistake in the settings file. The message names the key and the line."""


class MissingVariableError(SettingsError):
    """A setting refers to an environment variable that is not set."""


@dataclass(frozen=True, slots=True)
class Entry:
    """One value, read as the type that its reader expects. An absent one is false.

    Scalars stay text until then, so `no`, `007` and `+4930123` are never turned into something
    else. No error quotes a value, which may be a secret.
    """

    file: str = ""
    key: str = ""
    line: int = 0
    value: dict[str, Entry] | list[Entry] | str | None = field(default=None, repr=False)
    quoted: bool = False

    def __bool__(self) -> bool:
        return self.value is not None

    def __getitem__(self, key: str) -> Entry:
        """Return a key's entry, which is false if the key is absent."""
        absent = Entry(self.file, f"{self.key}.{key}".lstrip("."), self.line)
        return self.mapping().get(key, absent)

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" + (f", `{self.key}`" if self.key else "")

    def error(self, message: str) -> SettingsError:
        """Return an error that says where this entry is."""
        return SettingsError(f"{self.place}: {message}")

    def mapping(self, known: Collection[str] | None = None) -> dict[str, Entry]:
        """Return its keys and values, refusing any key that is not `known`."""
        if self.value is None:
            return {}
        if not isinstance(self.value, dict):
            raise self.error("Expected `key: value` lines here, with a space after each colon.")
        for key, entry in self.value.items():
            if known is not None and key not in known:
                advice = did_you_mean(key, known) or f" The keys are: {', '.join(known)}."
                raise entry.error(f"There is no such key.{advice}")
        return self.value

    def items(self) -> list[Entry]:
        """Return a list's items. A single value counts as a list of one."""
        return self.value if isinstance(self.value, list) else [self] if self else []

    def text(self) -> str:
        """Return it as text, with `${VARIABLE}` filled in."""
        if self.value is None:
            raise self.error("This needs a value.")
        if not isinstance(self.value, str):
            kind = "a list" if isinstance(self.value, list) else "`key: value` lines"
            raise self.error(f"Expected one value here, not {kind}.")
        try:
            return expand(self.value)
        except KeyError as error:
            raise MissingVariableError(
                f"The environment variable {error.args[0]} is not set ({self.place})."
            ) from None

    def names(self) -> list[str]:
        """Return a list of names, which may also be written `a, b`."""
        parts = (part.strip() for item in self.items() if item for part in item.text().split(","))
        return [part for part in parts if part]

    def flag(self, default: bool = False) -> bool:
        if not self:
            return default
        if (found := _FLAGS.get(self.text().lower())) is None:
            raise self.error("Expected true or false.")
        return found

    def number(self) -> int | float:
        if not (found := _NUMBER.fullmatch(self.text().strip())):
            raise self.error("Expected a number.")
        return float(found[0]) if found[2] or found[3] else int(found[0])

    def data(self) -> Any:
        """Return it as plain Python data. Only unquoted true, false and numbers are not text."""
        if isinstance(self.value, dict):
            return {key: entry.data() for key, entry in self.value.items()}
        if isinstance(self.value, list):
            return [entry.data() for entry in self.value]
        if self.value is None:
            return None
        if not self.quoted and self.value.lower() in ("true", "false"):
            return self.flag()
        return self.number() if not self.quoted and _NUMBER.fullmatch(self.value) else self.text()

    def secrets(self) -> dict[str, str]:
        """Return what `redact` needs to hide the variables that it refers to."""
        return secrets_among(name for text in self._texts() for name in referenced(text))

    def _texts(self) -> Iterator[str]:
        if isinstance(self.value, str):
            yield self.value
        else:
            for entry in self.value.values() if isinstance(self.value, dict) else self.items():
                yield from entry._texts()
