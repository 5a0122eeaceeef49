"""Where jobs meet the agent: noting a creator's rights, and running a job within them."""

import contextlib
import io
import json
import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any

from pantheon._jobs.commands import shell_call
from pantheon._jobs.records import Job, Origin, Rights, Status, Task
from pantheon._jobs.watching import Writes
from pantheon.agent import AgentInfo, Conversation, Middleware, Policy, describe
from pantheon.core.errors import PantheonError, ToolError
from pantheon.core.events import PendingCall
from pantheon.core.messages import Json
from pantheon.core.text import well_formed
from pantheon.hosts.workplace import Workplace, current_workspace
from pantheon.pipeline.budget import DEFAULT_TURNS
from pantheon.pipeline.policy import (
    FUNCTION_LABEL,
    NAMED_TOOLS_LABEL,
    LabelledRule,
    Rule,
    judge,
    policy_labels,
    rule_label,
)
from pantheon.session.store import DELEGATED
from pantheon.session.trace import Trace
from pantheon.toolset.context import MAX_CHARS, Context, agent_of
from pantheon.toolset.middleware import Chain, numbered, required_labels
from pantheon.toolset.spec import ToolSpec
from pantheon.toolset.switches import Switches

log = logging.getLogger("pantheon")

MAX_TRACE_CHARS = 1_000_000
_NAMES_IN_PROMPT = 500
_AT = ", at "
_JOB_MAKERS = frozenset({"schedule_background_task", "monitor_directory"})

_LIMITS = ("max_turns", "max_total_tokens", "max_seconds", "max_cost")

origins: dict[int, Origin] = {}
"""By `id`, the agents that serve a front end. Any other belongs to a library program."""

lent_guards: dict[str, tuple[Sequence[Policy], Sequence[Middleware]]] = {}
"""By job, the guards that its creator was given for one run. Only this process has that code."""

in_job: ContextVar[bool] = ContextVar("in_job", default=False)
"""True during a job's run, also for the agents that it delegates to."""


class UnfitError(PantheonError):
    """This process lacks the job's host, tools or rules. Another process may have them."""


def place_label(place: Workplace) -> str:
    """Return text that is equal, in any process, for the same folder on the same kind of host."""
    host = place.host
    has_repr = type(host).__repr__ is not object.__repr__
    label = repr(host) if has_repr else f"{type(host).__qualname__}({host.root!r})"
    if getattr(host, "_network", False):
        label += " with network"
    if readable := getattr(host, "_readable", None):
        label += f" reading {sorted(map(str, readable))}"
    if place.folder != ".":
        label += f" in {place.folder!r}"
    if address := getattr(host, "_pantheon_address", ""):
        label += f"{_AT}{address!r}"
    return label


def is_same_place(stored: str | None, label: str) -> bool:
    """Compare a job's label with one of now. The first release left out a remote host's address."""
    return stored in (label, label.rsplit(_AT, 1)[0])


def place_of(spec: ToolSpec) -> str:
    """Return where a built-in tool works, or "" for one that does not say."""
    return place_label(spec.place) if spec.place else ""


def restored(labels: Mapping[str, Sequence[str]], at_hand: Sequence[Policy]) -> Policy:
    """Return the creator's policy. A function cannot be stored, so `at_hand` must have it."""
    rules: dict[str, list[Rule]] = {kind: [] for kind in labels}
    for kind, wanted in labels.items():
        ours = [rule for policy in at_hand for rule in getattr(policy, kind)]
        for label in wanted:
            found = [rule for rule in ours if rule_label(rule) == label]
            if label.startswith(FUNCTION_LABEL) and not found and kind != "allow":
                found = [_rebuilt(label)]
            rules[kind] += found if label.startswith(FUNCTION_LABEL) else [label]
    return Policy(**rules)


def _rebuilt(label: str) -> Rule:
    """Return a settings rule as it was, since a bundle may have gained tools in the meantime."""
    if not label.startswith(NAMED_TOOLS_LABEL + "{"):
        raise UnfitError(f"Its creator's policy had the {label}, which this one lacks.")
    terms = json.loads(label.removeprefix(NAMED_TOOLS_LABEL))
    tools, toolsets = terms["tools"], terms["toolsets"]
    return LabelledRule(
        NAMED_TOOLS_LABEL, terms, lambda call: call.tool_name in tools or call.toolset in toolsets
    )


def origin_of(ctx: Context[Any]) -> Origin:
    return origins.get(id(agent_of(ctx).original)) or Origin(ctx.agent)


def asking_session(ctx: Context[Any]) -> str:
    """Return the conversation of the person who asked, who cannot see those of delegates."""
    talk = ctx.conversation
    while talk.parent is not None and talk.id.startswith(talk.parent.id + DELEGATED):
        talk = talk.parent
    return talk.id


