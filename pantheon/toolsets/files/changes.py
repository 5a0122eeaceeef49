"""Planning what a call would change, as steps."""

from __future__ import annotations

import contextlib
import os
import posixpath
import re
from collections.abc import Callable

from pantheon._documents.encoding import HEAD, decode_text, may_look_binary
from pantheon._documents.formats import describe, kind_of
from pantheon._runtime.secrets import STAND_IN, hide_secrets
from pantheon._runtime.threads import in_thread
from pantheon.core.errors import ToolError
from pantheon.hosts.links import link_target
from pantheon.hosts.paths import parent
from pantheon.toolsets.files.history import History
from pantheon.toolsets.files.patches import FilePatch, hunk_edits, parse_patch
from pantheon.toolsets.files.steps import (
    Change,
    LinkOrFolder,
    Move,
    Step,
    Write,
    content_of,
)
from pantheon.toolsets.files.text_edits import Edit, TextFile, replacements
from pantheon.toolsets.files.workspace import Location, Workspace, name_in

_CHOOSE_ANOTHER = "Delete it first, or pick a new name."

_PACKED = (
    *(".docx", ".xlsx", ".xlsm", ".xls", ".pptx", ".ppt", ".odt", ".ods", ".odp", ".epub", ".pdf"),
    *(".png", ".jpg", ".jpeg", ".gif", ".webp", ".zip", ".gz", ".parquet"),
)


