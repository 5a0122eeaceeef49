"""The objects that a conversation's tools pass to each other by name.

The log records each handle: its name, its kind, the call that made it and a random token. The
object stays in memory under that token. So a name is never given out twice, even after a restart,
and a fork or a rewind has exactly the handles that its log has.
"""

from __future__ import annotations

import contextlib
import dataclasses
import json
import re
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from os import urandom
from time import monotonic
from typing import Any

from pantheon._runtime.threads import in_thread
from pantheon.core.errors import ToolError, UsageError, did_you_mean
from pantheon.core.events import Notice, Run, StateSaved
from pantheon.core.messages import Json, ToolCall
from pantheon.core.text import shorten, well_formed
from pantheon.pipeline.offer import Offer
from pantheon.pipeline.rendering import as_json, summarise
from pantheon.pipeline.tables import table_of
from pantheon.session.journal import Journal
from pantheon.toolset.base import with_delegated
from pantheon.toolset.handle_types import Takes, finder
from pantheon.toolset.spec import ToolSpec

MAX_HANDLES = 200
MENTION = re.compile(r"\$([^\W\d]\w*)")
PAGED = "pantheon.paged-handles"
"""Set in the log once the model has been told that it can read more of an object."""

_KEY = "pantheon.handle."
_GIVEN = "given-"
_ITEM = re.compile(r"\$(\w+)(?:\[['\"]?(.*?)['\"]?\])?")
_LISTED = 20


class ObjectStore:
    """The objects behind an agent's handles, for each conversation by token, oldest use first."""

    def __init__(self) -> None:
        self.held: dict[str, dict[str, object]] = {}
        self.lingering: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
        self.being_named: set[tuple[str, str]] = set()  # Names whose records are on their way.
        self._last_used: dict[str, float] = {}

    def touch(self, session_id: str) -> bool:
        """Note that a conversation was used. Return whether it holds any object."""
        if holds := session_id in self.held:
            self._last_used[session_id] = monotonic()
        return holds

    def share(self, session_id: str, fork_id: str) -> None:
        if session_id in self.held:
            self.held[fork_id] = dict(self.held[session_id])
            self.touch(fork_id)

    def release(self, session_id: str, *, linger: bool = False) -> None:
        """Let go of a conversation's objects. With `linger`, those kept elsewhere still work."""
        self._last_used.pop(session_id, None)
        for token, value in self.held.pop(session_id, {}).items():
            with contextlib.suppress(TypeError):  # Not every type has weak references.
                if linger:
                    self.lingering[token] = value

    def clear(self) -> None:
        for each in (self.held, self.lingering, self._last_used):
            each.clear()

    def idle(self, seconds: float) -> list[str]:
        now = monotonic()
        return [each for each, used in list(self._last_used.items()) if now - used >= seconds]


