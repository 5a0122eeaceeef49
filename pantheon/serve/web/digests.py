"""What the list shows of a conversation, folded from its log and cached."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from pantheon.core import events as ev
from pantheon.core.errors import FormatError
from pantheon.core.messages import Prompt
from pantheon.core.text import shorten
from pantheon.serve.web.uploads import FILE_HEADING
from pantheon.serve.web.views import JOB_NOTICE
from pantheon.session.store import SessionInfo, Store

TITLE = ev.OwnKey("web.title")
SEARCHED_CHARS = 10_000

_CACHED = 2000


@dataclass(frozen=True, slots=True)
class Digest:
    """A log's first `length` events, in short.

    Attributes:
        name: The title that the user gave it.
        opening: The start of its first prompt, or the names of that prompt's files.
        words: The start of what was said in it, with case folded.
        last_job_result: When a job last reported to it.
    """

    length: int = 0
    name: str = ""
    opening: str = ""
    words: str = ""
    last_job_result: float | None = None

    @property
    def title(self) -> str:
        return self.name or self.opening

    def matches(self, query: str) -> bool:
        text = f"{self.title.casefold()}\n{self.words}"
        return all(word in text for word in query.casefold().split())

    def after(self, events: Iterable[ev.Event]) -> "Digest":
        length, name, opening, words = self.length, self.name, self.opening, self.words
        last_job_result = self.last_job_result
        for event in events:
            length, said = length + 1, ""
            match event:
                case ev.ModelRequest():
                    opening, said = opening or _title_of(event.prompt), _said_in(event.prompt)
                case ev.ModelResponse():
                    said = event.reply.text
                case ev.Steered():
                    said = event.content
                case ev.Rewound(to=0):
                    opening = words = ""
                case ev.StateSaved() if event.key == TITLE:
                    name = event.value
                case ev.Notice() if event.content.startswith(JOB_NOTICE):
                    last_job_result = event.time
            if said and len(words) < SEARCHED_CHARS:
                words += said[: SEARCHED_CHARS - len(words)].casefold() + "\n"
        return Digest(length, name, opening, words, last_job_result)


class Digests:
    """Reads only the events that are new. The store's record says when there are any."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._cache: dict[tuple[str, float], Digest] = {}

    async def of(self, info: SessionInfo) -> Digest:
        key = (info.id, info.created)  # A deleted conversation's id may be used again.
        digest = self._cache.pop(key, None) or Digest()
        if digest.length < info.length:
            try:
                digest = digest.after(await self._store.read(info.id, digest.length))
            except FormatError:  # A damaged one is still listed, so that it can be deleted.
                digest = replace(digest, length=info.length)
        self._cache[key] = digest
        if len(self._cache) > _CACHED:
            del self._cache[next(iter(self._cache))]
        return digest

    def forget(self, session_id: str) -> None:
        self._cache = {key: each for key, each in self._cache.items() if key[0] != session_id}


def _said_in(prompt: Prompt) -> str:
    """Only a file's name counts. Its text would leave no room for the rest of the conversation."""
    texts = (part for part in prompt.parts if isinstance(part, str))
    return "\n".join(found[1] if (found := FILE_HEADING.match(text)) else text for text in texts)


def _title_of(prompt: Prompt) -> str:
    texts = [part for part in prompt.parts if isinstance(part, str)]
    typed = next((text for text in texts if text.strip() and not FILE_HEADING.match(text)), "")
    names = ", ".join(found[1] for text in texts if (found := FILE_HEADING.match(text)))
    return shorten(" ".join((typed or names or "A picture").lstrip()[:500].split()), 80)
