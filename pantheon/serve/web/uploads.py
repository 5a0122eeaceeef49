"""A message's files as parts of a prompt. Those too long for it go to the agent's workspace."""

import re
from base64 import b64decode
from collections.abc import Sequence
from dataclasses import dataclass
from os import urandom

from pantheon._runtime.loops import on_background_loop
from pantheon._runtime.threads import in_thread
from pantheon.agent import Agent, Conversation, describe
from pantheon.core.errors import ToolError, UsageError
from pantheon.core.messages import Image
from pantheon.hosts.workplace import Workplace
from pantheon.serve.web.bodies import File
from pantheon.toolset.switches import DISABLED

MAX_PROMPT_CHARS = 200_000

FILE_HEADING = re.compile(r"\[The file (.+)\](?:\n|$)")
"""Begins the part of a prompt that stands for a file. static/messages.js has it too."""

_FOLDER = "uploads"
_START_CHARS = 1000
_CHARS_PER_TOKEN = 4
# The tools with which a model can read a file, the handiest first.
_READERS = ("read_file", "run_command", "run_python_code")


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    data: bytes
    parts: list[str | Image]

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


async def file_parts(
    agent: Agent, talk: Conversation, files: Sequence[File], *, names_pictures: bool
) -> list[str | Image]:
    """Read the files. Together their text gets a character for each token of the model's window."""
    uploads = await in_thread(lambda: [read_upload(file, names_pictures) for file in files])
    window = await in_thread(getattr, describe(agent).model, "context_window", None)
    too_long = _beyond(uploads, min(window or MAX_PROMPT_CHARS, MAX_PROMPT_CHARS))
    place = await _workspace(talk) if too_long else None
    if too_long and not place and window and _beyond(uploads, window * _CHARS_PER_TOKEN):
        raise UsageError(
            f"The file {too_long[-1].name!r} is too long for the model, and there is no workspace "
            "to put it in. Send a part of it, or switch on a toolset that reads files."
        )
    parts: list[str | Image] = []
    for upload in uploads:
        parts += [await _save(place, upload)] if place and upload in too_long else upload.parts
    return parts


def read_upload(file: File, names_pictures: bool = False) -> Upload:
    """Decode a file, and read it as a model is shown it. This blocks."""
    from pantheon._documents.formats import attachment

    try:
        data = b64decode("".join(file.data.split()), validate=True)
    except ValueError as error:
        raise UsageError(f"The `data` of the file {file.name!r} is not base64.") from error
    name = " ".join(file.name.splitlines())
    try:
        parts = attachment(data, name)
    except ToolError as error:
        raise UsageError(f"The file {file.name!r} cannot be read. {error}") from error
    if names_pictures and isinstance(parts[0], Image):
        parts.insert(0, f"[The file {name}]")
    return Upload(name, data, parts)


def _beyond(uploads: Sequence[Upload], chars: int) -> list[Upload]:
    """Return those that do not fit, if the shortest are taken first."""
    by_length = sorted(uploads, key=lambda each: len(each.text))
    while by_length and (chars := chars - len(by_length[0].text)) >= 0:
        del by_length[0]
    return by_length


async def _workspace(talk: Conversation) -> Workplace | None:
    off = await talk.recall(DISABLED) or ()
    specs = [each for each in await talk.tools() if each.place and each.toolset not in off]
    readers = (s for name in _READERS for s in specs if name in (s.name, *s.former_names))
    return next((spec.place for spec in readers), None)


@on_background_loop
async def _save(place: Workplace, upload: Upload) -> str:
    """Write a file under a new name, and return what the model is told in its place."""
    plain_name = re.sub(r"[^\w.-]+", "_", upload.name)[-60:]
    path = f"{_FOLDER}/{urandom(4).hex()}-{plain_name}"
    try:
        place.prepare()
        await place.host.write(place.path(path), upload.data, exclusive=True)
    except ToolError as error:
        raise UsageError(
            f"The file {upload.name!r} is too long for a prompt, and the workspace did not take "
            "it. Send a part of it."
        ) from error
    start = upload.text.partition("\n")[2][:_START_CHARS]
    return (
        f"[The file {upload.name}]\nIt is too long to show ({len(upload.data):,} bytes), so it is "
        f"in the workspace as {path}. Use your tools on it. It begins:\n{start}"
    )
