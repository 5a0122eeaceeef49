"""What requests cost, and how many tokens a model takes.

The figures come from the table that is installed with genai-prices. Loading it takes longer than
the rest of a short run, so a reply carries a way to work out its cost, which is used only when
someone reads `usage.cost`.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import math
import threading
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from pantheon.core.errors import UsageError
from pantheon.core.messages import Reply, Usage
from pantheon.core.records import record

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

logger = logging.getLogger("pantheon.models")

LEAST_WINDOW = 32_000
"""The table is not consulted for a history that fits in this. A smaller model says when it is
full, and the agent then compacts."""

_SELF_HOSTED = ("ollama", "vllm", "llamacpp", "llama.cpp", "local")
_MISSING_WINDOWS = {
    "mistral/mistral-small-latest": 262_144,  # That of mistral-small-2603, which it stands for.
    "openrouter/openrouter/auto": 2_000_000,  # As OpenRouter lists it: that of its largest model.
}
_INPUT_OF_GPT_WINDOW = {400_000: 272_000}  # OpenAI keeps the rest for the reply.
# From 1 December 2026 Gemini's API answers with newer models in place of these, and the table
# lists their prices. Vertex still serves and bills the old ones.
_REROUTED, _BEFORE_REROUTING = ("gemini-2.5-pro", "gemini-2.5-flash"), 1_795_996_800
_SENDING_SECONDS = 0.25


@record()
class Prices:
    """US dollars for a million tokens.

    Attributes:
        input: Tokens that are neither read from the cache nor written to it.
        output: The reply's tokens, reasoning included.
        cache_read: Unset, it is the price of `input`.
        cache_write: Likewise.
    """

    input: float
    output: float
    cache_read: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for name, price in asdict(self).items():
            if not (is_amount(price) or (price is None and name.startswith("cache"))):
                raise UsageError(
                    f"The price `{name}` is dollars for a million tokens, from 0 up, not {price!r}."
                )


def is_amount(value: object) -> bool:
    return type(value) in (int, float) and 0 <= value < math.inf  # type: ignore[operator]


def check_prices(prices: object) -> None:
    if not isinstance(prices, Prices | None):
        raise UsageError("prices takes pantheon.models.Prices(input=..., output=...).")


def with_cost(
    reply: Reply, model: object, units: Mapping[str, int] = {}, tier: str | None = None
) -> Reply:
    """Return `reply` with the cost that `model`'s prices give, unless it has one.

    Args:
        reply: Its usage must be that of one request, since long requests have higher prices.
        model: Its `prices` are used, or else those listed for its `name` and `address`.
        units: Further counts that have a price of their own, under genai-prices' names.
        tier: The service tier that answered.
    """
    usage = reply.usage
    if not (usage.input_tokens or usage.output_tokens) or usage._is_priced():
        return reply
    if isinstance(prices := getattr(model, "prices", None), Prices):
        return replace(reply, usage=replace(usage, cost=_own_cost(prices, usage)))
    later = functools.partial(
        _listed_cost, *_name_and_address(model), usage, units, tier, time.time()
    )
    return replace(reply, usage=usage._priced_by(later))


def require_price(model: Any) -> None:
    """Raise UsageError unless every reply of `model` will have a cost."""
    name, address = _name_and_address(model)
    if alternatives := getattr(model, "_pantheon_alternatives", None):
        for each in alternatives:
            require_price(each)
    elif not (
        isinstance(getattr(model, "prices", None), Prices)
        or getattr(model, "reports_cost", False)
        or _listing(name, address)
    ):
        raise UsageError(
            f"max_cost cannot be kept, because the price of {name} is unknown. Give it in dollars "
            "for a million tokens, as in model(name, prices=Prices(input=2, output=10)) from "
            "pantheon.models, or upgrade genai-prices, or use max_total_tokens."
        )


def load_meanwhile(model: Any) -> None:
    """Load the table while `model` works on a reply whose cost will be read as soon as it comes."""
    first = (getattr(model, "_pantheon_alternatives", None) or [model])[0]
    name, address = _name_and_address(first)
    if address and not (getattr(first, "prices", None) or getattr(first, "reports_cost", False)):
        _load_soon(name, address)


@functools.lru_cache(maxsize=256)
def _load_soon(name: str, address: str) -> None:
    # Loading holds the interpreter's lock, so the request is given time to leave first.
    timer = threading.Timer(_SENDING_SECONDS, _listing, (name, address))
    timer.daemon = True
    timer.start()


def listed_window(name: str, address: str) -> int | None:
    """Return the most input tokens that the model called `provider/name` takes, if it is listed."""
    listing = _listing(name, address)
    window = listing[1].context_window if listing else None
    if window and "gpt-" in name:
        return _INPUT_OF_GPT_WINDOW.get(window, window)
    return window or _MISSING_WINDOWS.get("/".join(_provider_and_model(name)))


def window_near(model: object, tokens: float) -> int | None:
    """Return the model's context window, or None if `tokens` is surely within it."""
    if tokens <= getattr(model, "_pantheon_least_window", 0):
        return None
    return getattr(model, "context_window", None)


def _own_cost(prices: Prices, usage: Usage) -> float:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return (
        max(0, usage.input_tokens - read - written) * prices.input
        + read * (prices.input if prices.cache_read is None else prices.cache_read)
        + written * (prices.input if prices.cache_write is None else prices.cache_write)
        + usage.output_tokens * prices.output
    ) / 1e6


def _listed_cost(
    name: str, address: str, usage: Usage, units: Mapping[str, int], tier: str | None, when: float
) -> float | None:
    if (listing := _listing(name, address)) is None:
        return None
    from datetime import UTC, datetime

    import genai_prices

    if _provider_and_model(name)[0] == "vertex" and listing[1].id in _REROUTED:
        when = min(when, _BEFORE_REROUTING)
    counts = {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }
    # Where further counts overlap in a way that the reply does not spell out, go by the totals.
    for further in ({unit: count for unit, count in units.items() if count}, {}):
        with contextlib.suppress(ValueError):
            price = listing[1].calc_price(
                genai_prices.Usage(**counts, **further),
                listing[0],
                genai_request_timestamp=datetime.fromtimestamp(when, UTC),
                price_context={"service_tier": tier} if tier else None,
            )
            return float(price.total_price)
    logger.warning("The token counts from %s contradict each other: %s", name, usage)
    return None


def _name_and_address(model: object) -> tuple[str, str]:
    return str(getattr(model, "name", type(model).__name__)), str(getattr(model, "address", ""))


def _provider_and_model(name: str) -> tuple[str, str]:
    prefix, _, model = name.partition("/")
    return prefix.lower().partition("-")[0], model.removeprefix("models/")


@functools.lru_cache(maxsize=256)
def _listing(name: str, address: str) -> tuple[Provider, ModelInfo] | None:
    provider, model = _provider_and_model(name)
    if not model or provider in _SELF_HOSTED:
        return None
    from genai_prices.data_snapshot import get_snapshot

    table = get_snapshot()
    try:
        try:  # `openai/` reaches any compatible host, and each has prices of its own.
            host = table.find_provider(None, None, address)
        except LookupError:
            host = table.find_provider(None, provider, None)
        return table.find_provider_model(model, host, None, None)
    except LookupError:
        return None
