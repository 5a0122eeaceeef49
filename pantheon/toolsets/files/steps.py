"""The steps that change files. Each can be shown, applied and reversed."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from pantheon._documents.encoding import (
    Hint,
    decode_text,
    is_binary,
    may_look_binary,
    unix_newlines,
)
from pantheon._documents.parsing import size_text
from pantheon.core.errors import ToolError
from pantheon.hosts.links import make_link_or_folder
from pantheon.hosts.locks import lock_files
from pantheon.hosts.protocol import Host
from pantheon.toolsets.files.diffs import unified_diff
from pantheon.toolsets.files.workspace import Location, require_file

MAX_CHANGED_BYTES = 100 << 20


async def content_of(host: Host, file: Location) -> bytes | None:
    """Return a file's bytes in order to change it, or None if there is no such file."""
    if (info := await host.stat(file.real)) is None:
        return None
    require_file(file, info)
    if info.size > MAX_CHANGED_BYTES:
        raise ToolError(
            f"{file.name} is {size_text(info.size)}. A change to a file over "
            f"{size_text(MAX_CHANGED_BYTES)} could not be undone, so use a shell command."
        )
    async with aclosing(host.read(file.real)) as chunks:
        return b"".join([chunk async for chunk in chunks])


@dataclass(frozen=True, slots=True)
class Write:
    """Replaces a file's content. None stands for no file."""

    file: Location
    before: bytes | None = field(repr=False)
    after: bytes | None = field(repr=False)
    mode: int | None = None

    @property
    def paths(self) -> tuple[Location, ...]:
        return (self.file,)

    def reversed(self) -> Write:
        return replace(self, before=self.after, after=self.before)

    def summary(self) -> str:
        if self.before == self.after:
            return f"{self.file.name} already had this content."
        verb = "Created" if self.before is None else "Deleted" if self.after is None else "Changed"
        return f"{verb} {self.file.name}."

    def diff(self, hint: Hint) -> str:
        sides = self.before, self.after
        if not may_look_binary(hint) and any(data and is_binary(data) for data in sides):
            return f"Binary files a/{self.file.name} and b/{self.file.name} differ\n"
        texts = [data if data is None else unix_newlines(decode_text(data, hint)) for data in sides]
        return unified_diff(self.file.name, *texts)

    async def apply(self, host: Host) -> None:
        if await content_of(host, self.file) != self.before:
            raise ToolError(f"{self.file.name} was changed meanwhile, so it was left as it is.")
        if self.after is None:
            await host.remove(self.file.real)
        elif self.after != self.before:
            is_new = self.before is None
            await host.write(self.file.real, self.after, exclusive=is_new, mode=self.mode)


@dataclass(frozen=True, slots=True)
class Move:
    source: Location
    destination: Location

    @property
    def paths(self) -> tuple[Location, ...]:
        return (self.source, self.destination)

    def reversed(self) -> Move:
        return Move(self.destination, self.source)

    def summary(self) -> str:
        return f"Moved {self.source.name} to {self.destination.name}."

    def diff(self, hint: Hint) -> str:
        old, new = self.source.name, self.destination.name
        return f"diff --git a/{old} b/{new}\nrename from {old}\nrename to {new}\n"

    async def apply(self, host: Host) -> None:
        await host.move(self.source.real, self.destination.real)


@dataclass(frozen=True, slots=True)
class LinkOrFolder:
    """Deletes or restores a link to `target`, or an empty folder if `target` is None."""

    place: Location
    target: str | None
    comes_back: bool = False

    @property
    def paths(self) -> tuple[Location, ...]:
        return (self.place,)

    def reversed(self) -> LinkOrFolder:
        return replace(self, comes_back=not self.comes_back)

    def summary(self) -> str:
        what = "empty folder" if self.target is None else "link"
        return f"{'Restored' if self.comes_back else 'Deleted'} the {what} {self.place.name}."

    def diff(self, hint: Hint) -> str:
        text = "(empty folder)\n" if self.target is None else f"(link to {self.target})\n"
        return unified_diff(self.place.name, *((None, text) if self.comes_back else (text, None)))

    async def apply(self, host: Host) -> None:
        if not self.comes_back:
            return await host.remove(self.place.real)
        if await host.stat(self.place.real):
            raise ToolError(f"Something else is at {self.place.name} now, so it was left there.")
        return await make_link_or_folder(host, self.place.real, self.target)


Step: TypeAlias = Write | Move | LinkOrFolder


async def apply_all(host: Host, steps: Sequence[Step]) -> None:
    """Apply every step or, by reversing those that were done, none."""
    done: list[Step] = []
    try:
        for step in steps:
            await step.apply(host)
            done.append(step)
    except ToolError as error:
        stuck = []
        for step in reversed(done):
            try:
                await step.reversed().apply(host)
            except ToolError:
                stuck.append(step.summary())
        state = f"This could not be taken back: {' '.join(stuck)}" if stuck else "Nothing changed."
        raise ToolError(f"{error} {state}") from error


Change = Sequence[Step]
"""What one call did to one file. It is undone as a whole."""


def lock_changed(*changes: Change) -> contextlib.AbstractAsyncContextManager[None]:
    return lock_files(path.real for change in changes for step in change for path in step.paths)


@contextlib.asynccontextmanager
async def locked_plan(
    host: Host, plan: Callable[[], Awaitable[list[Change]]]
) -> AsyncIterator[list[Change]]:
    """Plan changes, and lock their files. Only the plan says which, so it may be made twice."""
    changes = await plan()
    async with lock_changed(*changes):
        yield changes if await _still_fit(host, changes) else await plan()


async def _still_fit(host: Host, changes: Sequence[Change]) -> bool:
    for step in (step for change in changes for step in change):
        if not isinstance(step, Write) or await content_of(host, step.file) != step.before:
            return False
    return True