async def creators_rights(
    ctx: Context[Any], job_id: str, task: Task, place: Workplace, workspace: Path | None
) -> Rights:
    """Return what the calling conversation may do. Raise ToolError if that rules out `task`."""
    if in_job.get():
        raise ToolError("A job cannot make jobs. Ask the user to set this one up in a chat.")
    info, offered = describe(agent_of(ctx).agent(in_force=True)), await agent_of(ctx).tools()
    approved = bool(task.command) and await _clear_command(ctx, info, task, offered, place)
    own = describe(agent_of(ctx).agent())
    lent_guards[job_id] = (
        [each for each in info.policies if each not in own.policies],
        [each for each in info.middleware if each.required and each not in own.middleware],
    )
    return Rights(
        place_label(place),
        str(workspace) if workspace else None,
        {spec.name: place_of(spec) for spec in offered},
        list(map(policy_labels, info.policies)),
        approved,
        required_labels(info.middleware),
        _limits(info),
    )


async def _clear_command(
    ctx: Context[Any], info: AgentInfo, task: Task, offered: Sequence[ToolSpec], place: Workplace
) -> bool:
    """Hold a command to the rules for shell calls. Return whether a person agreed to it."""
    access, spec = agent_of(ctx), shell_call(offered, place)
    args = spec.validate(_shell_args(task))
    pending = PendingCall(ctx.call_id, spec.name, args, None, spec.effect, spec.toolset)
    verdicts = [await judge(policy, spec, pending) for policy in info.policies]
    if "deny" in verdicts:
        raise ToolError("The policy denies this shell command, so no job may run it either.")
    if not await Chain(info.middleware).narrow(ctx, [spec]):
        raise ToolError("Shell commands are switched off here, so no job may run one either.")
    makers = [each.name for each in offered if _makes_jobs(each)] if "ask" in verdicts else []
    if access.was_approved(makers):
        return True
    if "ask" not in verdicts:
        return False
    if (approved := await access.ask_approval(spec, args)) is None:
        raise ToolError("This shell command needs approval, which it did not get.")
    if any(approved[key] != args[key] for key in ("command", "timeout")):
        raise ToolError(f"The user changed the command. Make the job with this: {approved}")
    return True


@contextlib.asynccontextmanager
async def open_run(agent: Any, job: Job) -> AsyncIterator["JobRun"]:
    """Open a new conversation for one run. Raise UnfitError if it is not like the creator's."""
    talk = Conversation(
        agent, f"job-{job.id}-{os.urandom(12).hex()}", user=job.user, recorded=False
    )
    current_workspace.set(Path(job.rights.workspace) if job.rights.workspace else None)
    try:
        offered = await talk.tools()
        makers = [
            s for s in offered if _makes_jobs(s) and is_same_place(job.rights.place, place_of(s))
        ]
        if not makers:
            raise UnfitError(f"Its user has no automation tools on {job.rights.place} here.")
        creator = Conversation(agent, job.session_id, user=job.user)
        switches = [Switches(creator)] if job.origin.has_switches else []
        yield JobRun(talk, describe(agent), job, offered, makers[0].place, switches)
    finally:
        await talk.end()


def _creators_guards(job: Job, info: AgentInfo) -> tuple[list[Policy], list[Middleware]]:
    lent_policies, lent_middleware = lent_guards.get(job.id, ((), ()))
    middleware = [each for each in lent_middleware if each not in info.middleware]
    at_hand = required_labels([*info.middleware, *middleware])
    for label in job.rights.middleware:
        if label not in at_hand:
            raise UnfitError(f"Its creator had the middleware {label}, which this one lacks.")
    policies = [*info.policies, *lent_policies]
    functions = _function_rules(map(policy_labels, policies))
    for label in _function_rules(job.rights.policies):
        if label not in functions:
            raise UnfitError(f"Its creator's policy had the {label}, which this one lacks.")
    return [restored(each, policies) for each in job.rights.policies], middleware


def _function_rules(policies: Iterable[Mapping[str, Sequence[str]]]) -> list[str]:
    """Return the labels of the guards that are a programmer's code. Lambdas share one name."""
    every = (label for each in policies for kind in ("ask", "deny") for label in each.get(kind, ()))
    functions = (label for label in every if label.startswith(FUNCTION_LABEL))
    return numbered([label for label in functions if not label.startswith(NAMED_TOOLS_LABEL)])


