"""Running a notebook's cells, and saving what they show."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from time import monotonic

from pantheon._runtime.loops import uninterrupted
from pantheon.core.errors import ToolError
from pantheon.core.messages import Json
from pantheon.toolset import Context, ToolOutput
from pantheon.toolsets.files.workspace import Location
from pantheon.toolsets.kernel.lifecycle import ExecutionResult, Kernel
from pantheon.toolsets.kernel.outputs import Outputs, Rendering
from pantheon.toolsets.notebook.document import Notebook, cell_label, shorten_output, source_of
from pantheon.toolsets.notebook.files import NotebookFiles, Seen

_SAVE_SECONDS = 2


@dataclass(slots=True, eq=False)
class ExecutedCell:
    """A cell as it was when it ran."""

    index: int
    cell: Json
    outputs: Outputs

    def find_in(self, notebook: Notebook) -> int | None:
        """Return where the cell is now, or None if it was changed or deleted meanwhile."""
        wanted = (self.cell.get("id"), "code", source_of(self.cell))
        found = [
            index
            for index, cell in enumerate(notebook.cells)
            if wanted == (cell.get("id"), cell.get("cell_type"), source_of(cell))
        ]
        return self.index if self.index in found else found[0] if len(found) == 1 else None


@dataclass(slots=True)
class CellRunner:
    """A notebook's kernel, and the cells whose displays that kernel may still update."""

    kernel: Kernel
    updatable: dict[int, ExecutedCell] = field(default_factory=dict)

    async def stop(self, reason: str = "") -> None:
        await self.kernel.stop(reason)
        self.updatable.clear()


def runnable_cells(notebook: Notebook) -> list[int]:
    """Return the cells that a run of the whole notebook executes."""
    return [
        index
        for index, cell in enumerate(notebook.cells)
        if cell.get("cell_type") == "code"
        and source_of(cell).strip()
        and not _has_tag(cell, "skip-execution")
    ]


class NotebookRun:
    """Runs the cells of one tool call. What ran is saved even if the call is cancelled."""

    def __init__(
        self,
        files: NotebookFiles,
        where: Location,
        notebook: Notebook,
        runner: CellRunner,
        ctx: Context,
        seen: Seen,
    ) -> None:
        self._files, self._where, self._notebook = files, where, notebook
        self._runner, self._ctx, self._seen = runner, ctx, seen
        self._rendering = Rendering()
        self._unsaved: list[ExecutedCell] = []
        self._problems: list[str] = []

    async def one(self, index: int, timeout: float) -> ToolOutput:
        try:
            shown, result = await self._execute(index, timeout)
        finally:
            await uninterrupted(self._save())
        if result.ok and not shown:
            shown = "The cell ran, and showed nothing."
        return self._result([shown, result.note], result.ok)

    async def all(self, indexes: Sequence[int], timeout: float, stop_on_error: bool) -> ToolOutput:
        parts, failed, ran, saved_at = [], [], 0, monotonic()
        try:
            for index in indexes:
                heading = f"[{cell_label(self._notebook, index)}]"
                self._ctx.progress(f"{heading}\n")
                shown, result = await self._execute(index, timeout)
                ran += 1
                if shown or result.note:
                    lines = [heading, shorten_output(shown, index), result.note]
                    parts.append("\n".join(filter(None, lines)))
                cell = self._notebook.cells[index]
                expected = result.raised and _has_tag(cell, "raises-exception")
                if not result.ok and not expected:
                    failed.append(index)
                    if stop_on_error or result.state_lost:
                        break
                if monotonic() - saved_at > _SAVE_SECONDS:
                    await self._save()
                    saved_at = monotonic()
        finally:
            await uninterrupted(self._save())
        summary = f"Ran {ran} of {len(indexes)} code cells."
        if failed:
            summary += f" Failed: cell {', '.join(map(str, failed))}."
        return self._result([summary, *parts], not failed)

    async def _execute(self, index: int, timeout: float) -> tuple[str, ExecutionResult]:
        cell, runner = self._notebook.cells[index], self._runner
        done = ExecutedCell(index, cell, Outputs(self._ctx.progress))
        try:
            result = await runner.kernel.execute(
                source_of(cell), done.outputs, timeout, owner=self._ctx.session_id
            )
        finally:
            if done.outputs.count is not None:  # Otherwise it never began, and keeps what it had.
                self._record(done)
        return self._rendering.text(done.outputs.as_list()), result

    def _record(self, done: ExecutedCell) -> None:
        earlier = self._runner.updatable
        for index, each in list(earlier.items()):
            if index == done.index or each.cell.get("id", each) == done.cell.get("id"):
                del earlier[index]
            elif each.outputs.refresh(done.outputs.updates) and each not in self._unsaved:
                self._unsaved.append(each)
        self._unsaved.append(done)
        if done.outputs.updatable:
            earlier[done.index] = done

    async def _save(self) -> None:
        def store(notebook: Notebook) -> list[int]:
            missing = []
            for done in self._unsaved:
                if (index := done.find_in(notebook)) is None:
                    missing.append(done.index)
                else:
                    notebook.set_outputs(index, done.outputs.to_save(), done.outputs.count)
            return missing

        if not self._unsaved:
            return
        try:
            missing = await self._files.change(self._where, store, self._seen)
        except ToolError as error:
            self._problems.append(f"The outputs were not saved: {error}")
            return
        self._unsaved.clear()
        self._problems += [
            f"Someone else changed cell {index} meanwhile, so its outputs were not saved."
            for index in missing
        ]

    def _result(self, parts: list[str], ok: bool) -> ToolOutput:
        text = "\n".join(filter(None, [*parts, *dict.fromkeys(self._problems)]))
        if not ok or self._unsaved:
            raise ToolError(text, images=self._rendering.images)
        return ToolOutput(text, images=self._rendering.images)


def _has_tag(cell: Json, tag: str) -> bool:
    return tag in cell["metadata"].get("tags", ())