@dataclasses.dataclass(slots=True, eq=False)
class Handles:
    """One run's view of its conversation's handles. Names here have no `$`.

    Attributes:
        above: Those of the run that delegated this one, which it may use too.
        offer: The tools that may take a result.
        made: For each call of this run, the handles in its result, by the ids of their objects.
    """

    journal: Journal
    store: ObjectStore
    above: Handles | None = None
    offer: Offer | None = None
    made: dict[str, dict[int, str]] = dataclasses.field(default_factory=dict)

    def record_of(self, name: str) -> Json | None:
        own: Json | None = self.journal.log.recall(_KEY + name)
        return own or (self.above.record_of(name) if self.above else None)

    def get(self, name: str) -> object:
        """Return the object of a handle that has a record, or raise ToolError if it is gone."""
        if not (record := self.journal.log.recall(_KEY + name)) and self.above:
            return self.above.get(name)
        token, held = record["token"], self.store.held.get(self.journal.log.id, {})
        try:
            value = held.pop(token) if token in held else self.store.lingering[token]
        except KeyError:
            raise ToolError(_lost(name, record)) from None
        self.store.held.setdefault(self.journal.log.id, held)[token] = value
        return value

    def objects(self) -> dict[str, Any]:
        """Return the objects that are still there, by name."""
        found = self.above.objects() if self.above else {}
        held, lingering = self.store.held.get(self.journal.log.id, {}), self.store.lingering
        for name, record in self._records() if held or lingering else ():
            if (token := record["token"]) in held or token in lingering:
                found[name] = held[token] if token in held else lingering.get(token)
        return dict(sorted(found.items(), key=_in_natural_order))

    def release_stale(self) -> None:
        """Let go of the objects whose handles were rewound, or were not copied into this fork."""
        if held := self.store.held.get(self.journal.log.id):
            for token in held.keys() - {record["token"] for _, record in self._records()}:
                held.pop(token, None)

    def takers(self) -> list[Takes]:
        """Return what the offered tools take, with those of delegates and of callers."""
        specs = [*self.offer.shown.values(), *self.offer.deferred.values()] if self.offer else []
        own = [each for spec in with_delegated(specs) for each in spec.takes]
        return own + self.above.takers() if self.above else own

    def for_call(self, spec: ToolSpec) -> contextlib.AbstractContextManager[object]:
        """Return a context in which the arguments of a call to `spec` may be handles."""
        return _Lookup(self) if spec.takes else contextlib.nullcontext()

    async def give(self, objects: Mapping[str, Any], screen: Callable[[str], Any]) -> None:
        """Keep a program's objects, and tell the model of them in a notice that passes `screen`."""
        there = self.objects()
        new = {k: v for k, v in objects.items() if k not in there or there[k] is not v}
        if not new:
            return
        is_unchanged = await self._tell_of(new, screen)
        for name, value in new.items():
            await self._keep(name, value, {"from": None, "readable": is_unchanged})

    async def introduce(self, task: str, screen: Callable[[str], Any]) -> None:
        """Tell a delegate what the handles in its task stand for."""
        there = self.objects() if "$" in task else {}
        names = (name for name in MENTION.findall(task) if name in there)
        if told := {n: there[n] for n in names if (self.record_of(n) or {})["readable"]}:
            await self._tell_of(told, screen)

    async def _tell_of(self, objects: Mapping[str, Any], screen: Callable[[str], Any]) -> bool:
        """Record a notice that sums up objects. Return whether `screen` left it as it was."""
        told = {name: await in_thread(summarise, value) for name, value in objects.items()}
        text = "You can pass these objects to tools, by their handles.\n\n" + "\n\n".join(
            f"{label(name, objects[name], output.content)}: {output.content}"
            + (more_note(f"${name}") if is_cut else "")
            for name, (output, is_cut) in told.items()
        )
        screened = await screen(text := well_formed(text))
        if any(is_cut for _, is_cut in told.values()):
            await self.offer_paging()
        await self.journal.record(Notice(*self.journal.source, screened))
        return bool(screened == text)

    async def keep_result(
        self, call: ToolCall, value: object, parts: Mapping[str, object], *, readable: bool
    ) -> str:
        """Name a call's result, and each of its `parts` by a suffix. Return the result's name."""
        name = self._name_for(call, parts)
        about = {
            "from": call_text(call.tool_name, call.args),
            "call_id": call.id,
            "readable": readable,
        }
        for suffix, each in {"": value, **{f"_{k}": v for k, v in parts.items()}}.items():
            await self._keep(name + suffix, each, about)
        return name

    async def adopt(self, run: Run, call_id: str, made: str) -> str:
        """Keep each object of a delegate's own that its answer names. Return the answer."""
        siblings = [call.id for call in self.journal.log.calls_beside(call_id)]
        # Delegates that work at once would race for a name, and a replay would then differ.
        suffix = f"_{siblings.index(call_id) + 1}" if len(siblings) > 1 else ""
        own, renamed = self.objects(), {}
        for name in dict.fromkeys(MENTION.findall(run.content)):
            if name in run.objects and own.get(name) is not run.objects[name]:
                new = name + suffix
                while self._is_taken(new):
                    new += "_"
                renamed[name] = new
                about = {"from": made, "call_id": call_id, "readable": False}
                await self._keep(new, run.objects[name], about)
        return MENTION.sub(lambda found: f"${renamed.get(found[1], found[1])}", run.content)

    async def offer_paging(self) -> None:
        if not self.journal.log.recall(PAGED):
            await self.journal.record(StateSaved(*self.journal.source, PAGED, True))

    async def seal(self, call_id: str) -> None:
        """Keep the model from reading a call's objects, since a middleware hid some of its text."""
        for name, record in self._records():
            if record.get("call_id") == call_id and record["readable"]:
                await self._save(name, record | {"readable": False})

    def read(self, name: str) -> object:
        """Return an object whose content the model may see, or raise ToolError."""
        record = self.record_of(name)
        if not (record and record["readable"]):
            raise ToolError(f"${shorten(name, 80)} cannot be read. Pass it to a tool instead.")
        return self.get(name)

    def _records(self) -> list[tuple[str, Json]]:
        state = list(self.journal.log.state.items())
        return [(key[len(_KEY) :], each.value) for key, each in state if key.startswith(_KEY)]

    def _is_taken(self, name: str) -> bool:
        return (self.journal.log.id, name) in self.store.being_named or bool(self.record_of(name))

    def _name_for(self, call: ToolCall, parts: Iterable[str]) -> str:
        """Number by the order of the calls, not of their ends, so that a replay agrees."""
        stem = re.sub(r"\W|^(?=\d)", "_", call.tool_name)
        beside = self.journal.log.calls_beside(call.id)
        ids = [each.id for each in beside if each.tool_name == call.tool_name]
        numbered = re.compile(rf"{_KEY}{stem}_(\d{{1,9}})")
        earlier = (
            int(found[1])
            for key, each in reversed(list(self.journal.log.state.items()))
            if (found := numbered.fullmatch(key)) and each.value.get("call_id") not in ids
        )
        number = (
            max(islice(earlier, MAX_HANDLES), default=0) + 1 + (ids.index(call.id) if ids else 0)
        )
        suffixes = ["", *(f"_{part}" for part in parts)]
        while any(self._is_taken(f"{stem}_{number}{suffix}") for suffix in suffixes):
            number += 1
        return f"{stem}_{number}"

    async def _keep(self, name: str, value: object, about: Json) -> None:
        old = self.journal.log.recall(_KEY + name)
        token = ("" if about["from"] else _GIVEN) + urandom(8).hex()
        self.store.being_named.add(key := (self.journal.log.id, name))
        try:
            await self._save(name, about | {"kind": type(value).__name__, "token": token})
        finally:
            self.store.being_named.discard(key)
        held = self.store.held.setdefault(self.journal.log.id, {})
        held.pop(old and old["token"], None)
        if len(held) >= MAX_HANDLES:
            # A result can be made again. What the program gave cannot, so it goes last.
            del held[min(held, key=lambda each: each.startswith(_GIVEN))]
        held[token] = value
        self.store.touch(self.journal.log.id)

    async def _save(self, name: str, record: Json) -> None:
        reminder = None if record["from"] else f"${name} is a {record['kind']} that you were given."
        await self.journal.record(StateSaved(*self.journal.source, _KEY + name, record, reminder))


