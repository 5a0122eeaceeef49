"""Opening Chroma: a server, or a folder that only one process may have open."""

import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pantheon.core.errors import PantheonError, ToolError
from pantheon.core.text import shorten

_LOCK_WAIT_SECONDS = 3

# A file lock shuts out this process too, so toolsets on one folder must share what they open.
_open: dict[tuple[int, Path], "Store"] = {}
_opening = threading.Lock()


@dataclass(eq=False, slots=True)
class Store:
    """A Chroma client. Hold `guard` while using it, and `release` it once for each opening."""

    client: Any
    folder: Path | None = None
    process_lock: Any = None
    users: int = 1
    guard: threading.Lock = field(default_factory=threading.Lock)

    def release(self) -> None:
        with _opening:
            self.users -= 1
            if self.users:
                return
            try:
                self.client.close()  # Or a later opening would reuse its stale index.
            finally:
                if self.folder:
                    _open.pop((os.getpid(), self.folder), None)
                    self.process_lock.release()


@contextmanager
def translated(where: Path | str) -> Iterator[None]:
    """Report whatever Chroma raises as a failure of the store."""
    try:
        yield
    except PantheonError:
        raise
    except Exception as error:  # Its clients raise ValueError, httpx's errors and bare Exception.
        name = urlsplit(where).netloc.rpartition("@")[2] if isinstance(where, str) else where
        cause = shorten(str(error) or type(error).__name__, 300)
        raise ToolError(f"The knowledge store at {name} failed: {cause}") from error


def open_store(where: Path | str, headers: Mapping[str, str] | None = None) -> Store:
    """Open a folder, or a server if `where` is a URL."""
    os.environ.setdefault("ANONYMIZED_TELEMETRY", "False")
    import chromadb
    from filelock import FileLock, Timeout

    settings = chromadb.Settings(anonymized_telemetry=False, _env_file=None)
    if isinstance(where, str):
        url = urlsplit(where)
        secure = url.scheme == "https"
        port = url.port or (443 if secure else 80)
        return Store(chromadb.HttpClient(where.rstrip("/"), port, secure, headers, settings))
    where.mkdir(parents=True, exist_ok=True)
    folder = where.resolve()
    with _opening:
        if store := _open.get((os.getpid(), folder)):
            store.users += 1
            return store
        lock = FileLock(folder / "pantheon.lock", thread_local=False)
        try:
            lock.acquire(timeout=_LOCK_WAIT_SECONDS)
        except Timeout:
            raise ToolError(
                f"Another process has the knowledge store at {folder} open, and Chroma loses "
                "results if two do. Close that one, or share the store: start "
                f"`chroma run --path {folder}` and give every process its URL as `path`."
            ) from None
        try:
            client = chromadb.PersistentClient(str(folder), settings)
        except BaseException:
            lock.release()
            raise
        store = _open[os.getpid(), folder] = Store(client, folder, lock)
        return store
