"""Search through a SearXNG server. The programmer chose it, so it may be at any address."""

from typing import Any

import aiohttp
from yarl import URL

from pantheon.core.errors import ToolError
from pantheon.toolsets.web.destinations import proxy_for
from pantheon.toolsets.web.download import HEADERS, explain
from pantheon.toolsets.web.search import RateLimitError, SearchHit

_TIMEOUT = 20
_MAX_PAGES = 3


async def search_searxng(server: str, query: str, limit: int) -> list[SearchHit]:
    url = URL(server)
    if url.name != "search":
        url = (url / "search").with_query(url.query)
    hits: list[SearchHit] = []
    timeout = aiohttp.ClientTimeout(total=_TIMEOUT)
    async with aiohttp.ClientSession(headers=HEADERS, timeout=timeout) as session:
        for page in range(1, _MAX_PAGES + 1):
            try:
                found = await _page(session, url.update_query(q=query, format="json", pageno=page))
            except ToolError:
                if hits:
                    break
                raise
            hits += found
            if not found or len(hits) >= limit:
                break
    return hits


async def _page(session: aiohttp.ClientSession, url: URL) -> list[SearchHit]:
    name, proxy = f"SearXNG at {url.host}", proxy_for(url)
    try:
        async with session.get(url, proxy=proxy) as response:
            if response.status == 403:
                raise ToolError(
                    f"{name} answered 403. The user must add json to its search.formats setting."
                )
            if response.status != 200:
                kind = RateLimitError if response.status in (202, 429, 503) else ToolError
                raise kind(f"{name} answered with status {response.status}.")
            return _hits(await response.json(content_type=None), name)
    except TimeoutError as error:
        raise ToolError(f"{name} did not answer within {_TIMEOUT} seconds.") from error
    except aiohttp.ClientError as error:
        raise ToolError(f"{name} could not be reached: {explain(error, proxy)}.") from error
    except (ValueError, LookupError, TypeError) as error:
        raise ToolError(f"{name} did not send search results. Its URL may be wrong.") from error


def _hits(answer: Any, name: str) -> list[SearchHit]:
    hits = [
        SearchHit(each.get("title") or "", each["url"], each.get("content") or "")
        for each in answer["results"]
        if "url" in each
    ]
    if not hits and (failed := answer.get("unresponsive_engines")):
        reasons = "; ".join(f"{engine}: {reason}" for engine, reason, *_ in failed)
        raise ToolError(f"{name} found nothing because its engines failed ({reasons}).")
    return hits