class _Lookup:
    """The `Finder` of one call."""

    def __init__(self, handles: Handles) -> None:
        self._handles = handles
        self._found: dict[int, tuple[str, Any]] = {}

    def __enter__(self) -> None:
        self._token = finder.set(self)

    def __exit__(self, *_: object) -> None:
        finder.reset(self._token)

    def knows(self, text: str) -> bool:
        found = _ITEM.fullmatch(text)
        return found is not None and self._handles.record_of(found[1]) is not None

    def name_of(self, value: object) -> str | None:
        return found[0] if (found := self._found.get(id(value))) else None

    def find(self, given: object, wanted: Takes) -> object:
        if not isinstance(given, str):
            problem = f"Pass a handle, not a {type(given).__name__}."
        elif not self.knows(given):
            known = [f"${name}" for name in self._handles.objects()]
            problem = f"There is no handle {shorten(given, 80)!r}.{did_you_mean(given, known)}"
        else:
            try:
                value = self._value(given)
            except ToolError as error:
                problem = str(error)
            else:
                if wanted.fits(value):
                    if not isinstance(value, str | int | float | None):  # Equal ones share an id.
                        self._found[id(value)] = (given, value)
                    self._name_parts(given, value if wanted.within else ())
                    return value
                problem = f"{given} is a {type(value).__name__}, not a {wanted}."
        raise LookupError(f"{problem} {self._choices(wanted)}")

    def describe(self, written: str) -> Iterator[str]:
        """Yield a line for each handle that was found, and is in the JSON text `written`."""
        for handle, value in self._found.values():
            if json.dumps(handle, ensure_ascii=False) in written:
                made = (self._handles.record_of(_ITEM.findall(handle)[0][0]) or {}).get("from")
                shape = f" of shape {tuple(value.shape)}" if table_of(value) else ""
                yield f"{handle} is a {type(value).__name__}{shape}, from {made or 'the program'}."

    def _value(self, handle: str) -> object:
        """Return the object of `$name`, or an item of it for `$name[key]`."""
        [(name, key)] = _ITEM.findall(handle)
        value = self._handles.get(name)
        if not handle.endswith("]"):
            return value
        if isinstance(value, Mapping | list | tuple):
            for each, item in value.items() if isinstance(value, Mapping) else enumerate(value):
                if str(each) == key:
                    return item
        raise ToolError(f"${name} has no item {shorten(key, 80)!r}.")

    def _name_parts(self, handle: str, whole: Any) -> None:
        """Validation copies a collection, so an approver is shown its items."""
        for key, each in whole.items() if isinstance(whole, dict) else enumerate(whole):
            self._found.setdefault(id(each), (f"{handle}[{key!r}]", each))

    def _choices(self, wanted: Takes) -> str:
        item, fitting = Takes(wanted.classes), []
        for name, value in self._handles.objects().items():
            if wanted.fits(value) or item.fits(value):
                made = (self._handles.record_of(name) or {}).get("from")
                fitting.append(f"${name} from {shorten(made, 80)}" if made else f"${name}")
        if not fitting:
            return f"No handle holds a {item}. First call a tool that returns one."
        more = f", and {len(fitting) - _LISTED} more" if len(fitting) > _LISTED else ""
        return f"These hold a {item}: {', '.join(fitting[-_LISTED:])}{more}."


