"""The Agent: a model, some tools, and the calls that a program makes on them."""

from __future__ import annotations

import contextlib
import os
import re
import warnings
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, TextIO, TypeVar, Unpack, cast, overload

from pantheon._runtime.loops import block_on, running_loop, uninterrupted
from pantheon.agent import runs, sessions
from pantheon.agent.access import Access
from pantheon.agent.conversation import Conversation
from pantheon.agent.handoffs import Handoff, handoffs_to
from pantheon.agent.logs import new_id
from pantheon.agent.prompts import PromptLike
from pantheon.agent.resources import Resources
from pantheon.agent.sessions import Session
from pantheon.agent.settings import (
    LIMITS,
    BaseAgent,
    CallOptions,
    Instructions,
    MoreRunOptions,
    OptionsBesideOutput,
    Settings,
    as_tuple,
    check_keywords,
    traces_for,
)
from pantheon.agent.slots import refused
from pantheon.agent.toolbox import Toolbox
from pantheon.core.errors import UsageError
from pantheon.core.events import Event, Run
from pantheon.core.generic import Generic, Other, Output, TypeOf
from pantheon.core.messages import Json, Sampling, ToolResult
from pantheon.models.choice import ModelChoice
from pantheon.pipeline.budget import DEFAULT_TURNS
from pantheon.pipeline.output import TypedOutput
from pantheon.pipeline.policy import Approver, Decision, Policy
from pantheon.session.journal import Listener
from pantheon.session.store_client import waiting_at_most
from pantheon.toolset.base import Source, ToolSet, specs_html
from pantheon.toolset.context import Context
from pantheon.toolset.decorators import ToolOptions, check_options
from pantheon.toolset.functions import function_spec
from pantheon.toolset.middleware import Middleware
from pantheon.toolset.spec import ToolSpec

if TYPE_CHECKING:
    from pantheon.session.store import Store
    from pantheon.session.trace import Trace

F = TypeVar("F", bound=Callable[..., Any])

_OWNER: Any = type("Owner", (), {"__repr__": lambda _: "<its owner>"})()
_overrides: ContextVar[Mapping[Resources, Mapping[str, Any]]] = ContextVar("overrides")


class ChatOptions(OptionsBesideOutput, total=False):
    user: str | None
    deps: Any


class SessionOptions(ChatOptions, total=False):
    session: str | None


class StreamOptions(SessionOptions, total=False):
    output: Any


