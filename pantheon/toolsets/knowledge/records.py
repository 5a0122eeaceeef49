"""What a knowledge base holds, and what a search gives."""

from dataclasses import dataclass
from hashlib import sha256


@dataclass(frozen=True, slots=True)
class Hit:
    """A passage that a search found.

    Attributes:
        source: The file or the name that it was added under.
        text: The passage.
        score: From 0 to 1, where 1 is first both by meaning and by words. It only ranks.
        place: Where in the source it is, such as `page 3, lines 40-52`.
    """

    source: str
    text: str
    score: float
    place: str


@dataclass(frozen=True, slots=True)
class Chunk:
    """A passage, where it stands, and the headings that it stands under."""

    text: str
    place: str
    headings: str = ""

    @property
    def searched(self) -> str:
        return f"{self.headings}\n{self.text}" if self.headings else self.text


@dataclass(frozen=True, slots=True)
class Source:
    """One version of a file or text. `origin` is the file's full path, or "" for a text."""

    name: str
    version: str
    chunks: int
    origin: str = ""

    @property
    def chunk_ids(self) -> list[str]:
        return [f"{self.version}-{index}" for index in range(self.chunks)]


def digest(*parts: str | bytes) -> str:
    """Return an id for any names and contents."""
    hashed = sha256()
    for part in parts:
        data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
        hashed.update(b"%d:" % len(data))
        hashed.update(data)
    return hashed.hexdigest()[:32]
