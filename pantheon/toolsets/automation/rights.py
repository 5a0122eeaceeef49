"""Writing down what a job's creator could do, so that another process can be held to it."""

import inspect
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pantheon.core.errors import PantheonError
from pantheon.hosts.workplace import Workplace
from pantheon.pipeline.policy import Policy, Rule
from pantheon.toolset.spec import ToolSpec

_FUNCTION = "function "


class UnfitError(PantheonError):
    """This process cannot give a job what its creator had. Another may."""


def place_label(place: Workplace) -> str:
    """Return text that is equal, in any process, for the same folder on the same kind of host."""
    host = place.host
    has_repr = type(host).__repr__ is not object.__repr__
    label = repr(host) if has_repr else f"{type(host).__qualname__}({host.root!r})"
    if getattr(host, "_network", False):
        label += " with network"
    if readable := getattr(host, "_readable", None):
        label += f" reading {sorted(map(str, readable))}"
    return label if place.folder == "." else f"{label} in {place.folder!r}"


def place_of(spec: ToolSpec) -> str:
    """Return where a built-in tool works, or "" for one that does not say."""
    workspace = getattr(spec.owner, "_workspace", None)
    place = getattr(spec.owner, "_place", None) or getattr(workspace, "place", None)
    return place_label(place) if isinstance(place, Workplace) else ""


def policy_labels(policies: Iterable[Policy]) -> list[dict[str, list[str]]]:
    return [
        {kind: list(map(_label, getattr(policy, kind))) for kind in ("ask", "deny", "allow")}
        for policy in policies
    ]


def restored(labels: Mapping[str, Sequence[str]], at_hand: Sequence[Policy]) -> Policy:
    """Return the creator's policy. A function cannot be stored, so `at_hand` must have it."""
    rules: dict[str, list[Rule]] = {kind: [] for kind in labels}
    for kind, wanted in labels.items():
        ours = [rule for policy in at_hand for rule in getattr(policy, kind)]
        for label in wanted:
            found = [rule for rule in ours if _label(rule) == label]
            if label.startswith(_FUNCTION) and not found and kind != "allow":
                raise UnfitError(f"Its creator's policy had the {label}, which this one lacks.")
            rules[kind] += found if label.startswith(_FUNCTION) else [label]
    return Policy(**rules)


def _label(rule: Rule) -> str:
    if isinstance(rule, str):
        return rule
    function: Any = getattr(rule, "func", rule)
    name = getattr(function, "__qualname__", type(function).__qualname__)
    if inspect.isfunction(function) and function.__module__.startswith("pantheon."):
        # Rules that Pantheon makes share a name, and differ in the words that they hold.
        name += json.dumps(inspect.getclosurevars(function).nonlocals, default=_plain)
    return _FUNCTION + name


def _plain(value: object) -> list[str] | None:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else None