class Agent(BaseAgent, Generic[Output]):
    """A model with tools. One agent serves any number of conversations at once.

    Args:
        name: What traces call it.
        instructions: The system prompt, or a function from the `Context` to one.
        model: `provider/name`, a `Model`, or a list to fall back along. By default,
            `PANTHEON_MODEL`, else the provider whose key is set, else the embedded model.
        toolsets: Instances, which all conversations share, or classes and factories, which give
            each its own.
        handoffs: Agents that the model may hand the conversation to, with `transfer_to_<name>`.
        policy: Which calls need approval or never run. By default, all run.
        approve: Decides the calls that need approval. Without it, the run pauses.
        middleware: Code around each prompt, offer, model request and call. The first is outermost.
        trace: A path or a text stream for the YAML trace, or a `Trace`.
        store: A SQLite path, a PostgreSQL URL or a `Store`, to keep conversations in.
        max_turns: The most model requests in one run, those of its delegates included. Left
            unset, each agent in the run may take 50 turns.
        max_total_tokens: End a run once its requests have used this many tokens.
        max_seconds: End a run after this long.
        max_cost: End a run once its requests have cost this many US dollars.
        idle_timeout: Seconds after which an unused conversation's toolsets close.
        on_event: A function, or a list of them, to call with each logged event, `ToolProgress`
            and `ModelWaiting`.
        output: A type to validate each answer as. The object is `Run.output`.
        output_validator: A function, sync or async, of the answer or of the `Context` and the
            answer. It raises `ToolError` to send the answer back to the model.
        tool_choice: `none`, or `required` or a tool's name to force the first call for a prompt.
        sampling: Options such as `temperature`, `top_p`, `seed` and `stop`, over the model's own.
    """

    def __init__(
        self,
        name: str,
        instructions: Instructions = "",
        *,
        model: ModelChoice = None,
        toolsets: Iterable[Source] = (),
        handoffs: Sequence[Agent[Any]] = (),
        policy: Policy | None = None,
        approve: Approver | None = None,
        middleware: Sequence[Middleware] = (),
        trace: str | os.PathLike[str] | TextIO | Trace | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        max_turns: int = DEFAULT_TURNS,
        max_total_tokens: int | None = None,
        max_seconds: float | None = None,
        max_cost: float | None = None,
        idle_timeout: float | None = 1800,
        on_event: Listener | Sequence[Listener] | None = None,
        output: TypeOf[Output] | None = None,
        output_validator: Callable[..., object] | None = None,
        tool_choice: str | None = None,
        sampling: Sampling | None = None,
    ) -> None:
        if output is not None:
            TypedOutput(output)  # A type that cannot be used would fail every run.
        toolbox, traces = Toolbox(toolsets), traces_for(trace)
        if handoffs != ():
            toolbox = Toolbox([*toolbox.sources, *handoffs_to(handoffs, name)])
        resources = Resources(self, name, toolbox, store, traces, idle_timeout)
        settings = Settings(name, instructions, toolbox, resources, resources.logs).extended(
            policy,
            middleware,
            on_event,
            model=model,
            approve=approve,
            traces=traces,
            max_turns=max_turns,
            max_total_tokens=max_total_tokens,
            max_seconds=max_seconds,
            max_cost=max_cost,
            output=output,
            output_validator=output_validator,
            tool_choice=tool_choice,
            sampling=sampling,
        )
        if not hasattr(type(self), "instructions"):
            vars(self).setdefault("instructions", instructions)
        super().__init__(settings)
        self._pantheon_opened = (store, idle_timeout)
        self._pantheon_functions: dict[str, tuple[Any, ToolOptions]] = {}

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy the toolsets, tools and middleware, but no conversation. The rest is shared."""
        made = memo[id(self)] = object.__new__(type(self))

        def rebound(value: Any) -> Any:
            return deepcopy(value, memo) if getattr(value, "__self__", None) is self else value

        base, (store, idle_timeout) = self._pantheon_base, self._pantheon_opened
        for shared in (base.model, store, *base.traces, *base.observers):
            if getattr(shared, "__self__", None) is not self:
                memo.setdefault(id(shared), shared)
        own = {key: each for key, each in vars(self).items() if not key.startswith("_pantheon")}
        vars(made).update(deepcopy(own, memo))
        toolbox = Toolbox(deepcopy(base.toolbox.sources, memo), base.toolbox.functions.values())
        resources = Resources(made, base.name, toolbox, store, base.traces, idle_timeout)
        settings = replace(
            base,
            instructions=rebound(base.instructions),
            toolbox=toolbox,
            resources=resources,
            logs=resources.logs,
            approve=rebound(base.approve),
            output_validator=rebound(base.output_validator),
            middleware=deepcopy(base.middleware, memo),
            observers=tuple(map(rebound, base.observers)),
        )
        BaseAgent.__init__(made, settings)
        made._pantheon_opened, made._pantheon_functions = self._pantheon_opened, {}
        for function, options in self._pantheon_functions.values():
            Agent.tool(made, deepcopy(function, memo), **options)
        return made

    def __setattr__(self, key: str, value: Any) -> None:
        """Apply new instructions. Warn of any other keyword, which would look as if it were set."""
        if (base := vars(self).get("_pantheon_base")) is not None:
            if key == "instructions" and (isinstance(value, str) or callable(value)):
                self._pantheon_base = replace(base, instructions=value)
            elif key in (KEYWORDS if type(self) is Agent else _GUARDS):
                warnings.warn(
                    f"Setting agent.{key} has no effect. Pass `{key}=` when you make the agent.",
                    stacklevel=2,
                )
        super().__setattr__(key, value)

    @property
    def name(self) -> str:
        return self._pantheon_base.name

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def _repr_html_(self) -> str:
        return specs_html(self.name, self._pantheon_settings().toolbox.known_specs().values())

    @overload
    def tool(self, function: F, /, **options: Unpack[ToolOptions]) -> F: ...
    @overload
    def tool(self, /, **options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
    def tool(self, function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
        """Add a plain function, which comes back unchanged. It takes the options of `@tool`."""
        check_options(options)

        def add(function: Any) -> Any:
            spec = _spec_of(function, options)
            self._pantheon_base.toolbox.add_function(spec)
            self._pantheon_functions[spec.name] = (function, options)
            return function

        return add if function is None else add(function)

    async def toolset(self, toolset: Source) -> Self:
        """Attach an instance, a class or a factory, replacing any toolset of the same name."""
        await self._pantheon_settings().toolbox.attach(toolset, _outside(self))
        return self

    async def detach(self, name: str) -> None:
        """Remove a toolset and clean it up."""
        await self._pantheon_settings().toolbox.detach(name)

    def conversation(
        self, id: str | None = None, *, user: str | None = None, deps: Any = None
    ) -> Conversation[Output]:
        """Return a handle on the conversation with this id, or on a new one."""
        return Conversation(self, id, user=user, deps=deps)

    @overload
    async def run(
        self, prompt: PromptLike, *, output: None = None, **options: Unpack[SessionOptions]
    ) -> Run[Output]: ...
    @overload
    async def run(
        self, prompt: PromptLike, *, output: TypeOf[Other], **options: Unpack[SessionOptions]
    ) -> Run[Other]: ...
    async def run(
        self,
        prompt: PromptLike,
        *,
        session: str | None = None,
        user: str | None = None,
        deps: Any = None,
        output: Any = None,
        model: ModelChoice = None,
        **options: Unpack[MoreRunOptions],
    ) -> Run:
        """Answer a prompt, calling tools until the model is done.

        Args:
            prompt: Text, or a list of text, `Path` and `Image`.
            session: The conversation to continue or begin. By default, a new one.
            user: Whom the conversation belongs to. It is refused to anyone else.
            deps: Anything that the tools need. They find it on their `Context`.
            output: A type to validate the answer as. The object is `Run.output`.
            model: A model for this run alone.
            **options: The other options of `Conversation.run`.
        """
        talk = Conversation(self, session, user=user, deps=deps)
        talk._one_off = session is None
        return await talk.run(prompt, **_run_options(options, output, model))

    @overload
    async def chat(
        self, prompt: PromptLike, *, output: None = None, **options: Unpack[ChatOptions]
    ) -> Run[Output]: ...
    @overload
    async def chat(
        self, prompt: PromptLike, *, output: TypeOf[Other], **options: Unpack[ChatOptions]
    ) -> Run[Other]: ...
    async def chat(
        self, prompt: PromptLike, *, output: Any = None, **options: Unpack[ChatOptions]
    ) -> Run:
        """Continue the agent's own conversation. Each `user` has their own."""
        session = chat_id(self, options.get("user"))
        return await self.run(prompt, session=session, **_with_output(options, output))

    def new_chat(self, *, user: str | None = None) -> None:
        """Make the next `chat` of this user start afresh."""
        resources = self._pantheon_base.resources
        if session_id := resources.chats.pop(user, None):
            resources.finished_sessions.append(session_id)

    def stream(
        self,
        prompt: PromptLike | None = None,
        *,
        decisions: Mapping[str, Decision] | None = None,
        **options: Unpack[StreamOptions],
    ) -> AsyncGenerator[Event, None]:
        """Run, or with `decisions` resume, yielding events. Closing the stream cancels the run.

        The first is a `RunStarted` with the session id, the last a `RunFinished` with the `run`.
        """
        check_keywords(options, StreamOptions, "stream")
        rest: Any = dict(options)
        session, user, deps = (
            rest.pop("session", None),
            rest.pop("user", _OWNER),
            rest.pop("deps", None),
        )
        if (prompt is None) == (decisions is None) or (prompt is None and session is None):
            raise UsageError("Give `stream` a prompt, or else `session=` and `decisions=`.")
        agent = BaseAgent(self._pantheon_settings(), keep_alive=self)

        async def start(watcher: Listener) -> Run:
            if decisions is None:
                talk = Conversation(agent, session, user=options.get("user"), deps=deps)
                talk._one_off = session is None
            else:
                talk = await _existing(agent, session, user, deps)
            return await talk._execute(rest, prompt, decisions, watcher)

        return runs.stream(start)

    @overload
    def run_sync(
        self, prompt: PromptLike, *, output: None = None, **options: Unpack[SessionOptions]
    ) -> Run[Output]: ...
    @overload
    def run_sync(
        self, prompt: PromptLike, *, output: TypeOf[Other], **options: Unpack[SessionOptions]
    ) -> Run[Other]: ...
    def run_sync(
        self, prompt: PromptLike, *, output: Any = None, **options: Unpack[SessionOptions]
    ) -> Run:
        """The blocking form of `run`. It also works inside a running event loop."""
        return block_on(self.run(prompt, **_with_output(options, output)))

    @overload
    def chat_sync(
        self, prompt: PromptLike, *, output: None = None, **options: Unpack[ChatOptions]
    ) -> Run[Output]: ...
    @overload
    def chat_sync(
        self, prompt: PromptLike, *, output: TypeOf[Other], **options: Unpack[ChatOptions]
    ) -> Run[Other]: ...
    def chat_sync(
        self, prompt: PromptLike, *, output: Any = None, **options: Unpack[ChatOptions]
    ) -> Run:
        """The blocking form of `chat`."""
        return block_on(self.chat(prompt, **_with_output(options, output)))

    @overload
    async def resume(
        self,
        session_id: str,
        decisions: Mapping[str, Decision] | None = None,
        *,
        output: None = None,
        **options: Unpack[ChatOptions],
    ) -> Run[Output]: ...
    @overload
    async def resume(
        self,
        session_id: str,
        decisions: Mapping[str, Decision] | None = None,
        *,
        output: TypeOf[Other],
        **options: Unpack[ChatOptions],
    ) -> Run[Other]: ...
    async def resume(
        self,
        session_id: str,
        decisions: Mapping[str, Decision] | None = None,
        *,
        user: str | None = _OWNER,
        deps: Any = None,
        output: Any = None,
        model: ModelChoice = None,
        **options: Unpack[MoreRunOptions],
    ) -> Run:
        """Decide pending calls by id and go on. With no decisions, go on after a crash or a limit.

        Here and in the other calls that take a session id, `user` is checked if it is given.
        """
        with waiting_at_most(options.get("max_seconds") or self._pantheon_settings().max_seconds):
            talk = await _existing(self, session_id, user, deps)
        return await talk.resume(decisions, **_run_options(options, output, model))

    async def definitions(
        self, *, session: str | None = None, user: str | None = None, deps: Any = None
    ) -> list[Json]:
        """Return the offered tools in OpenAI's chat format."""
        settings, session_id = self._pantheon_settings(), session or chat_id(self, user)
        only_looking = session is None and not settings.toolbox.is_open_for(session_id)
        listed = await Conversation(self, session_id, user=user, deps=deps).definitions()
        if only_looking and session_id not in settings.resources.active:
            await settings.toolbox.end(session_id)  # The chat's own must get the chat's `deps`.
        return listed

    async def call_tool(
        self,
        name: str,
        args: Mapping[str, Any] | str | None = None,
        *,
        session: str | None = None,
        user: str | None = None,
        deps: Any = None,
        on_progress: Callable[[str], object] | None = None,
        **options: Unpack[CallOptions],
    ) -> ToolResult:
        """Call a tool as a model would, by default in the agent's own conversation."""
        talk = Conversation(self, session or chat_id(self, user), user=user, deps=deps)
        return await talk.call_tool(name, args, on_progress=on_progress, **options)

    async def sessions(
        self,
        *,
        user: str | None = None,
        status: str | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> list[Session]:
        """Return the conversations that match, last used first.

        For the next page, pass the `cursor` of the last one as `after`.
        """
        owner = ... if user is None else user
        return await sessions.listing(self._pantheon_base.logs, owner, status, after, limit)

    async def session(self, session_id: str, *, user: str | None = _OWNER) -> Session:
        """Return one conversation."""
        logs = await (await _existing(self, session_id, user))._existing()
        return sessions.snapshot(await logs.read(session_id))

    async def fork(self, session_id: str, *, user: str | None = _OWNER) -> str:
        """Copy a conversation, and return the copy's id."""
        return (await (await _existing(self, session_id, user)).fork()).id

    async def export(
        self, session_id: str, *, user: str | None = _OWNER, full: bool = False
    ) -> str:
        """Return a conversation as a YAML trace."""
        return await (await _existing(self, session_id, user)).export(full=full)

    async def delete(self, session_id: str, *, user: str | None = _OWNER) -> None:
        """Remove a conversation for good, with its artifacts and its toolsets."""
        await (await _existing(self, session_id, user)).delete()

    async def end(self, session_id: str) -> None:
        """Release a conversation's toolsets. It can still be continued."""
        await uninterrupted(self._pantheon_base.resources.end(session_id))

    def as_tool(
        self,
        *,
        input: Any = None,
        output: Any = None,
        background: bool = False,
        follow_ups: bool = False,
        **options: Unpack[ToolOptions],
    ) -> ToolSet:
        """Return a toolset whose tool hands a task to this agent.

        The caller's guards, limits, approver, `deps`, user, store and trace apply to the task too.

        Args:
            input: A type whose fields are the tool's arguments. The agent gets them as JSON.
            output: A type to validate the answer as, in place of the agent's own.
            background: End the call at once. The answer comes as a notice, before the run ends.
            follow_ups: Add the tool `<name>_follow_up`, which asks more about an earlier task.
            **options: Those of `@tool`.
        """
        from pantheon.agent.delegation import Delegate, Terms

        check_options(options)
        instructions = self._pantheon_base.instructions
        about = instructions if isinstance(instructions, str) else ""
        if any(spec.takes for spec in self._pantheon_base.toolbox.known_specs().values()):
            about += " To give it an object, write that object's handle ($name) in the task."
        defaults: ToolOptions = {
            "name": re.sub(r"[^\w-]+", "_", self.name),
            "description": f"Hand a task to the agent {self.name!r}. {about}".strip(),
            "concurrent": True,
        }
        return Delegate(self, defaults | options, Terms(input, output, background, follow_ups))

    @contextlib.contextmanager
    def override(
        self,
        *,
        model: ModelChoice = None,
        deps: Any = None,
        toolsets: Iterable[Source] | None = None,
        policy: Policy | Sequence[Policy] | None = None,
        approve: Approver | None = None,
        trace: str | os.PathLike[str] | TextIO | Trace | None = None,
    ) -> Iterator[Self]:
        """Replace some settings in the current context only, even those passed to `run`."""
        resources = self._pantheon_base.resources
        toolbox = None
        if toolsets is not None:
            own = self._pantheon_base.toolbox
            kept = [each for each in own.sources if isinstance(each, Handoff)]
            toolbox = Toolbox([*toolsets, *kept] if kept else toolsets, own.functions.values())
            resources.toolboxes.append(toolbox)
        traces = traces_for(trace)
        given = {"model": model, "deps": deps, "toolbox": toolbox, "approve": approve}
        given |= {"policies": as_tuple(policy) or None, "traces": traces or None}
        current = _overrides.get({})
        changes = {key: each for key, each in given.items() if each is not None}
        token = _overrides.set({**current, resources: {**current.get(resources, {}), **changes}})
        try:
            yield self
        finally:
            _overrides.reset(token)
            resources.finished_toolboxes += [toolbox] if toolbox else []
            for each in traces:
                each.close(wait=running_loop() is None)

    async def close(self) -> None:
        """Release every process, kernel and connection. Using the agent again reopens them."""
        await uninterrupted(self._pantheon_base.resources.close())

    async def __aenter__(self) -> Self:
        await self._pantheon_base.toolbox.start(_outside(self))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __enter__(self) -> Self:
        return block_on(self.__aenter__())

    def __exit__(self, *_: object) -> None:
        block_on(self.close())

    def _pantheon_settings(self) -> Settings:
        base = self._pantheon_base
        changes = _overrides.get({}).get(base.resources)
        return replace(base, overridden=frozenset(changes), **changes) if changes else base


KEYWORDS = frozenset(Agent.__init__.__kwdefaults__ or ())


# A subclass may well keep a `model` or `store` of its own, so only these get a warning there.
_GUARDS = ("policy", "middleware", *LIMITS)


def chat_id(agent: Agent, user: str | None = None) -> str:
    """Return the id of the conversation that `agent.chat` continues for a user."""
    chats = agent._pantheon_base.resources.chats
    return chats.get(user) or chats.setdefault(user, new_id())


async def _existing(
    agent: BaseAgent, session_id: str, user: str | None, deps: Any = None
) -> Conversation:
    """Return a handle for the `user` that was given, or else for the conversation's owner."""
    owner = await agent._pantheon_base.logs.owner(session_id)
    if user is not _OWNER and user != owner:
        raise refused(session_id)
    return Conversation(agent, session_id, user=owner, deps=deps)


def _run_options(options: MoreRunOptions, output: Any, model: ModelChoice) -> Any:
    if output is None and model is None:
        return options
    return {**options, "output": output, "model": model}


def _with_output(options: ChatOptions, output: Any) -> ChatOptions:
    """A subclass's own `run` may take no `output`, so it gets one only if there is one."""
    return options if output is None else cast("ChatOptions", {**options, "output": output})


def _outside(agent: Agent) -> Context[Any]:
    """Return the Context for a shared toolset's `setup`, which belongs to no conversation."""
    return Context(agent=agent._pantheon_base.name, _agent=Access(agent._pantheon_base))


def _spec_of(function: Any, options: ToolOptions) -> ToolSpec:
    if isinstance(function, type):
        from pantheon.toolset.tool_class import Tool, class_spec

        if issubclass(function, Tool):
            return class_spec(function, options)
    return function_spec(function, options)
