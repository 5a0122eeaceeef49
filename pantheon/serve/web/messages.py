"""The routes that take what a user says: a prompt, the edit of one, or a word to a run.

A client that gives a `key` can safely repeat a request. The key is in the log, so that holds after
a restart and on every worker.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

from pantheon._runtime.loops import uninterrupted
from pantheon.agent import Middleware
from pantheon.core import events as ev
from pantheon.core.errors import OvertakenError, SessionBusyError, SessionError
from pantheon.core.messages import Image
from pantheon.serve.web.bodies import Message, Steer
from pantheon.serve.web.callers import Caller
from pantheon.serve.web.chats import TRIES_IF_OVERTAKEN
from pantheon.serve.web.http import CONVERSATION, Request, Response, json_response
from pantheon.serve.web.service import Route, Service
from pantheon.serve.web.uploads import FILE_HEADING, file_parts
from pantheon.toolset.context import Context
from pantheon.toolset.spec import ToolSpec

_PROMPT_KEY = ev.OwnKey("web.prompt_key")
_STEER_KEY = ev.OwnKey("web.steer_key")


async def _send(service: Service, request: Request) -> Response:
    message = await request.body(Message)
    after = await uninterrupted(_send_once(service, request.caller, request.params["id"], message))
    return json_response({"after": after}, 202)


async def _steer(service: Service, request: Request) -> Response:
    steer = await request.body(Steer)
    await uninterrupted(_steer_once(service, request.caller, request.params["id"], steer))
    return Response()


async def _send_once(service: Service, caller: Caller, session_id: str, message: Message) -> str:
    """Start a run, and return the id that its events follow."""
    async with _turn_of(service, session_id, message.key):
        for _ in range(TRIES_IF_OVERTAKEN - 1):
            with contextlib.suppress(OvertakenError):  # As by its twin, on another worker.
                return await _try_sending(service, caller, session_id, message)
        return await _try_sending(service, caller, session_id, message)


async def _try_sending(service: Service, caller: Caller, session_id: str, message: Message) -> str:
    needs_log = message.key or message.replaces is not None
    log = await service.chats.store.read(session_id) if needs_log else []
    if (earlier := _taken_at(log, message.key)) is not None:
        return str(earlier)
    if message.files or message.replaces is not None:
        await service.check_room(caller)
    talk, text = service.chats.talk(caller, session_id), message.text
    talk = talk.as_of(len(log)) if needs_log else talk
    files: list[str | Image] = []
    if message.files:
        files = await file_parts(service.agent, talk, message.files, names_pictures=not text)
    if message.replaces is not None:
        kept, replaced = _prompt_to_replace(log, message.replaces)
        files[:0] = _files_of(replaced) if message.keep_files else []
        if text.strip() or files:  # Or else the run refuses it, and nothing must be lost.
            async with service.chats.lock(session_id):
                await talk.rewind(to=kept)
    prompt, marks = [text, *files] if files else text, [_KeyMark(message.key)]
    options = {"talk": talk, "middleware": marks if message.key else []}
    return str(await service.runs.send(caller, session_id, prompt, **options))


async def _steer_once(service: Service, caller: Caller, session_id: str, steer: Steer) -> None:
    async with _turn_of(service, session_id, steer.key):
        log = await service.chats.store.read(session_id) if steer.key else []
        if _taken_at(log, steer.key) is not None:
            return
        await service.runs.steer(caller, session_id, steer.text)
        if steer.key:
            with contextlib.suppress(SessionBusyError):  # The text itself is stored.
                await service.save(caller, session_id, _STEER_KEY, steer.key)


def _turn_of(
    service: Service, session_id: str, key: str | None
) -> contextlib.AbstractAsyncContextManager[object]:
    """Make a repeat wait for the request that it repeats."""
    return service.chats.lock(f"{session_id} {key}") if key else contextlib.nullcontext()


class _KeyMark(Middleware):
    """Logs a key in its own run, just before the prompt, so that no crash can part the two."""

    required = False

    def __init__(self, key: str | None) -> None:
        self._key = key

    async def tools(self, ctx: Context[Any], tools: list[ToolSpec]) -> list[ToolSpec]:
        key, self._key = self._key, None
        if key:
            await ctx.conversation.save(_PROMPT_KEY, key)
        return tools


def _taken_at(log: Sequence[ev.Event], key: str | None) -> int | None:
    """Return how long the log was before the run that took the message with this key."""
    run_start, marked = 0, False
    for position, event in enumerate(log):
        match event:
            case ev.RunStarted():
                # A run with no prompt of its own takes up one that a crash left waiting.
                run_start, marked = position, marked and event.prompt is None
            case ev.StateSaved() if key and event.value == key:
                if event.key == _STEER_KEY:
                    return run_start
                marked = marked or event.key == _PROMPT_KEY
            case ev.ModelRequest() if marked:
                return run_start
    return None


def _prompt_to_replace(log: Sequence[ev.Event], event_id: str) -> tuple[int, ev.ModelRequest]:
    """Return how many prompts come before the one with this id, and that one."""
    count, found = 0, None
    for position, event in enumerate(log, 1):
        if isinstance(event, ev.ModelRequest):
            if str(position) == event_id:
                found = count, event
            elif found and count == found[0]:  # Another has taken its place.
                found = None
            count += 1
        elif isinstance(event, ev.Rewound):
            count = event.to
            found = found if found and count >= found[0] else None
    if found is None:
        raise SessionError(
            f"The message {event_id!r} is not in the conversation, or was edited meanwhile. "
            "Send the text as a new message."
        )
    return found


def _files_of(request: ev.ModelRequest) -> list[str | Image]:
    first, *rest = request.prompt.parts
    is_typed = isinstance(first, str) and not FILE_HEADING.match(first)
    return rest if is_typed else [first, *rest]


ROUTES = [
    Route("POST", f"{CONVERSATION}/messages", _send),
    Route("POST", f"{CONVERSATION}/steer", _steer),
]
