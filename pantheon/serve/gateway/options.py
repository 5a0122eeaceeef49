"""The `gateway:` section of config.yaml."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, TypeVar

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

from pantheon.core.errors import UsageError, did_you_mean

SectionT = TypeVar("SectionT", bound="Section")


def plain_id(sender: str) -> str:
    """Return the form in which ids are compared. YAML reads +1555… as a number, without its +."""
    return sender.strip().removeprefix("+").lower()


def _listed(given: object) -> object:
    return [] if given is None else [given] if isinstance(given, str | int) else given


def _web_address(text: str) -> str:
    if URL(text).scheme not in ("http", "https") or not URL(text).host:
        raise ValueError("it must begin with http:// or https://")
    return text.rstrip("/")


def _trimmed(given: object) -> object:
    return str(given).strip() if isinstance(given, str | int) else given


Secret = Annotated[SecretStr, BeforeValidator(_trimmed), Field(min_length=1)]
WebAddress = Annotated[str, AfterValidator(_web_address)]


class Section(BaseModel):
    """Settings. `environment` names the variable that stands in for each one that is left out."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, hide_input_in_errors=True
    )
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

    allow: Annotated[
        frozenset[Annotated[str, AfterValidator(plain_id)]], BeforeValidator(_listed)
    ] = frozenset()
    pairing: bool = True


def read_section(kind: type[SectionT], given: Any, where: str) -> SectionT:
    """Validate the settings found at `where`. The error never repeats a value."""
    if not isinstance(given, Mapping | None):
        raise UsageError(f"`{where}` in config.yaml must hold settings, each as `name: value`.")
    found = {key: os.environ[name] for key, name in kind.environment.items() if os.getenv(name)}
    try:
        return kind.model_validate({**found, **(given or {})})
    except ValidationError as error:
        problems = []
        for each in error.errors():
            key = str(each["loc"][0])
            if each["type"] == "extra_forbidden":
                problem = f"is not a setting.{did_you_mean(key, kind.model_fields)}"
            elif each["type"] == "missing":
                variable = kind.environment.get(key)
                problem = f"is missing. Add it{f', or set {variable}' if variable else ''}."
            else:
                problem = f"cannot be used: {each['msg'].removeprefix('Value error, ')}."
            problems.append(f"`{where}.{key}` in config.yaml {problem}")
        raise UsageError("\n".join(problems)) from None
