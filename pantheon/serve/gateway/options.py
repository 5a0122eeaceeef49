"""The `gateway:` section of config.yaml."""

import os
from collections.abc import Collection, Mapping
from typing import Annotated, ClassVar, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationError,
)
from yarl import URL

from pantheon.config.entries import Entry

SectionT = TypeVar("SectionT", bound="Section")


def plain_id(sender: str) -> str:
    """Return the form in which ids are compared. Platforms differ on the + of a phone number."""
    return sender.strip().removeprefix("+").lower()


def _web_address(text: str) -> str:
    if URL(text).scheme not in ("http", "https") or not URL(text).host:
        raise ValueError("it must begin with http:// or https://")
    return text.rstrip("/")


Secret = Annotated[
    SecretStr, BeforeValidator(lambda given: str(given).strip()), Field(min_length=1)
]
WebAddress = Annotated[str, AfterValidator(_web_address)]


class Section(BaseModel):
    """Settings. `environment` names the variable that stands in for each one that is left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)
    environment: ClassVar[Mapping[str, str]] = {}

    def secrets(self) -> list[str]:
        return [each.get_secret_value() for _, each in self if isinstance(each, SecretStr)]


class Limits(Section):
    """What holds for every channel."""

    messages_per_minute: float = Field(20, gt=0)
    max_waiting: int = Field(100, gt=0)
    max_runs: int = Field(32, gt=0)
    idle_seconds: float = Field(900, gt=0)
    drain_seconds: float = Field(20, ge=0)
    reconnect_seconds: float = Field(1, gt=0)


class ChannelOptions(Section):
    """Who is served on a platform."""

    allow: frozenset[Annotated[str, AfterValidator(plain_id)]] = frozenset()
    pairing: bool = True


def read_section(kind: type[SectionT], entry: Entry, others: Collection[str] = ()) -> SectionT:
    """Validate an entry, which may also hold the keys `others`. No error repeats a value."""
    found = {key: os.environ[name] for key, name in kind.environment.items() if os.getenv(name)}
    given = {
        key: each.names() if key == "allow" else _texts(each)
        for key, each in entry.mapping([*kind.model_fields, *others]).items()
        if each and key not in others
    }
    try:
        return kind.model_validate({**found, **given})
    except ValidationError as error:
        first = error.errors()[0]
        key = str(first["loc"][0])
        problem = f"This cannot be used: {first['msg'].removeprefix('Value error, ')}."
        if first["type"] == "missing":
            variable = kind.environment.get(key)
            problem = f"This is missing. Add it{f', or set {variable}' if variable else ''}."
        raise entry[key].error(problem) from None


def _texts(entry: Entry) -> str | dict[str, str]:
    if isinstance(entry.value, dict):
        return {key: each.text() for key, each in entry.value.items()}
    return entry.text()
