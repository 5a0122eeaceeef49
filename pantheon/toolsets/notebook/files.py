"""The notebooks in a workspace, and what each conversation has seen of them."""

from collections.abc import Callable
from hashlib import sha256
from typing import TypeAlias, TypeVar

from pantheon._runtime.loops import on_background_loop, uninterrupted
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import ToolError
from pantheon.core.messages import Json
from pantheon.hosts.locks import lock_files
from pantheon.hosts.workplace import Workplace
from pantheon.toolsets.files.workspace import Location, Workspace
from pantheon.toolsets.notebook.document import Notebook, source_of

T = TypeVar("T")

Seen: TypeAlias = dict[str, list[str]]
"""What one conversation has seen: by a digest of each notebook's path, a digest of each cell."""

MAX_BYTES = 200_000_000
_ATTEMPTS = 3


class NotebookFiles:
    """Reads and saves notebooks. Each change rereads the file, so an editor's changes survive."""

    def __init__(self, place: Workplace) -> None:
        self._workspace = Workspace(place)

    async def locate(self, path: str) -> Location:
        where = await self._workspace.locate(path)
        if not path.lower().endswith(".ipynb"):
            raise ToolError(f"A notebook's name must end in .ipynb, and {where.name!r} does not.")
        return where

    async def require_absent(self, where: Location) -> None:
        if await self._workspace.host.stat(where.real) is not None:
            raise ToolError(f"{where.name} already exists. Read it, or choose another name.")

    async def create(self, where: Location, notebook: Notebook, seen: Seen) -> None:
        data = await in_thread(notebook.to_bytes)
        async with lock_files([where.real]):
            await self.require_absent(where)
            await self._workspace.host.write(where.real, data, exclusive=True)
        mark_seen(where, notebook, seen)

    async def open(self, where: Location) -> Notebook:
        return await in_thread(Notebook.parse, where.name, await self._read(where))

    @on_background_loop
    async def change(self, where: Location, edit: Callable[[Notebook], T], seen: Seen) -> T:
        """Apply `edit` to the notebook and save it, starting over if someone else saved first."""
        async with lock_files([where.real]):
            for _ in range(_ATTEMPTS):
                before = await self._read(where)
                notebook = await in_thread(Notebook.parse, where.name, before)
                # Before the edit shifts the indexes that an error names.
                await in_thread(notebook.require_valid)
                was_current = seen.get(_digest(where.real)) in (None, _fingerprints(notebook))
                outcome = edit(notebook)
                after = await in_thread(notebook.to_bytes)
                if await self._read(where) != before:
                    continue
                if after != before:
                    await uninterrupted(self._workspace.host.write(where.real, after))
                if was_current:
                    mark_seen(where, notebook, seen)
                return outcome
        raise ToolError(f"Another program keeps writing {where.name}. Try again when it is done.")

    async def _read(self, where: Location) -> bytes:
        info = await self._workspace.host.stat(where.real)
        if info is None:
            try:
                _, info = await self._workspace.file(where.real)
            except ToolError as error:
                raise ToolError(f"{error} For a new notebook, call create_notebook.") from error
        if info.size > MAX_BYTES:
            raise ToolError(
                f"{where.name} is over {MAX_BYTES // 10**6} MB. Clear its outputs first, with "
                "`jupyter nbconvert --clear-output`."
            )
        return b"".join([chunk async for chunk in self._workspace.host.read(where.real)])


def pick_cell(where: Location, notebook: Notebook, cell: int | str, seen: Seen) -> int:
    """Return a cell's index, unless it is no longer the cell that the model saw there."""
    index = notebook.index(cell)
    if (cells := seen.get(_digest(where.real))) is not None:
        by_id = notebook.cells[index].get("id") == cell
        if _fingerprint(notebook.cells[index]) not in (cells if by_id else cells[index:][:1]):
            raise ToolError(
                f"Someone else changed {where.name} since you read it, and cell {cell} is not "
                "what you saw. Nothing was done. Call read_cells, then try again."
            )
    return index


def mark_seen(where: Location, notebook: Notebook, seen: Seen) -> None:
    seen[_digest(where.real)] = _fingerprints(notebook)


def _fingerprints(notebook: Notebook) -> list[str]:
    return [_fingerprint(cell) for cell in notebook.cells]


def _fingerprint(cell: Json) -> str:
    """Hash a cell's type and source. An editor's autosave keeps changing the rest."""
    return _digest(f"{cell.get('cell_type')}\n{source_of(cell)}")


def _digest(text: str) -> str:
    return sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]
