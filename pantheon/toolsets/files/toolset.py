"""The file tools."""

import asyncio
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pantheon._documents.encoding import code_page, named_encoding
from pantheon._runtime.loops import on_background_loop, uninterrupted
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import ToolError, UsageError
from pantheon.hosts.protocol import Host
from pantheon.hosts.workplace import workplace
from pantheon.toolset import Context, Saved, ToolOutput, ToolSet, tool
from pantheon.toolset.arguments import RARE, UNLISTED
from pantheon.toolset.saved import is_attached
from pantheon.toolsets.files import searching
from pantheon.toolsets.files.changes import Planner
from pantheon.toolsets.files.history import History
from pantheon.toolsets.files.patterns import LinePattern
from pantheon.toolsets.files.reading import SMALL_FILE, Page, list_entries, read_page
from pantheon.toolsets.files.steps import (
    Change,
    Step,
    apply_all,
    content_of,
    lock_changed,
    locked_plan,
)
from pantheon.toolsets.files.workspace import Workspace

Plan = Callable[[Planner], Awaitable[list[Change]]]

_MAX_SHOWN_DIFF = 6000
_NOTES = 250  # Characters left free for a result's first and last line.


def _preview(plan: Callable[..., Awaitable[list[Change]]]) -> Callable[..., Awaitable[str]]:
    """Make a tool's `preview` from the planner's method that has the same arguments."""

    async def preview(self: "FileManagerToolSet", ctx: Context, **args: Any) -> str:
        changes = await plan(self._planner(ctx), **args)
        return await _diff(self._history(ctx), [step for change in changes for step in change])

    return preview