class Planner:
    """Plans one call, with a method for each tool."""

    def __init__(self, workspace: Workspace, history: History) -> None:
        self._workspace, self._host = workspace, workspace.host
        self._history = history
        self._planned: dict[Location, bytes | None] = {}  # A patch may name a file twice.

    async def create_file(self, path: str, content: str) -> list[Change]:
        return [await self._plan_creation(path, content)]

    async def write_file(self, path: str, content: str) -> list[Change]:
        file = await self._workspace.locate(_file_path(path))
        if (before := await self._content(file)) is None:
            return [[self._write(file, None, _utf8(content))]]
        return [[await self._plan_rewrite(file, before, lambda old: _overwrite(old, content))]]

    async def edit_file(
        self, path: str, old_string: str, new_string: str, replace_all: bool = False
    ) -> list[Change]:
        def edited(old: TextFile) -> bytes:
            return old.splice(replacements(old.text, old_string, new_string, replace_all))

        file, before = await self._read_existing(path)
        try:
            return [[await self._plan_rewrite(file, before, edited)]]
        except ToolError as error:
            if file.name.endswith(".ipynb"):
                note = "A notebook is edited as its JSON, which `read_file` shows with raw=true."
                raise ToolError(f"{note} {error}") from error
            raise

    async def patch(self, diff: str) -> list[Change]:
        changes = []
        for patch in parse_patch(diff):
            try:
                changes.append(await self._plan_patch(patch))
            except ToolError as error:
                raise ToolError(f"No file was changed. In {patch.path}: {error}") from error
        return changes

    async def move_file(self, source: str, destination: str) -> list[Change]:
        origin, info = await self._workspace.existing(source, follow=False)
        _require_not_root(origin)
        if info.kind == "file" and not info.is_link:
            known = self._history.knows_content(origin)
            content = await content_of(self._host, origin) if known else None
            self._history.require_current(origin, content or b"", info)
        place = await self._workspace.locate(destination, False)
        if recased := await self._recased(origin, place, destination):
            return [[Move(origin, recased)]]
        there = await self._host.stat(place.real)
        named_as_folder = destination.endswith(("/", os.sep)) and info.kind == "file"
        if there.kind == "folder" if there else named_as_folder:
            destination = posixpath.join(destination, posixpath.basename(origin.real))
        target = await self._require_vacant(destination.rstrip("/" + os.sep))
        return [[Move(origin, target)]]

    async def delete_file(self, path: str) -> list[Change]:
        place, info = await self._workspace.existing(path, follow=False)
        _require_not_root(place)
        if info.is_link:
            return [[LinkOrFolder(place, await link_target(self._host, place.real))]]
        if info.kind != "folder":
            return [[self._write(place, await self._content(place), None, info.mode)]]
        if await self._host.entries(place.real):
            raise ToolError(f"The folder '{place.name}' is not empty. Delete what it holds first.")
        return [[LinkOrFolder(place, None)]]

    async def last_change(self, path: str) -> Change:
        places = [await self._workspace.locate(path, follow=False)]
        with contextlib.suppress(ToolError):  # A link that was moved may point anywhere.
            places.append(await self._workspace.locate(path))
        change = await self._history.latest(self._host, *places)
        for place in (place for step in change for place in step.paths):
            # A folder on the way may since have been swapped for a link that leads elsewhere.
            await self._workspace.locate(place.real, follow=isinstance(change[0], Write))
        return change

    async def undo_edit(self, path: str) -> list[Change]:
        return [[step.reversed() for step in reversed(await self.last_change(path))]]

    async def _recased(self, origin: Location, place: Location, typed: str) -> Location | None:
        """Return the target of a move that changes only the case, which a disk may ignore."""
        folder, name = parent(origin.real), re.split(r"[/\\]", typed)[-1]
        real = posixpath.join(folder, name)
        if parent(place.real) != folder or real.casefold() != origin.real.casefold():
            return None
        if any(info.name == name for info in await self._host.entries(folder)):
            return None
        return Location(real, name_in(await self._workspace.root(), real))

    async def _plan_patch(self, patch: FilePatch) -> Change:
        def patched(old: TextFile) -> bytes:
            return old.splice(hunk_edits(old.text, patch.hunks))

        if patch.action == "add":
            lines = [line for hunk in patch.hunks for line in hunk.new]
            content = "".join(f"{line}\n" for line in lines)
            if any(hunk.unterminated for hunk in patch.hunks):
                content = content.removesuffix("\n")
            mode = 0o755 if patch.executable else None
            return await self._plan_creation(patch.path, content, mode)
        if patch.action == "delete":
            if patch.hunks:  # The lines that it claims to remove have to be there.
                file, data = await self._read_existing(patch.path)
                hunk_edits(TextFile(data, self._history.hint_for(file.real)).text, patch.hunks)
            return (await self.delete_file(patch.path))[0]
        file, before = await self._read_existing(patch.path)
        steps: list[Step] = []
        if patch.hunks:
            steps.append(await self._plan_rewrite(file, before, patched))
        if patch.move_to and patch.move_to != patch.path:
            origin = await self._workspace.locate(patch.path, follow=False)
            target = await self._require_vacant(patch.move_to)
            self._planned |= {target: self._planned.get(file, before), origin: None}
            steps.append(Move(origin, target))
        return steps

    async def _plan_creation(self, path: str, content: str, mode: int | None = None) -> Change:
        file = await self._require_vacant(path, "Use `edit_file` or `write_file` to change it.")
        return [self._write(file, None, _utf8(content), mode)]

    async def _require_vacant(self, path: str, advice: str = _CHOOSE_ANOTHER) -> Location:
        place = await self._workspace.locate(_file_path(path), follow=False)
        taken = (
            self._planned[place] if place in self._planned else await self._host.stat(place.real)
        )
        if taken is not None:
            raise ToolError(f"'{place.name}' already exists. {advice}")
        return place

    async def _read_existing(self, path: str) -> tuple[Location, bytes]:
        file = await self._workspace.locate(path)
        if (content := await self._content(file)) is None:
            await self._workspace.existing(path)  # Raises an error that suggests similar names.
            raise ToolError(f"'{file.name}' is gone by this point.")
        return file, content

    async def _content(self, file: Location) -> bytes | None:
        if file in self._planned:
            return self._planned[file]
        content = await content_of(self._host, file)
        if content is not None and (info := await self._host.stat(file.real)):
            self._history.require_current(file, content, info)
        return content

    async def _plan_rewrite(
        self, file: Location, before: bytes, rewrite: Callable[[TextFile], bytes]
    ) -> Write:
        hint = self._history.hint_for(file.real)
        if kind_of(before[:HEAD]) not in ("text", "binary" if may_look_binary(hint) else "text"):
            raise ToolError(
                f"{file.name} is {describe(before[:HEAD])}, and changing it as text would ruin "
                "it. Use a program that knows the format, or write to another file."
            )
        after = await in_thread(lambda: rewrite(TextFile(before, hint)))
        if after.count(STAND_IN.encode()) > before.count(STAND_IN.encode()):
            _keep_keys(file, *(decode_text(each, hint) for each in (before, after)))
        return self._write(file, before, after)

    def _write(
        self, file: Location, before: bytes | None, after: bytes | None, mode: int | None = None
    ) -> Write:
        if (
            after
            and not before
            and file.name.lower().endswith(_PACKED)
            and kind_of(after) == "text"
        ):
            raise ToolError(
                f"No program would open {file.name} if it were written as text. Write Markdown, "
                "CSV or HTML, or make the file with a library that knows its format."
            )
        self._planned[file] = after
        return Write(file, before, after, mode)


def _overwrite(old: TextFile, content: str) -> bytes:
    if old.encoding.bom:
        content = content.removeprefix("\ufeff")
    if "\r" in content:  # The model is never shown a CR, so one that it writes is deliberate.
        return old.encoding.bom + old.encode(content)
    return old.splice([Edit(0, len(old.text), content)])


def _keep_keys(file: Location, before: str, after: str) -> None:
    """Refuse to write a key's stand-in, which is all that the model saw, over the key."""

    def keys_in(text: str) -> int:
        return hide_secrets(text).count(STAND_IN) - text.count(STAND_IN)

    if keys_in(after) < keys_in(before):
        raise ToolError(
            f"{file.name} holds a key that you are shown as {STAND_IN}, and this would write that "
            "word over it. Use `edit_file` on the passages around it."
        )


def _utf8(content: str) -> bytes:
    return TextFile(b"").encode(content)


def _file_path(path: str) -> str:
    if not path.strip() or path.endswith(("/", os.sep)):
        raise ToolError(f"{path!r} names no file. Folders are made as needed: give a file's path.")
    return path


def _require_not_root(place: Location) -> None:
    if place.name == ".":
        raise ToolError("That is the workspace itself. Name something inside it.")
