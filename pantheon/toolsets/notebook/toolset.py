"""The notebook toolset."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field

from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import UsageError
from pantheon.hosts.paths import parent
from pantheon.hosts.protocol import Host
from pantheon.hosts.workplace import workplace
from pantheon.toolset import Context, Saved, ToolError, ToolOutput, ToolSet, tool
from pantheon.toolset.arguments import RARE
from pantheon.toolset.saved import is_attached
from pantheon.toolsets.files.diffs import unified_diff
from pantheon.toolsets.files.workspace import Location
from pantheon.toolsets.kernel.connection import (
    KernelChoice,
    check_choice,
    choice_for_notebook,
    find_launch,
)
from pantheon.toolsets.kernel.lifecycle import Kernel, check_timeout
from pantheon.toolsets.notebook.document import Notebook, as_script, cell_label, cells_page
from pantheon.toolsets.notebook.files import NotebookFiles, Seen, mark_seen, pick_cell
from pantheon.toolsets.notebook.runs import CellRunner, NotebookRun, runnable_cells
from pantheon.toolsets.python import PythonInterpreterToolSet

CellType = Literal["code", "markdown", "raw"]
Seconds = Annotated[float, Field(ge=0)]
Edit = Callable[..., str]


def _add_cell(
    notebook: Notebook, source: str, cell_type: str = "code", position: int | None = None
) -> str:
    return f"Added {cell_label(notebook, notebook.insert(position, source, cell_type))}."


def _update_cell(notebook: Notebook, cell: int, source: str, cell_type: str | None = None) -> str:
    notebook.update(cell, source, cell_type)
    return f"Updated {cell_label(notebook, cell)}."


def _move_cell(notebook: Notebook, cell: int, position: int) -> str:
    notebook.move(cell, position)
    return f"Moved cell {cell}. It is now {cell_label(notebook, position)}."


def _delete_cell(notebook: Notebook, cell: int) -> str:
    gone = cell_label(notebook, cell)
    del notebook.cells[cell]
    return f"Deleted {gone}." + (" Later cells moved up by one." if notebook.cells[cell:] else "")


def _previewing(edit: Edit) -> Callable[..., Awaitable[str]]:
    async def preview(
        self: "IntegratedNotebookToolSet", path: str, ctx: Context, **args: Any
    ) -> str:
        where = await self._files.locate(path)
        return self._apply(edit, where, await self._open_valid(where), ctx, args).diff or ""

    return preview


class IntegratedNotebookToolSet(ToolSet):
    """Creates, reads, edits and runs notebooks. Each runs in its own kernel, in its own folder.

    Args:
        name: The toolset's name.
        workdir: The folder that notebooks must be in.
        host: Where the files are. Running cells needs `LocalHost` or `SandboxHost`.
        kernel: A `PythonInterpreterToolSet` whose kernel all notebooks share, or a kernel's name
            or a Python's path to use instead of the one that a notebook asks for.
        timeout: Seconds that a cell may run when the call gives no limit.
        max_kernels: How many kernels may idle. Past it, the one unused for longest is stopped.
    """

    _pantheon_starts_processes = True
    _pantheon_cells_seen: Saved[Seen] = {}  # noqa: RUF012

    def __init__(
        self,
        name: str | None = None,
        workdir: str | os.PathLike[str] = ".",
        host: Host | None = None,
        *,
        kernel: KernelChoice | PythonInterpreterToolSet = None,
        timeout: float = 600,
        max_kernels: int = 8,
    ) -> None:
        super().__init__(name)
        self._place = self._pantheon_place = workplace(workdir, host)
        self._files = NotebookFiles(self._place)
        self._seen_in_memory: dict[str, Seen] = {}
        self._timeout, self._max_kernels = check_timeout(timeout), max_kernels
        self._runners: dict[str, CellRunner] = {}
        self._python: PythonInterpreterToolSet | None = None
        if isinstance(kernel, PythonInterpreterToolSet):
            if host is not None and kernel._kernel.place.host is not host:
                raise UsageError("Toolsets that share a kernel must be given the same `host`.")
            self._python, kernel = kernel, kernel._kernel.choice
        self._choice = check_choice(kernel)

    async def _preview_creation(self, path: str, **_: object) -> str:
        await self._files.require_absent(await self._files.locate(path))
        return f"Create the empty notebook {path}."

    async def _preview_code(self, path: str, cell: int | str | None = None, **_: object) -> str:
        notebook = await self._open_valid(await self._files.locate(path))
        indexes = runnable_cells(notebook) if cell is None else [notebook.index(cell)]
        return as_script(notebook.cells[index] for index in indexes)

    def _preview_new_code(self, source: str, **_: object) -> str:
        return source

    @tool(effect="write", preview=_preview_creation)
    async def create_notebook(self, path: str, *, ctx: Context) -> str:
        """Create an empty Jupyter notebook. It never overwrites a file.

        Args:
            path: The new file, ending in .ipynb.
        """
        where = await self._files.locate(path)
        launch = await in_thread(find_launch, self._choice)
        await self._files.create(where, Notebook.new(path, launch.spec), self._seen(ctx))
        return f"Created {path}, with no cells."

    @tool(effect="read")
    async def read_cells(
        self,
        path: str,
        start: Annotated[int, Field(ge=0), RARE] = 0,
        count: Annotated[Annotated[int, Field(ge=1)] | None, RARE] = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Read a notebook's cells, with their indexes, ids and saved outputs.

        Args:
            path: The notebook.
            start: The index of the first cell to read.
            count: How many to read. With 1, the cell's whole output and its images are shown.
        """
        where = await self._files.locate(path)
        notebook = await self._files.open(where)
        mark_seen(where, notebook, self._seen(ctx))
        return await in_thread(cells_page, notebook, start, count, ctx.max_chars)

    @tool(effect="write", preview=_previewing(_add_cell))
    async def add_cell(
        self,
        path: str,
        source: str,
        cell_type: CellType = "code",
        position: Annotated[int | None, RARE] = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Add a cell to a notebook. It does not run the cell.

        Args:
            path: The notebook.
            source: The cell's code or text.
            cell_type: The kind of cell.
            position: The index that the new cell gets. Omit it to add at the end.
        """
        args = {"source": source, "cell_type": cell_type, "position": position}
        return await self._edit(_add_cell, path, ctx, **args)

    @tool(effect="write", preview=_previewing(_update_cell))
    async def update_cell(
        self,
        path: str,
        cell: int | str,
        source: str,
        cell_type: CellType | None = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Replace a cell's whole source, and clear its outputs. It does not run the cell.

        Args:
            path: The notebook.
            cell: The cell's id, or its index from 0.
            source: The new code or text.
            cell_type: Give this to turn it into another kind of cell.
        """
        args = {"cell": cell, "source": source, "cell_type": cell_type}
        return await self._edit(_update_cell, path, ctx, **args)

    @tool(effect="write", preview=_previewing(_move_cell))
    async def move_cell(
        self, path: str, cell: int | str, position: int, *, ctx: Context
    ) -> ToolOutput:
        """Move a cell, with its outputs, to another place in the notebook.

        Args:
            path: The notebook.
            cell: The cell's id, or its index from 0.
            position: The index that it has afterwards.
        """
        return await self._edit(_move_cell, path, ctx, cell=cell, position=position)

    @tool(effect="write", preview=_previewing(_delete_cell))
    async def delete_cell(self, path: str, cell: int | str, *, ctx: Context) -> ToolOutput:
        """Delete a cell from a notebook.

        Args:
            path: The notebook.
            cell: The cell's id, or its index from 0.
        """
        return await self._edit(_delete_cell, path, ctx, cell=cell)

    @tool(effect="execute", preview=_preview_code)
    @on_background_loop
    async def execute_cell(
        self,
        path: str,
        cell: int | str,
        timeout: Annotated[Seconds | None, RARE] = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Run one code cell, save its outputs in the notebook, and return them.

        Variables last from one cell to the next.

        Args:
            path: The notebook.
            cell: The cell's id, or its index from 0.
            timeout: Seconds after which it is interrupted. Give this only for slow code.
        """
        where = await self._files.locate(path)
        notebook = await self._open_valid(where)
        index = pick_cell(where, notebook, cell, self._seen(ctx))
        if (kind := notebook.cells[index]["cell_type"]) != "code":
            raise ToolError(f"Cell {index} is a {kind} cell. Only code cells run.")
        runner = await self._runner(where, notebook)
        run = NotebookRun(self._files, where, notebook, runner, ctx, self._seen(ctx))
        return await run.one(index, timeout or self._timeout)

    # Not an option of add_cell, which a policy may allow because it only writes.
    @tool(effect="execute", preview=_preview_new_code)
    @on_background_loop
    async def add_and_execute_cell(
        self,
        path: str,
        source: str,
        position: Annotated[int | None, RARE] = None,
        timeout: Annotated[Seconds | None, RARE] = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Add a code cell to a notebook, run it, save its outputs, and return them.

        Args:
            path: The notebook.
            source: The cell's code.
            position: The index that the new cell gets. Omit it to add at the end.
            timeout: Seconds after which it is interrupted. Give this only for slow code.
        """
        where = await self._files.locate(path)

        def add(notebook: Notebook) -> tuple[Notebook, int]:
            return notebook, notebook.insert(position, source, "code")

        notebook, index = await self._files.change(where, add, self._seen(ctx))
        added = f"Added {cell_label(notebook, index)}."
        try:
            runner = await self._runner(where, notebook)
            run = NotebookRun(self._files, where, notebook, runner, ctx, self._seen(ctx))
            shown = await run.one(index, timeout or self._timeout)
        except ToolError as error:  # The cell stays, and must not be added a second time.
            raise ToolError(f"{added}\n{error}", images=error.images) from error
        return ToolOutput(f"{added}\n{shown.content}", images=shown.images)

    @tool(effect="execute", preview=_preview_code)
    @on_background_loop
    async def run_notebook(
        self,
        path: str,
        restart: Annotated[bool, RARE] = False,
        stop_on_error: Annotated[bool, RARE] = True,
        timeout: Annotated[Seconds | None, RARE] = None,
        *,
        ctx: Context,
    ) -> ToolOutput:
        """Run every code cell of a notebook in order, save the outputs, and return them.

        Args:
            path: The notebook.
            restart: Drop all variables first, to check that the notebook runs from scratch.
            stop_on_error: Stop at the first cell that fails.
            timeout: Seconds after which a cell is interrupted. Give this only for slow code.
        """
        where = await self._files.locate(path)
        notebook = await self._open_valid(where)
        runner = await self._runner(where, notebook)
        if restart:
            await runner.stop()
        run = NotebookRun(self._files, where, notebook, runner, ctx, self._seen(ctx))
        return await run.all(runnable_cells(notebook), timeout or self._timeout, stop_on_error)

    @tool(effect="execute")
    @on_background_loop
    async def manage_kernel(
        self, path: str, action: Literal["status", "interrupt", "restart", "shutdown"] = "status"
    ) -> str:
        """Check or control the kernel that runs a notebook's cells.

        Args:
            path: The notebook.
            action: `interrupt` stops the running cell and keeps the variables. `restart` and
                `shutdown` drop them; the next cell to run starts a new kernel.
        """
        where = await self._files.locate(path)
        if (runner := self._runners.get(where.real)) is None:
            runner = self._new_runner(where, await self._files.open(where))
        state = runner.kernel.state
        if action in ("restart", "shutdown"):
            await runner.stop()
            return f"Every variable of {path} is gone. The next cell runs in a new kernel."
        if action == "interrupt" and state == "busy":
            await runner.kernel.interrupt()
            return f"Interrupted the kernel of {path}."
        return f"The kernel of {path} is {state}."

    @on_background_loop
    async def cleanup(self) -> None:
        runners, self._runners = self._runners, {}
        if self._python is None:
            await asyncio.gather(*(runner.stop() for runner in runners.values()))
        await self._place.close()

    def _pantheon_owners(self) -> Sequence[ToolSet]:
        return (self,) if self._python is None else (self, self._python)

    async def _pantheon_end(self, session_id: str) -> bool:
        self._seen_in_memory.pop(session_id, None)
        return False

    def _seen(self, ctx: Context) -> Seen:
        if not is_attached(self):  # A program or another toolset is calling its methods.
            return self._seen_in_memory.setdefault(ctx.session_id, {})
        return self._pantheon_cells_seen

    async def _edit(self, edit: Edit, path: str, ctx: Context, **args: Any) -> ToolOutput:
        where = await self._files.locate(path)
        return await self._files.change(
            where, lambda notebook: self._apply(edit, where, notebook, ctx, args), self._seen(ctx)
        )

    def _apply(
        self, edit: Edit, where: Location, notebook: Notebook, ctx: Context, args: dict[str, Any]
    ) -> ToolOutput:
        if "cell" in args:
            args = {**args, "cell": pick_cell(where, notebook, args["cell"], self._seen(ctx))}
        before = as_script(notebook.cells)
        said = edit(notebook, **args)
        return ToolOutput(said, diff=unified_diff(where.name, before, as_script(notebook.cells)))

    async def _open_valid(self, where: Location) -> Notebook:
        notebook = await self._files.open(where)
        await in_thread(notebook.require_valid)
        return notebook

    async def _runner(self, where: Location, notebook: Notebook) -> CellRunner:
        runner = self._runners.pop(where.real, None) or self._new_runner(where, notebook)
        idle = [each for each in self._runners.values() if each.kernel.state == "idle"]
        self._runners[where.real] = runner
        if self._python is None and len(idle) >= self._max_kernels and idle:
            await idle[0].stop("The kernel had been stopped to make room for other notebooks'")
        return runner

    def _new_runner(self, where: Location, notebook: Notebook) -> CellRunner:
        if self._python is not None:
            return CellRunner(self._python._kernel)
        choice = self._choice or choice_for_notebook(notebook.kernelspec)
        return CellRunner(Kernel(self._place, choice, parent(where.real)))
