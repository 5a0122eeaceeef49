"""One run in progress: its log, its tools, and who hears of its events."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import logging
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import field
from os import urandom
from typing import Any, TypeVar

from pantheon._runtime.loops import on_loop, running_loop
from pantheon._runtime.secrets import hide_secrets
from pantheon.agent.answers import Answers
from pantheon.agent.offers import instructions_for
from pantheon.agent.prompts import PromptLike
from pantheon.agent.settings import RunOptions, Settings
from pantheon.agent.unfinished import Unfinished
from pantheon.core import events as ev
from pantheon.core.arguments import parse_arguments
from pantheon.core.errors import (
    Blocked,
    ToolError,
)
from pantheon.core.messages import (
    Prompt,
    ToolCall,
    ToolResult,
)
from pantheon.core.records import record
from pantheon.core.text import well_formed
from pantheon.models.protocol import Model
from pantheon.pipeline.approval import Gate
from pantheon.pipeline.budget import Budget
from pantheon.pipeline.calls import Pipeline, calling_run
from pantheon.pipeline.handles import Handles
from pantheon.pipeline.invocation import being_cancelled
from pantheon.pipeline.offer import Offer
from pantheon.pipeline.policy import Decision
from pantheon.pipeline.rendering import as_json
from pantheon.session.journal import Journal, Listener
from pantheon.session.log import Log
from pantheon.toolset.base import ToolSet
from pantheon.toolset.context import AgentAccess, Context, ConversationAccess
from pantheon.toolset.middleware import Chain
from pantheon.toolset.saved_values import RunValues
from pantheon.toolset.spec import ToolSpec, refuse_clashes

logger = logging.getLogger("pantheon")

T = TypeVar("T")

_NO_OFFER, _NO_MIDDLEWARE = Offer({}, {}, {}), Chain(())
_ANY_ANSWER = Answers(None, None)


@record(eq=False, repr=False)
class RunRequest:
    """What to run: a `prompt`, or with `decisions`, whatever the conversation has left to do.

    Attributes:
        settings: The agent's, before the options and the caller have changed them.
        handle_for: Makes `ctx.conversation`, for a run and the id of a call.
        watcher: Gets every event, and also streamed text and progress.
        one_off: Release the conversation's toolsets at the end.
        delegator: The run whose call `call_id` handed this task over.
        in_background: Whether that call has ended without waiting for the task.
        as_of: Refuse it if a run or a rewind follows that many logged events.
    """

    settings: Settings
    session_id: str
    user: str | None
    handle_for: Callable[[RunState, str], ConversationAccess]
    deps: Any = None
    options: RunOptions = field(default_factory=RunOptions)
    prompt: PromptLike | None = None
    decisions: Mapping[str, Decision] | None = None
    watcher: Listener | None = None
    one_off: bool = False
    delegator: RunState | None = None
    call_id: str | None = None
    in_background: bool = False
    as_of: int | None = None


class RunState:
    """What the loop works on. It lives on the event loop that started the run.

    Attributes:
        settings: Those of the agent that has the conversation.
        first: Those of the agent that was asked to run, before any handoff.
        lasting: After a handoff, what `lasting_settings` gives.
        hand_backs: The tools that give the conversation back to an agent that had it.
        tasks: The background tasks that are at work, or whose end has yet to be logged.
        caller: The run that caused this one, by delegating or from a tool's own code.
        is_open: Whether the conversation is still held for it.
        is_ending: Whether it is too late to steer it.
        arriving: A mark for each message that is on its way into the log. It waits for them.
        chosen_model: The model that took its last turn, once one is known.
        answers: What its answer must be.
        clock: Cancels the run when its time is up, or at once on `stop`.
    """

    def __init__(
        self,
        request: RunRequest,
        settings: Settings,
        log: Log,
        caller: RunState | None,
        access_for: Callable[[RunState | Settings, str], AgentAccess],
    ) -> None:
        self.request, self.first, self.log, self.caller = request, settings, log, caller
        self._access_for = access_for
        self.loop = asyncio.get_running_loop()
        self.is_open, self.resumed, self.stopped = True, False, False
        self.is_ending = False
        self.arriving: set[object] = set()
        self.answers = _ANY_ANSWER
        self.clock: asyncio.Timeout | None = None
        self.offer = _NO_OFFER
        self.toolsets: list[ToolSet] = []
        self.saving = asyncio.Lock()
        self.budget: Budget = Budget(
            settings.max_turns,
            settings.max_total_tokens,
            settings.max_seconds,
            settings.max_cost,
            caller.budget if caller else None,
        )
        self.transfers_seen = 0
        self.unfinished = Unfinished()
        self.lasting: Settings | None = None
        self.hand_backs: Sequence[ToolSpec] = ()
        self.tasks: dict[str, asyncio.Task[Any]] = {}
        self.journal = Journal(settings.name, log, settings.logs.store, ())
        self.asking: asyncio.Lock = (
            request.delegator.asking if request.delegator else asyncio.Lock()
        )
        callers = request.delegator.handles if request.delegator else None
        self.handles: Handles = Handles(self.journal, settings.resources.objects, callers)
        self.equip(settings)

    def equip(self, settings: Settings) -> None:
        """Make the parts that depend on which agent has the conversation."""
        request, log, caller = self.request, self.log, self.caller
        self.settings = settings
        self.journal.source = (settings.name, log.id)
        self.journal.listeners = [*(trace.write for trace in settings.traces), self._notify]
        self.middleware: Chain = _NO_MIDDLEWARE
        if settings.middleware:
            above = caller.middleware if caller else None
            by_hand = None if request.delegator or not caller else caller.ctx
            self.middleware = Chain(settings.middleware, above, by_hand)
        holders = functools.partial(settings.toolbox.holders, log.id)
        self.values: RunValues = RunValues(log.saved, holders, caller.values if caller else None)
        self.pipeline = Pipeline(
            self.journal,
            Gate(self.journal, settings.rulings(), settings.approve, self.asking),
            self.middleware,
            self.budget,
            self._context_for,
            settings.may_pause,
            weakref.ref(self),
            self.values,
            self.handles,
        )
        self.ctx: Context[Any] = self.context("")
        self.chosen_model: Model | None = None

    @functools.cached_property
    def reporting(self) -> asyncio.Lock:
        """Held while the ends of background tasks are logged."""
        return asyncio.Lock()

    @property
    def model(self) -> Model | None:
        """The model whose limits apply. It is unknown while a middleware has yet to choose one."""
        settings = self.settings
        undecided = self.middleware.model and (settings.model is None or settings.replaying)
        if self.chosen_model is None and not undecided:
            self.chosen_model = settings.resources.model(settings.model)
        return self.chosen_model

    async def refresh_offer(self, limit: int | None = None) -> None:
        """Ready the toolsets and choose the tools. What is attached may change between requests."""
        settings, offers = self.settings, self.settings.resources.offers
        specs = [*settings.toolbox.functions.values(), *self.hand_backs]
        self.toolsets = []
        if settings.toolbox.attachments:
            outside = Context(
                agent=settings.name, _agent=self._access_for(self.lasting_settings(), "")
            )
            self.toolsets = await settings.toolbox.open(self.ctx, outside, self.log)
            specs += [spec for toolset in self.toolsets for spec in toolset._pantheon_specs()]
            specs = list(refuse_clashes(specs).values())
        for policy in settings.policies[len(settings.callers_approvers) :]:
            offers.check_rules(policy, specs)
        if self.middleware.tools:
            specs = await self.middleware.narrow(self.ctx, specs)
        self.offer = self.handles.offer = await offers.choose(specs, self.ctx, self.log, limit)

    async def offered(self) -> Offer:
        """Return the offer, making it if this is its first use."""
        if self.offer is _NO_OFFER:
            await self.refresh_offer()
        return self.offer

    async def prepare(self) -> None:
        """Choose the tools and instructions for the next request, and log them if they changed."""
        await self.refresh_offer(getattr(self.model, "max_tools", None))
        own, policies = self.settings.instructions, self.settings.policies
        instructions = await instructions_for(own, self.toolsets, self.offer, self.ctx, policies)
        if typed := self.answers.typed:
            instructions = f"{instructions}\n\n{typed.instructions}".lstrip()
        tools, last = tuple(self.offer.shown), self.log.setup
        defined = self.settings.resources.offers.tool_list(self.offer).definitions
        is_same = last and (last.instructions, last.tools) == (instructions, tools)
        if not (is_same and last and last.definitions in (defined, None)):
            await self.journal.record(ev.Setup(*self.journal.source, instructions, tools, defined))
        for notice in self.settings.toolbox.losses.take_notices(self.log.id):
            await self.tell(notice)

    async def guarded(self, work: Awaitable[T]) -> T:
        """Await a middleware. If it blocks, the run ends whoever catches the exception."""
        try:
            return await work
        except Blocked as blocked:
            self.budget.block(blocked.reason)
            raise

    async def give(self, objects: Mapping[str, Any], prompt: Prompt | None) -> None:
        """Take a run's `objects`. The middleware sees what the model is told of them."""

        async def screen(text: str) -> str:
            return (await self.middleware.screen(self.ctx, Prompt((text,)))).text

        self.handles.release_stale()
        if objects:
            await self.handles.give(objects, screen)
        if prompt and self.request.delegator:
            await self.handles.introduce(prompt.text, screen)

    async def tell(self, notice: str) -> None:
        await self.journal.record(ev.Notice(*self.journal.source, well_formed(notice)))

    async def save(self, key: str, value: Any, reminder: str | None = None) -> None:
        event = ev.StateSaved(*self.journal.source, key, as_json(value), as_json(reminder))
        await self.journal.record(event)

    async def call_tool(
        self,
        name: str,
        args: object,
        parent: str,
        asking: Callable[[], AbstractContextManager[object]] = nullcontext,
    ) -> ToolResult:
        """Make a call that the model did not ask for."""
        if not parent and being_cancelled():  # As in `runs.execute`.
            return await asyncio.create_task(self.call_tool(name, args, parent, asking))
        call_id, name = f"call_{urandom(6).hex()}", well_formed(str(name))
        try:
            given = parse_arguments(dict(args) if isinstance(args, Mapping) else args)
            call = ToolCall(call_id, name, as_json(given))
        except ToolError as error:
            given, call = {}, ToolCall(call_id, name, {}, str(error))
        offer, is_timed = await self.offered(), parent or self.clock
        try:
            async with asyncio.timeout(None if is_timed else self.budget.seconds_left()) as clock:
                result = await self.pipeline.call(
                    call, offer, parent=parent, given=given, asking=asking
                )
        except TimeoutError:
            if not clock.expired():
                raise
            self.budget.cancelled = True
            return ToolResult(call_id, name, "interrupted", str(self.budget.out_of_time()))
        assert result is not None
        return result

    async def at_home(self, work: Coroutine[Any, Any, T]) -> T:
        """Do a tool's or a program's errand on the run's own loop, outside the tool's code."""
        token = calling_run.set(None)
        try:
            return await on_loop(self.loop, work)
        finally:
            calling_run.reset(token)

    def lasting_settings(self) -> Settings:
        """Return the settings without any run's options, for work that outlasts the run."""
        return self.lasting or self.first_lasting()

    def first_lasting(self) -> Settings:
        own, delegator = self.request.settings, self.request.delegator
        return own.delegated_from(delegator.lasting_settings()) if delegator else own

    def stop(self) -> None:
        """Cancel the run, but not the task that awaits it. Call it on the run's loop."""
        self.stopped = True
        if self.clock is not None and not self.clock.expired():
            self.clock.reschedule(self.loop.time())

    def context(self, call_id: str, spec: ToolSpec | None = None) -> Context[Any]:
        settings, access = self.settings, self._access_for(self, call_id)
        ctx = Context(
            settings.deps, self.log.user, self.log.id, call_id, agent=settings.name, _agent=access
        )
        if spec is not None:
            ctx.toolset, ctx.max_chars = spec.owner, spec.max_chars
        return ctx

    def _context_for(self, spec: ToolSpec, call_id: str) -> Context[Any]:
        ctx = self.context(call_id, spec)
        ctx._on_progress = functools.partial(self._progress, call_id, spec.name)
        return ctx

    def _progress(self, call_id: str, tool_name: str, text: str) -> None:
        if not (self.settings.observers or self._is_watched()):
            return
        shown = hide_secrets(well_formed(str(text)))
        self._on_own_loop(
            self._notify, ev.ToolProgress(*self.journal.source, call_id, tool_name, shown)
        )

    def narrate(self, event: ev.Event) -> None:
        on_text = self.request.options.get("on_text")
        if type(event) is ev.TextDelta and not self.request.delegator:
            if on_text:
                on_text(event.text)
            self._show(event)
        elif type(event) is ev.TextDelta:
            # Where a run's text is taken, its observers get that of its delegates.
            send = self._notify if self._root().request.options.get("on_text") else self._show
            send(ev.DelegateText(event.agent, event.session_id, event.text))
        else:  # Observers get the pieces of a reply only where its text is taken too.
            for_all = on_text or isinstance(event, ev.ModelWaiting)
            self._on_own_loop(self._notify if for_all else self._show, event)

    def _on_own_loop(self, send: Listener, event: ev.Event) -> None:
        if running_loop() is self.loop:
            send(event)
        else:
            with contextlib.suppress(RuntimeError):  # A tool may outlive its run's loop.
                self.loop.call_soon_threadsafe(send, event)

    def _is_watched(self) -> bool:
        if self.request.delegator is not None:
            return self.request.delegator._is_watched()
        following = self.settings.logs.following
        return self.request.watcher is not None or following.is_followed(self.log)

    def is_read_live(self) -> bool:
        if self.request.delegator is not None:
            return self.request.delegator.is_read_live()
        return bool(self.request.options.get("on_text") or self._is_watched())

    def _root(self) -> RunState:
        return self.request.delegator._root() if self.request.delegator else self

    def _notify(self, event: ev.Event) -> None:
        for observer in self.settings.observers:
            try:
                observer(event)
            except Exception:  # Watching a run must not break it.
                logger.exception("`on_event` raised.")
        self._show(event)

    def _show(self, event: ev.Event) -> None:
        if event.session_id == self.log.id:
            self.unfinished.note(event)
        self.settings.logs.following.publish(self.log, event)
        if self.request.watcher is not None:
            self.request.watcher(event)
        if self.request.delegator is not None and isinstance(event, ev.SHOWN_TO_CALLER):
            self.request.delegator._show(event)
