"""Choosing, at each request, which tools the model is offered and what it is told."""

import inspect
import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pantheon._runtime.loops import await_if_needed
from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.messages import ToolDefinition, ToolList
from pantheon.core.text import well_formed
from pantheon.pipeline.handles import PAGED
from pantheon.pipeline.offer import Offer
from pantheon.pipeline.own_tools import own_spec
from pantheon.pipeline.policy import Policy, denied_outright
from pantheon.session.log import TRANSFER, Log
from pantheon.toolset.base import ToolSet, with_delegated
from pantheon.toolset.context import Context
from pantheon.toolset.functions import get_callback, takes_argument
from pantheon.toolset.spec import EFFECTS, ToolSpec

logger = logging.getLogger("pantheon")

LOADED = "pantheon.loaded-tools"

_OWN_TOOLS = 2
_TOOL_LISTS_KEPT = 32


class Offers:
    """Makes one agent's offers. Conversations that are offered the same tools share one list."""

    def __init__(self) -> None:
        self._tool_lists: dict[object, tuple[ToolList, object]] = {}
        # An offer that is the same for every conversation, with what it was made from.
        self._steady: tuple[object, Offer, ToolList] | None = None
        self._reported: set[str] = set()
        self._checked: set[str] = set()

    async def choose(
        self,
        specs: list[ToolSpec],
        ctx: Context[Any],
        log: Log,
        limit: int | None,
    ) -> Offer:
        """Sort tools into shown, deferred and unavailable. `limit` is the provider's."""
        has_more = bool(log.artifacts or PAGED in log.state)
        if (steady := self._steady) and steady[0] == (specs, limit, has_more):
            return steady[1]
        shown: dict[str, ToolSpec] = {}
        deferred: dict[str, ToolSpec] = {}
        unavailable: dict[str, tuple[ToolSpec, str]] = {}
        for spec in specs:
            if spec.filters and not await _passes(spec, ctx):
                continue
            if spec.available and (reason := await spec.why_unavailable()):
                unavailable[spec.name] = (spec, reason)
                self._report(spec, reason)
            else:
                (deferred if spec.deferred else shown)[spec.name] = spec
        if limit is not None and len(shown) + _OWN_TOOLS * bool(deferred or has_more) > limit:
            # Half of the places stay free for what the model finds.
            for name in list(shown)[max(limit - _OWN_TOOLS, 0) // 2 :]:
                deferred[name] = shown.pop(name)
        if deferred:
            room = len(deferred) if limit is None else max(limit - _OWN_TOOLS - len(shown), 1)
            loaded = [name for name in log.recall(LOADED) or () if name in deferred]
            _add_own(shown, "search_tools")
            shown |= {name: deferred[name] for name in loaded[-room:]}
        if has_more:
            _add_own(shown, "read_artifact")
        offer = Offer(shown, deferred, unavailable)
        # A toolset may be one conversation's own, and must not be kept alive here.
        if not (deferred or any(s.filters or s.available or s.holder is not None for s in specs)):
            self._steady = (specs, limit, has_more), offer, self.tool_list(offer)
        return offer

    def tool_list(self, offer: Offer) -> ToolList:
        """Return the offer as a model takes it: the same object for the same tools."""
        if (steady := self._steady) and steady[1] is offer:
            return steady[2]
        specs = offer.shown.values()
        # The schemas are kept with their list, so their ids cannot be reused.
        key = tuple(
            [
                (spec.name, spec.description, id(spec.parameters), _only_looks(spec))
                for spec in specs
            ]
        )
        if (found := self._tool_lists.get(key)) is None:
            if len(self._tool_lists) >= _TOOL_LISTS_KEPT:
                self._tool_lists.clear()
            definitions = (
                ToolDefinition(s.name, s.description, s.shown_parameters, _only_looks(s), s.rare)
                for s in specs
            )
            schemas = [spec.parameters for spec in specs]
            found = self._tool_lists[key] = ToolList(tuple(definitions)), schemas
        return found[0]

    def check_rules(self, policy: Policy, specs: Sequence[ToolSpec]) -> None:
        """Refuse a tool given as a rule, and warn once of each name that matches nothing."""
        rules = (*policy.ask, *policy.deny, *policy.allow)
        for rule in filter(inspect.isfunction, rules):
            origin = f"{rule.__module__}.{rule.__name__}"
            if rule.__name__ != "<lambda>" and any(spec.origin == origin for spec in specs):
                raise UsageError(
                    f"The policy would call the tool {rule.__name__} as a predicate. "
                    f"Give its name as text: {rule.__name__!r}."
                )
        names = {rule for rule in rules if isinstance(rule, str)} - self._checked - set(EFFECTS)
        if not names:
            return
        self._checked |= names
        known = {"search_tools", "read_artifact", *EFFECTS}
        for spec in with_delegated(specs):
            known |= spec.names
        for name in sorted(names - known):
            warnings.warn(
                f"The policy rule {name!r} matches no effect, tool or toolset."
                + did_you_mean(name, known),
                stacklevel=2,
            )

    def _report(self, spec: ToolSpec, reason: str) -> None:
        if (key := f"{spec.toolset}: {reason}") not in self._reported and len(
            self._reported
        ) < 1000:
            self._reported.add(key)
            lacking = spec.owner is not None and spec.owner._pantheon_missing()
            what = f"toolset {spec.toolset!r}" if lacking else f"tool {spec.name!r}"
            logger.log(
                logging.WARNING if lacking else logging.INFO, "The %s is left out. %s", what, reason
            )


async def instructions_for(
    own: object,
    toolsets: Sequence[ToolSet],
    offer: Offer,
    ctx: Context[Any],
    policies: Sequence[Policy],
) -> str:
    """Join the agent's instructions with those of each toolset that has a tool on offer."""
    texts = [await _text(own, ctx)]
    owners = {
        id(o): o for toolset in toolsets for o in toolset._pantheon_owners() if o.instructions
    }
    if owners:
        offered = {id(spec.owner): spec.conceal for spec in offer.shown.values()}
        for key, owner in owners.items():
            is_offered = key in offered and await _can_be_followed(owner, offer, policies)
            if is_offered or not owner._pantheon_specs():
                text = await _text(get_callback(owner, "instructions"), ctx)
                texts.append(offered.get(key, str)(text))
    return "\n\n".join(dict.fromkeys(filter(None, texts)))


async def _can_be_followed(owner: ToolSet, offer: Offer, policies: Sequence[Policy]) -> bool:
    """Say False if a toolset's instructions are all about a tool that cannot be called."""
    if (needed := getattr(owner, "_pantheon_instructions_need", None)) is None:
        return True
    for spec in (*offer.shown.values(), *offer.deferred.values()):
        if spec.owner is owner and needed in spec.names:
            return not await denied_outright(policies, spec)
    return False


def _add_own(shown: dict[str, ToolSpec], name: str) -> None:
    spec = own_spec(name)
    if name in shown:
        spec = replace(spec, name=f"pantheon_{name}")
    shown[spec.name] = spec


async def _text(instructions: Any, ctx: Context[Any]) -> str:
    if callable(instructions):
        made = instructions(ctx) if takes_argument(instructions) else instructions()
        instructions = await await_if_needed(made)
    if not isinstance(instructions, str | None):
        raise UsageError(f"Instructions must be text, not {instructions!r:.80}.")
    return well_formed(instructions or "")


async def _passes(spec: ToolSpec, ctx: Context[Any]) -> bool:
    try:
        for predicate in spec.filters:
            if not await await_if_needed(predicate(ctx, spec)):
                return False
    except Exception:
        logger.exception("A filter raised, so the tool %r is not offered.", spec.name)
        return False
    return True


def _only_looks(spec: ToolSpec) -> bool:
    """Say whether a call changes nothing. A `read` tool may send a file, or end or pause a run."""
    turns_the_run = spec.final or spec.external or spec.name.startswith(TRANSFER)
    return spec.effect == "read" and spec.overlaps and not turns_the_run