def objects_preview(final: Json) -> str | None:
    """Tell an approver what each handle in the arguments of the current call stands for."""
    if not isinstance(lookup := finder.get(), _Lookup):
        return None
    written = json.dumps(as_json(final), ensure_ascii=False)
    return "\n".join(lookup.describe(written)) or None


def checked_objects(given: object) -> dict[str, Any]:
    """Return what was passed as `objects=`, by names with no `$`, or raise UsageError."""
    if not isinstance(given, Mapping):
        raise UsageError('`objects` maps names to objects, as in objects={"sales": frame}.')
    if len(given) > MAX_HANDLES:
        raise UsageError(f"`objects` takes at most {MAX_HANDLES}. Put the others in one list.")
    for name in given:
        if not (isinstance(name, str) and MENTION.fullmatch(f"${name.removeprefix('$')}")):
            raise UsageError(
                f"{name!r:.80} cannot name an object. Use letters, digits and underscores, and "
                "do not start with a digit."
            )
    return {name.removeprefix("$"): value for name, value in given.items()}


def call_text(tool_name: str, args: Json) -> str:
    each = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in args.items())
    return f"{tool_name}({shorten(', '.join(each), 200)})"


def label(name: str, value: object, summary: str) -> str:
    """Return a handle, with its object's class unless the summary opens with that."""
    kind = type(value).__name__
    return f"${name}" if summary.startswith(kind) else f"${name} ({kind})"


def more_note(name: str, row: int = 0) -> str:
    return f'\n[More: read_artifact(name="{name}"{f", offset={row}" if row else ""})]'


def _lost(name: str, record: Json) -> str:
    advice = "The program gave it, and must give it again."
    if record["from"]:
        advice = f"It was made by {record['from']}. Make that call again, and use its new handle."
    return f"${name}, a {record['kind']}, is no longer in memory. {advice}"


def _in_natural_order(item: tuple[str, object]) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), item[0])
