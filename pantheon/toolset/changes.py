"""What each combinator does to one tool."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeAlias, cast

from pantheon.core.errors import UsageError, did_you_mean
from pantheon.toolset.decorators import ToolOptions, check_options
from pantheon.toolset.spec import AfterHook, BeforeHook, ToolFilter, ToolSpec

Change: TypeAlias = Callable[[ToolSpec], ToolSpec | None]


def only(names: Collection[str]) -> Change:
    return lambda spec: spec if spec.name in names else None


def without(names: Collection[str]) -> Change:
    return lambda spec: None if spec.name in names else spec


def renamed(names: Mapping[str, str]) -> Change:
    names = dict(names)
    for name in names.values():
        check_options({"name": name})
    return lambda spec: _called(spec, names[spec.name]) if spec.name in names else spec


def prefixed(prefix: str) -> Change:
    return lambda spec: replace(_called(spec, prefix + spec.name), toolset=prefix + spec.toolset)


def filtered(predicate: ToolFilter) -> Change:
    return lambda spec: _variant(spec, filters=(*spec.filters, predicate))


def hooked(before: BeforeHook | None, after: AfterHook | None) -> Change:
    return lambda spec: _variant(
        spec,
        before=(before, *spec.before) if before else spec.before,
        after=(*spec.after, after) if after else spec.after,
    )


def deferred(spec: ToolSpec) -> ToolSpec:
    return replace(spec, deferred=True)


def configured(name: str, fixed: Mapping[str, Any], options: Mapping[str, Any]) -> Change:
    fixed = dict(fixed)
    options = {key: value for key, value in options.items() if value is not None}
    check_options(cast(ToolOptions, options))

    def change(spec: ToolSpec) -> ToolSpec:
        if spec.name != name:
            return spec
        known = spec.parameters.get("properties", {})
        for key in fixed:
            if key not in known:
                raise UsageError(
                    f"Tool {name!r} has no argument {key!r}.{did_you_mean(key, known)}"
                )
        parameters = spec.parameters | {
            "properties": {key: known[key] for key in known if key not in fixed},
            "required": [key for key in spec.parameters.get("required", []) if key not in fixed],
        }
        return _variant(
            spec,
            parameters=parameters,
            validate=lambda given: spec.validate(given | fixed),
            **options,
        )

    return change


def _called(spec: ToolSpec, name: str) -> ToolSpec:
    return replace(
        spec,
        name=name,
        former_names=(*spec.former_names, spec.name),
        aliases=spec.aliases | {spec.toolset},
    )


def _variant(spec: ToolSpec, **changes: Any) -> ToolSpec:
    # With a new identity it clashes with the original, where it would otherwise lose to it.
    return replace(spec, identity=object(), **changes)