class FileManagerToolSet(ToolSet):
    """Read, search and change the files of a workspace.

    Args:
        name: What policies call this toolset.
        path: The workspace. With a `host`, it is relative to the host's root.
        host: Where the files are. By default, this machine.
        allow_paths: Folders or files outside the workspace that may be used too.
        encoding: The code page of files that are not Unicode, in place of a guess.
    """

    # Without this, small models turn `notes.txt` into `/home/user/notes.txt`.
    instructions = (
        "File paths are relative to the workspace. Pass a file's name just as the user gave it."
    )

    _pantheon_seen: Saved[dict[str, str]] = {}  # noqa: RUF012
    _pantheon_undo: Saved[list[list[dict[str, Any]]]] = []  # noqa: RUF012

    def __init__(
        self,
        name: str | None = None,
        path: str | os.PathLike[str] = ".",
        host: Host | None = None,
        *,
        allow_paths: Iterable[str | os.PathLike[str]] = (),
        encoding: str | None = None,
    ) -> None:
        super().__init__(name)
        if encoding is not None and code_page(encoding) is None:
            raise UsageError(
                f"`encoding` names a code page such as 'cp1251', not {encoding!r}. "
                "UTF-8, UTF-16 and UTF-32 are always recognised."
            )
        self._workspace = Workspace(workplace(path, host), allow_paths)
        self._pantheon_place = self._workspace.place
        self._host, self._encoding = self._workspace.host, encoding
        self._histories: dict[str, History] = {}

    @tool(effect="read")
    async def read_file(
        self,
        ctx: Context,
        path: str,
        offset: Annotated[int, RARE] = 1,
        limit: Annotated[int, RARE] = 2000,
        column: Annotated[int, RARE] = 1,
        raw: Annotated[bool, RARE] = False,
        as_text: Annotated[bool, RARE] = False,
        encoding: Annotated[str, RARE] = "",
    ) -> ToolOutput:
        """Read a file, with numbered lines: text, PDF, Office, epub, notebook, gzip or picture.

        Args:
            path: The file.
            offset: The first line to show. -20 shows the last 20.
            limit: The most lines to show.
            column: Where to start in the first line, if it is very long.
            raw: Show a notebook as its JSON.
            as_text: Show an HTML file as a browser does, without its markup.
            encoding: Such as `cp1250`, if the text came out garbled. Edits then use it too.
        """
        if limit < 1:
            raise ToolError("`limit` must be 1 or more. Leave it out to read as much as fits.")
        file, info = await self._workspace.file(path)
        if encoding:
            self._history(ctx).encodings[file.real] = named_encoding(encoding)
        hint = self._history(ctx).hint_for(file.real)
        data = await content_of(self._host, file) if info.size <= SMALL_FILE else None
        self._history(ctx).mark_seen(file, info if data is None else data)

        def source() -> AsyncGenerator[bytes, None]:
            return self._host.read(file.real) if data is None else _once(data)

        room = max(ctx.max_chars - len(file.name) - _NOTES, 50)
        page = Page(offset or 1, limit, room, max(column, 1))
        return await read_page(
            source, file.name, info.size, page, raw=raw, as_text=as_text, hint=hint
        )

    @tool(effect="read")
    async def list_files(
        self, ctx: Context, path: str = ".", offset: Annotated[int, RARE] = 1
    ) -> ToolOutput:
        """List the files and folders in a folder.

        Args:
            path: The folder.
            offset: The first entry to show.
        """
        folder, info = await self._workspace.existing(path)
        if info.kind != "folder":
            raise ToolError(f"'{folder.name}' is not a folder. `read_file` shows a file.")
        room = ctx.max_chars - len(folder.name) - _NOTES
        return list_entries(folder, await self._host.entries(folder.real), max(offset, 1), room)

    @tool(effect="read")
    @on_background_loop
    async def search_files(
        self,
        ctx: Context,
        pattern: str,
        path: str = ".",
        target: Literal["content", "names"] = "content",
        glob: Annotated[str, RARE] = "",
        ignore_case: Annotated[bool, RARE] = False,
        literal: Annotated[bool, UNLISTED] = False,
        include_ignored: Annotated[bool, RARE] = False,
        max_results: Annotated[int, UNLISTED] = 100,
    ) -> ToolOutput:
        """Find lines in text files, or find files by name.

        Args:
            pattern: For content, a regular expression. For names, a glob such as `*.csv`.
            path: The folder to search. Name a PDF, Office or gzip file to search inside it.
            target: Search the files' `content` or their `names`.
            glob: Search the content of these files only, such as `*.py`.
            ignore_case: Match upper and lower case alike.
            literal: Take the pattern as plain text.
            include_ignored: Also search what .gitignore leaves out.
            max_results: The most matches to show.
        """
        start, info = await self._workspace.existing(path)
        root, hint_for = await self._workspace.root(), self._history(ctx).hint_for
        tree = await self._workspace.tree(start, include_ignored)
        found = searching.Findings(max(max_results, 1), ctx.max_chars - _NOTES)
        lines = None if target == "names" else LinePattern(pattern, ignore_case, literal)
        notes = [lines.note] if lines else []
        try:
            async with asyncio.timeout(searching.SEARCH_SECONDS):
                if lines and info.kind == "folder":
                    await searching.search_folder(tree, root, lines, glob, found, hint_for)
                elif lines:
                    await searching.search_file(
                        self._host, start, lines, found, hint_for(start.real)
                    )
                elif info.kind == "folder":
                    await searching.search_names(tree, root, pattern, found)
                else:
                    raise ToolError(f"'{start.name}' is not a folder, so it holds no names.")
        except TimeoutError:
            notes.append("[The search ran out of time before the end. Narrow `path` or `glob`.]")
        if not found.lines and lines and "\\s" in lines.source and not lines.spans_lines:
            notes.append("[A match lies within one line, unless the pattern has `\\n` in it.]")
        if not found.lines and info.kind == "folder":
            notes.append(
                "[To find files by name, use target='names' and a glob such as *.csv."
                + " To search what .gitignore names, set include_ignored." * (not include_ignored)
                + "]"
            )
        return found.output(*notes)

    @tool(effect="write", preview=_preview(Planner.write_file))
    async def write_file(self, ctx: Context, path: str, content: str) -> ToolOutput:
        """Write a whole file, replacing it if it exists.

        Args:
            path: The file. Missing folders are made.
            content: All of its text.
        """
        return await self._change(ctx, lambda plan: plan.write_file(path, content))

    @tool(effect="write", preview=_preview(Planner.create_file))
    async def create_file(self, ctx: Context, path: str, content: str) -> ToolOutput:
        """Make a new file. It fails if the file exists.

        Args:
            path: The file. Missing folders are made.
            content: All of its text.
        """
        return await self._change(ctx, lambda plan: plan.create_file(path, content))

    @tool(effect="write", preview=_preview(Planner.edit_file))
    async def edit_file(
        self,
        ctx: Context,
        path: str,
        old_string: str,
        new_string: str,
        replace_all: Annotated[bool, RARE] = False,
    ) -> ToolOutput:
        """Change a file by replacing one passage. Read the file first.

        Args:
            path: The file.
            old_string: The passage as it stands, without line numbers. It must occur once.
            new_string: What to put in its place. Leave it empty to delete the passage.
            replace_all: Replace every occurrence.
        """
        return await self._change(
            ctx, lambda plan: plan.edit_file(path, old_string, new_string, replace_all)
        )

    @tool(effect="write", preview=_preview(Planner.patch))
    async def patch(self, ctx: Context, diff: str) -> ToolOutput:
        """Make several changes, in one file or many. Either all of them apply or none.

        Args:
            diff: A unified diff, or a `*** Begin Patch` block. Give each change a few lines of
                context. Line numbers need not be right.
        """
        return await self._change(ctx, lambda plan: plan.patch(diff))

    @tool(effect="write", preview=_preview(Planner.move_file))
    async def move_file(self, ctx: Context, source: str, destination: str) -> ToolOutput:
        """Move or rename a file or folder. It never replaces anything.

        Args:
            source: What to move.
            destination: Its new path, or a folder to move it into.
        """
        return await self._change(ctx, lambda plan: plan.move_file(source, destination))

    @tool(effect="write", preview=_preview(Planner.delete_file))
    async def delete_file(self, ctx: Context, path: str) -> ToolOutput:
        """Delete a file, a link or an empty folder.

        Args:
            path: What to delete.
        """
        return await self._change(ctx, lambda plan: plan.delete_file(path))

    @tool(effect="write", preview=_preview(Planner.undo_edit))
    @on_background_loop
    async def undo_edit(self, ctx: Context, path: str) -> ToolOutput:
        """Take back your last write, edit, move or delete of a file. Repeat to go further back.

        Args:
            path: The file.
        """
        history = self._history(ctx)
        async with lock_changed(await self._planner(ctx).last_change(path)):
            change = await self._planner(ctx).last_change(path)  # Another may have come first.
            steps = [step.reversed() for step in reversed(change)]
            return await uninterrupted(self._apply(history, steps, lambda: history.forget(change)))

    async def cleanup(self) -> None:
        self._histories.clear()
        await self._workspace.place.close()

    async def _pantheon_end(self, session_id: str) -> bool:
        history = self._histories.pop(session_id, None)
        return bool(history and (history.changes or history.held))

    def _history(self, ctx: Context) -> History:
        in_memory = self._histories.setdefault(ctx.session_id, History(code_page=self._encoding))
        if not is_attached(self):  # A program or another toolset is calling its methods.
            return in_memory
        return replace(in_memory, seen=self._pantheon_seen, changes=self._pantheon_undo)

    def _planner(self, ctx: Context) -> Planner:
        return Planner(self._workspace, self._history(ctx))

    @on_background_loop
    async def _change(self, ctx: Context, plan: Plan) -> ToolOutput:
        history = self._history(ctx)
        async with locked_plan(self._host, lambda: plan(self._planner(ctx))) as changes:
            steps = [step for change in changes for step in change]
            return await uninterrupted(self._apply(history, steps, lambda: history.record(changes)))

    async def _apply(
        self, history: History, steps: Sequence[Step], keep_record: Callable[[], None]
    ) -> ToolOutput:
        diff = await _diff(history, steps)
        await apply_all(self._host, steps)
        history.mark_applied(steps)
        keep_record()
        shown = diff
        if len(diff) > _MAX_SHOWN_DIFF:
            shown = f"{diff[:_MAX_SHOWN_DIFF]}…\n[The rest of the diff is not shown.]"
        summary = " ".join(step.summary() for step in steps)
        return ToolOutput(f"{summary}\n{shown}".rstrip("\n"), value=diff, diff=diff)


async def _diff(history: History, steps: Sequence[Step]) -> str:
    diffs = (step.diff(history.hint_for(step.paths[0].real)) for step in steps)
    return await in_thread("".join, diffs)


async def _once(data: bytes) -> AsyncGenerator[bytes, None]:
    yield data
