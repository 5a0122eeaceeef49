"""The options that a user gives a model."""

import json
from collections.abc import Mapping
from dataclasses import field
from typing import Any

from pantheon.core.errors import UsageError
from pantheon.core.messages import Sampling
from pantheon.core.records import record
from pantheon.models.prices import Prices, check_prices

SAMPLING_FIELDS = ("temperature", "top_p", "top_k")


@record()
class Options:
    """The keywords of `model`, which documents them."""

    base_url: str | None = field(default=None, repr=False)
    api_key: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    temperature: float | None = None
    max_tokens: int | None = None
    reasoning: str | None = None
    timeout: float = 600
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)
    max_retries: int = 3
    context_window: int | None = None
    images: bool = True
    prices: Prices | None = None
    sampling: Sampling | None = None
    attachments: bool | None = None
    region: str | None = None
    project: str | None = None

    def __post_init__(self) -> None:
        check_prices(self.prices)
        for name, least in (("max_tokens", 1), ("context_window", 1), ("max_retries", 0)):
            value = getattr(self, name)
            if value is not None and (not isinstance(value, int) or value < least):
                raise UsageError(f"{name} must be a whole number from {least} up, not {value!r}.")
        if not isinstance(self.timeout, int | float) or not self.timeout > 0:
            raise UsageError(f"timeout must be a number of seconds above 0, not {self.timeout!r}.")
        if not isinstance(self.reasoning, str | None):
            raise UsageError('reasoning is an effort, such as "low", "medium" or "high".')
        if not isinstance(self.api_key, str | None):
            raise UsageError(f"api_key must be a string, not a {type(self.api_key).__name__}.")
        if not all(isinstance(each, str | None) for each in (self.region, self.project)):
            raise UsageError("region and project must be strings.")
        if not all(isinstance(text, str) for pair in self.headers.items() for text in pair):
            raise UsageError("The names and values in headers must be strings.")
        try:
            json.dumps(self.extra_body)
        except (TypeError, ValueError) as error:
            raise UsageError(f"extra_body must hold only JSON data: {error}") from error


def sampling_set_on(model: object) -> list[dict[str, Any]]:
    """Return the sampling options that a model was made with, and those of each fallback."""
    models = getattr(model, "_pantheon_alternatives", None) or [model]
    found = (getattr(each, "_options", None) for each in models)
    given = (
        {"temperature": each.temperature, "max_tokens": each.max_tokens, **(each.sampling or {})}
        for each in found
        if isinstance(each, Options)
    )
    return [{name: value for name, value in each.items() if value is not None} for each in given]
