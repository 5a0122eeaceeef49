"""The search seam: what a backend is, and how backends are retried and replaced."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

from pantheon.core.errors import ToolError, UsageError

RETRY_PAUSES = (1.0, 2.0, 4.0)


@dataclass(frozen=True, slots=True)
class SearchHit:
    """One search result."""

    title: str
    url: str
    snippet: str = ""


Backend = Callable[[str, int], Awaitable[Sequence[SearchHit]]]
"""Given a query and how many hits are wanted, returns the hits or raises ToolError."""


class RateLimitError(ToolError):
    """A backend turned the query away, and may take it later."""


def backends_from(setting: str | Backend | Iterable[str | Backend] | None) -> list[str | Backend]:
    """Return the backends that a toolset was given, or else those that the environment names."""
    if setting is None:
        setting = os.environ.get("PANTHEON_SEARCH") or "duckduckgo"
    if isinstance(setting, str):
        setting = [entry.strip() for entry in setting.split(",") if entry.strip()]
    backends: list[str | Backend] = [setting] if callable(setting) else list(setting)
    if not backends or not all(isinstance(each, str) or callable(each) for each in backends):
        raise UsageError(
            "`search` takes an engine's name, a SearXNG URL, an async function, or a list of them."
        )
    return backends


async def search(backends: Sequence[str | Backend], query: str, limit: int) -> list[SearchHit]:
    """Return the first backend's hits that has any. An empty list means that none failed."""
    failures: dict[int, ToolError] = {}
    pending = list(range(len(backends)))
    for pause in (0, *RETRY_PAUSES):
        await asyncio.sleep(pause)
        for index in pending:
            failures.pop(index, None)
            try:
                if hits := await _ask(backends[index], query, limit):
                    return list({hit.url: hit for hit in hits}.values())[:limit]
            except ToolError as error:
                failures[index] = error
        pending = [index for index, error in failures.items() if isinstance(error, RateLimitError)]
        if not pending:
            break
    if not failures:
        return []
    message = " ".join(str(error) for error in failures.values())
    if pending:
        message = (
            f"The search hit a rate limit, {len(RETRY_PAUSES) + 1} times in a row. {message} "
            "Wait a minute before searching again, or fetch a page that you know."
        )
    raise ToolError(message)


async def _ask(backend: str | Backend, query: str, limit: int) -> Sequence[SearchHit]:
    if callable(backend):
        return await backend(query, limit)
    if "://" in backend:
        from pantheon.toolsets.web.searxng import search_searxng

        return await search_searxng(backend, query, limit)
    from pantheon.toolsets.web.engines import search_engine

    return await search_engine(backend, query, limit)
