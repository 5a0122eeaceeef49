"""A call that waits for a decision, and the question that a person reads about it."""

from __future__ import annotations

import json
import re
from dataclasses import field

from pantheon.core.messages import (
    Json,
)
from pantheon.core.records import record
from pantheon.core.text import visible


@record()
class Grant:
    """Calls that are no longer asked about in a conversation. `str(grant)` words it for a person.

    Attributes:
        tool: The tool's name.
        command: The words that the call's `command` must start with.
        folder: Where the call must run, or below. If empty, anywhere.
        exact: It covers only that whole command, in that very folder.
    """

    tool: str
    command: str = ""
    folder: str = ""
    exact: bool = False

    @property
    def is_for_any_call(self) -> bool:
        return not (self.command or self.exact)

    def __str__(self) -> str:
        what = f"exactly `{self.command}`" if self.exact else f"`{self.command} …`"
        if not self.command:
            what = self.tool + " with no command" * self.exact
        elif self.tool != "run_command":
            what = f"{self.tool} with {what}"
        where = f" in {self.folder}" if self.folder else ""
        return visible(what + where).replace("\n", "\\n")


@record()
class PendingCall:
    """A call as a middleware, a policy or an approver sees it.

    Attributes:
        id: The key to use in `resume(decisions=...)`.
        tool_name: The name that was called.
        args: The validated arguments, defaults included. Rules get them as Python objects,
            approvers as JSON data. A middleware gets only those that were given, unvalidated.
        preview: What the call would change, such as a diff, if the tool can tell.
        effect: The tool's effect.
        toolset: The name of the tool's toolset.
        external: Whether it waits for an `Answer`, and not for approval.
        grants: For an approver, what `Approve(remember="similar")` would grant.
        shell: For a rule, how the tool's host reads commands: "bash", "powershell" or "cmd".
            Empty if that is not known.
    """

    id: str
    tool_name: str
    args: Json
    preview: str | None = None
    effect: str = "execute"
    toolset: str = ""
    external: bool = field(default=False, repr=False)
    grants: tuple[Grant, ...] = field(default=(), repr=False, compare=False)
    shell: str = field(default="", repr=False, compare=False)


@record()
class ApprovalQuestion:
    """What a person reads before deciding on a call. A front end styles it, and drops nothing."""

    tool: str
    heading: str
    arguments: list[tuple[str, str]]
    preview: str
    always: str = ""
    """What the answer "always" would grant."""

    @property
    def listing(self) -> str:
        """One argument a line. Further lines are indented, so none can pose as an argument."""
        return "\n".join(f"{key}: {value}".replace("\n", "\n  ") for key, value in self.arguments)

    @property
    def details(self) -> str:
        return "\n\n".join(filter(None, [self.listing, self.preview]))

    def __str__(self) -> str:
        return "\n\n".join(filter(None, [self.heading, self.details]))


def choices_of(call: PendingCall) -> list[str]:
    """Return the answers that a question offers."""
    choices = call.args.get("choices") if call.external else None
    is_text = isinstance(choices, list) and all(isinstance(each, str) for each in choices)
    return list(choices or ()) if is_text else []


def typed_answer(call: PendingCall, typed: str) -> str:
    """Return what a person means. A number picks a choice, unless it is a choice itself."""
    typed, choices = typed.strip(), choices_of(call)
    numbered = {str(n): choice for n, choice in enumerate(choices, 1)}
    return typed if typed in choices else numbered.get(typed, typed)


def word_question(call: PendingCall) -> ApprovalQuestion:
    """Word the approval question for every front end, with hidden characters spelt out."""

    def name(text: str) -> str:
        return text if re.fullmatch(r"[\w.-]+", text, re.ASCII) else value(text, quoted=True)

    def value(given: object, *, quoted: bool = False) -> str:
        if isinstance(given, str) and given and not quoted:
            return visible(given)
        return visible(json.dumps(given, ensure_ascii=False, default=str))

    tool = name(call.tool_name)
    if call.external:
        is_question = isinstance(call.args.get("question"), str)
        lines = [call.args["question"]] if is_question else []
        lines += [f"{n}. {choice}" for n, choice in enumerate(choices_of(call), 1)]
        told = ["question"] * is_question + ["choices"] * bool(choices_of(call))
        rest = [(k, v) for k, v in call.args.items() if k not in told and v not in (None, [])]
        listed = [(name(key), value(given)) for key, given in rest]
        text = visible("\n".join(lines).replace("\r\n", "\n"))
        return ApprovalQuestion(tool, f"{tool} needs your answer", listed, text)
    return ApprovalQuestion(
        tool,
        f"{tool} needs approval ({call.effect})",
        [(name(key), value(given)) for key, given in call.args.items()],
        visible((call.preview or "").replace("\r\n", "\n")),
        ", ".join(map(str, call.grants)) or "only this call",
    )