class JobRun:
    """One run of a job, ready to begin, under its creator's policies and middleware."""

    def __init__(
        self,
        talk: Conversation,
        info: AgentInfo,
        job: Job,
        offered: Sequence[ToolSpec],
        place: Workplace,
        switches: Sequence[Middleware],
    ) -> None:
        self.writes = Writes(os.path.join(place.host.root, place.folder))
        self._talk, self._info, self._job = talk, info, job
        self._policies, self._middleware = _creators_guards(job, info)
        self._middleware += switches
        self._offered, self._place = offered, place
        self._written = _TraceText()
        self._trace = Trace(self._written)
        self._observers = [self._trace.write, *[self.writes.see] * bool(job.task.watched)]

    @property
    def trace(self) -> str:
        return well_formed(self._written.getvalue())

    async def perform(self, changed: Sequence[str]) -> tuple[Status, str]:
        """Do the job. Only a cancel gets out."""
        work = self._command if self._job.task.command else self._prompt
        try:
            status, text = await work(changed)
        except PantheonError as error:
            status, text = "failed", str(error)
        except Exception as error:  # A model or a toolset's factory is the programmer's code.
            log.exception("The job %s raised an exception.", self._job.id)
            status, text = "failed", f"{type(error).__name__}: {error}"
        finally:
            self._trace.close()
        if len(text) > MAX_CHARS:
            half = MAX_CHARS // 2 - 30
            text = (
                f"{text[:half]}\n[… {len(text) - 2 * half:,} characters omitted …]\n{text[-half:]}"
            )
        return status, well_formed(text)

    async def _command(self, changed: Sequence[str]) -> tuple[Status, str]:
        # No later call could page through the rest, so the cut is left to `perform`.
        spec = replace(shell_call(self._offered, self._place, changed), max_chars=MAX_TRACE_CHARS)
        only_tool = _OnlyTool(spec, [*self._info.middleware, *self._middleware])
        result = await self._talk.call_tool(
            spec.name,
            _shell_args(self._job.task),
            approve=lambda _: self._job.rights.approved,
            policy=self._policies,
            middleware=[*self._middleware, only_tool],
            on_event=self._observers,
            **self._tightest(),
        )
        return "done" if result.outcome == "success" else "failed", result.content

    async def _prompt(self, changed: Sequence[str]) -> tuple[Status, str]:
        task, rights = self._job.task, self._job.rights
        run = await self._talk.run(
            f"{task.prompt}{self._listed(changed)}",
            approve=lambda _: False,
            policy=self._policies,
            middleware=[*self._middleware, _CreatorsTools(rights.tools)],
            on_event=self._observers,
            **self._tightest(max_seconds=task.timeout_minutes * 60),
        )
        text = run.content
        if run.status != "done":
            return "failed", f"{text}\n[{run.reason}]".lstrip()
        if denied := {each.tool_name for each in run.results if each.outcome == "denied"}:
            text += f"\n[Denied, as a job has nobody to ask: {', '.join(sorted(denied))}]"
        return "done", text

    def _tightest(self, **limits: Any) -> dict[str, Any]:
        for key, limit in (*_limits(self._info).items(), *self._job.rights.limits.items()):
            limits[key] = min(limit, limits.get(key, limit))
        return limits

    def _listed(self, changed: Sequence[str]) -> str:
        if not changed:
            return ""
        root = os.path.join(self._place.host.root, self._place.folder)
        names = [well_formed(os.path.relpath(path, root)) for path in changed[:_NAMES_IN_PROMPT]]
        more = len(changed) - len(names)
        listing = json.dumps(names, ensure_ascii=False) + (f" and {more:,} more" if more else "")
        return f"\n\nThe names of the files that were added, changed or deleted: {listing}"


class _CreatorsTools(Middleware):
    """Offers a job the tools that its creator had, each in the same place."""

    def __init__(self, places: Mapping[str, str]) -> None:
        self._places = places

    async def tools(self, ctx: Context[Any], tools: list[ToolSpec]) -> list[ToolSpec]:
        if ctx.conversation.parent is not None:  # A delegate has tools of its own.
            return tools
        return [
            s
            for s in tools
            if not _makes_jobs(s) and is_same_place(self._places.get(s.name), place_of(s))
        ]


class _OnlyTool(Middleware):
    """Offers the tool for a job's command, unless one of `others` would take it away."""

    def __init__(self, spec: ToolSpec, others: Sequence[Middleware]) -> None:
        self._spec, self._others = spec, Chain(others)

    async def tools(self, ctx: Context[Any], tools: list[ToolSpec]) -> list[ToolSpec]:
        return await self._others.narrow(ctx, [self._spec])


class _TraceText(io.StringIO):
    """Keeps whole events for as long as they fit."""

    _full = False

    def write(self, text: str) -> int:
        if not self._full:
            self._full = self.tell() + len(text) > MAX_TRACE_CHARS
            super().write(
                "# The rest of this trace was too long to keep.\n" if self._full else text
            )
        return len(text)


def _makes_jobs(spec: ToolSpec) -> bool:
    return not _JOB_MAKERS.isdisjoint((spec.name, *spec.former_names))


def _shell_args(task: Task) -> Json:
    return {"command": task.command, "timeout": task.timeout_minutes * 60}


def _limits(info: AgentInfo) -> dict[str, float]:
    """Return the limits that someone set."""
    every = {key: getattr(info, key) for key in _LIMITS}
    return {key: each for key, each in every.items() if each and each is not DEFAULT_TURNS}
