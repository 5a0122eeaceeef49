"""Which calls run freely, which need a person's approval, and which never run."""

import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field, replace
from typing import Any, Literal, TypeAlias

from pantheon._runtime.loops import await_if_needed
from pantheon.core.errors import UsageError
from pantheon.core.events import PendingCall
from pantheon.core.records import record
from pantheon.toolset.base import ToolSet
from pantheon.toolset.spec import ToolSpec

Rule: TypeAlias = str | Callable[[PendingCall], object]
Verdict: TypeAlias = Literal["allow", "ask", "deny"]

# Stored jobs hold labels that begin with these. They only look like names in the code: keep them.
FUNCTION_LABEL = "function "
EVERY_CALL_LABEL = "function _rule.<locals>.<lambda>"
NAMED_TOOLS_LABEL = "function _rule.<locals>.matches"
_COMMAND_LABEL = "function Policy.command.<locals>.matches"


@record()
class Approve:
    """A decision to let a call run.

    Attributes:
        args: Arguments to use in place of all of the model's. They are validated as usual.
        remember: Stop asking about this tool for the rest of the conversation. "similar"
            grants only the call's `grants`: for the shell, a command's prefix in a folder.
    """

    args: Mapping[str, Any] | None = None
    remember: bool | Literal["similar"] = False


@record()
class Deny:
    """A decision not to let a call run. The model is told the reason."""

    reason: str | None = None


@record()
class Answer:
    """The result of a call to `ask_user` or another external tool. It is stored as JSON data."""

    value: Any


Decision: TypeAlias = bool | Approve | Deny | Answer
Approver: TypeAlias = Callable[[PendingCall], Any]


@record(eq=False)
class LabelledRule:
    """One of Pantheon's own rules. Its label is `kind`, then `terms` as JSON."""

    kind: str
    terms: Mapping[str, object]
    matches: Callable[[PendingCall], bool] = field(repr=False)

    def __call__(self, call: PendingCall) -> bool:
        return self.matches(call)


class Policy:
    """Rules for calls. One that no rule matches runs.

    A rule is an effect, a tool's name, a toolset's name, or a predicate, sync or async, on the
    call with its validated arguments. If a predicate raises, the call is denied.

    Args:
        ask: Calls that need approval.
        deny: Calls that never run. This beats the other two.
        allow: Exceptions to `ask`.
    """

    def __init__(
        self,
        *,
        ask: Iterable[Rule] | Rule = (),
        deny: Iterable[Rule] | Rule = (),
        allow: Iterable[Rule] | Rule = (),
    ) -> None:
        self.ask, self.deny, self.allow = _rules(ask), _rules(deny), _rules(allow)

    def __repr__(self) -> str:
        return f"Policy(ask={list(self.ask)}, deny={list(self.deny)}, allow={list(self.allow)})"

    def __or__(self, other: "Policy") -> "Policy":
        """Return a policy with the rules of both."""
        return Policy(
            ask=self.ask + other.ask, deny=self.deny + other.deny, allow=self.allow + other.allow
        )

    @staticmethod
    def command(*starts: str, tool: str = "run_command") -> Callable[[PendingCall], bool]:
        """Return a rule for `allow` that matches plain shell commands, such as `git status`.

        Further words may follow. Each part of a pipe or list must match, and nothing may be
        substituted, or redirected to or from a file.
        """
        from pantheon._runtime.shell_syntax import Syntax, plain_commands, possible_syntaxes

        allowed = [shlex.split(start) for start in starts]
        if not all(allowed):
            raise UsageError("Policy.command was given an empty command, which would match all.")

        def words_of(start: str, syntax: Syntax) -> list[str]:
            commands = plain_commands(start, syntax) or []
            return commands[0] if len(commands) == 1 else []

        def is_allowed(command: str, syntax: Syntax) -> bool:
            # On Windows a backslash is part of a path.
            known = allowed if syntax == "bash" else [words_of(each, syntax) for each in starts]
            parts = plain_commands(command, syntax)
            return parts is not None and all(
                any(start and words[: len(start)] == start for start in known) for words in parts
            )

        def matches(call: PendingCall) -> bool:
            command = call.args.get("command") if call.tool_name == tool else None
            return isinstance(command, str) and all(
                is_allowed(command, syntax) for syntax in possible_syntaxes(call.shell)
            )

        return LabelledRule(_COMMAND_LABEL, {"allowed": allowed, "tool": tool}, matches)


async def judge(policy: Policy, spec: ToolSpec, call: PendingCall) -> Verdict:
    """Return a policy's verdict. Renaming a tool cannot avoid `ask` or `deny`, or gain `allow`."""
    names = spec.names
    if "command" in call.args and spec.place is not None:
        call = replace(call, shell=spec.place.syntax)
    calls = [call, *(replace(call, tool_name=name) for name in spec.former_names)]
    if await _match(policy.deny, names, calls):
        return "deny"
    if not await _match(policy.ask, names, calls):
        return "allow"
    present = names.difference(spec.former_names) | {spec.name}
    return "allow" if await _match(policy.allow, present, [call]) else "ask"


async def denied_outright(policies: Iterable[Policy], spec: ToolSpec) -> bool:
    """Say whether a tool is denied by a name or an effect. No predicate of the user's is called."""
    rules = [r for each in policies for r in each.deny if isinstance(r, str | LabelledRule)]
    names = (spec.name, *spec.former_names)
    calls = [PendingCall("", name, {}, None, spec.effect, spec.toolset) for name in names]
    return await _match(rules, spec.names, calls)


async def _match(rules: Iterable[Rule], names: frozenset[str], calls: list[PendingCall]) -> bool:
    for rule in rules:
        if isinstance(rule, str):
            if rule in names:
                return True
            continue
        for call in calls:
            if await await_if_needed(rule(call)):
                return True
    return False


def _rules(given: Iterable[Rule] | Rule) -> tuple[Rule, ...]:
    rules = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for rule in rules:
        is_tool = isinstance(rule, type | ToolSet) or hasattr(rule, "__pantheon_tool__")
        if is_tool or not (isinstance(rule, str) or callable(rule)):
            raise UsageError(
                f"{rule!r} is not a rule. Give an effect, the name of a tool or toolset as text, "
                "or a function that takes the call."
            )
    return rules


def rule_label(rule: Rule) -> str:
    """Return text that stands for a rule in a store, the same in every process."""
    if isinstance(rule, str):
        return rule
    function: Any = getattr(rule, "func", rule)
    if isinstance(function, LabelledRule):
        return function.kind + json.dumps(function.terms, sort_keys=True)
    return FUNCTION_LABEL + str(getattr(function, "__qualname__", type(function).__qualname__))


def policy_labels(policy: Policy) -> dict[str, list[str]]:
    return {kind: list(map(rule_label, getattr(policy, kind))) for kind in ("ask", "deny", "allow")}
