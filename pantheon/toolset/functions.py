"""Compiling a function or a method to a ToolSpec."""

import functools
import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter
from typing import Any

from pantheon.core.errors import UsageError
from pantheon.core.messages import Json
from pantheon.toolset.annotations import Scope, scope_of, signature_of
from pantheon.toolset.context import MAX_CHARS, Context
from pantheon.toolset.decorators import ToolOptions, mark_of
from pantheon.toolset.docstrings import read_docstring
from pantheon.toolset.signatures import Arguments
from pantheon.toolset.spec import Action, ToolSpec


def function_spec(function: Callable[..., Any], options: ToolOptions) -> ToolSpec:
    """Compile a function, a bound method, a partial or a callable object."""
    if isinstance(function, type) or not callable(function):
        raise UsageError(
            f"A tool is a function or a Tool class, and {function!r} is neither. "
            "Attach a toolset with `await agent.toolset(...)`."
        )
    mark = mark_of(function)
    options = mark.options | options if mark else options
    inner = function.func if isinstance(function, functools.partial) else function
    own_name = getattr(inner, "__name__", type(inner).__name__)
    name = options.get("name") or own_name
    if name == "<lambda>":
        raise UsageError('A lambda has no name. Give it one: agent.tool(function, name="...").')
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    parameters = [each for each in _parameters(function, name) if each.name not in fixed]
    arguments = Arguments(name, parameters, mark.scope if mark else scope_of(function))
    documented = read_docstring(inner.__doc__)
    preview = options.get("preview")
    return ToolSpec(
        name=name,
        description=options.get("description") or documented.description,
        parameters=arguments.schema(documented.parameters),
        validate=arguments.validate,
        action=Action(functools.partial(arguments.call, function), is_async(function)),
        preview=preview and Action(functools.partial(arguments.call, preview), is_async(preview)),
        origin=f"{getattr(inner, '__module__', '')}.{own_name}",
        aliases=frozenset({own_name}),
        **behaviour(options),
    )


def method_spec(
    cls: type,
    attribute: str,
    *,
    parameters: Sequence[Parameter],
    docstring: str | None,
    scope: Scope,
    options: ToolOptions,
) -> ToolSpec:
    """Compile a method. It is looked up on `ctx.toolset` at each call, as any method would be."""
    name = options.get("name") or attribute
    arguments = Arguments(name, parameters, scope)
    documented = read_docstring(docstring)
    preview = options.get("preview")

    def call(final: Json, ctx: Context[Any]) -> Any:
        return arguments.call(getattr(ctx.toolset, attribute), final, ctx)

    def show(final: Json, ctx: Context[Any]) -> Any:
        assert preview is not None
        return arguments.call(functools.partial(preview, ctx.toolset), final, ctx)

    return ToolSpec(
        name=name,
        description=options.get("description") or documented.description,
        parameters=arguments.schema(documented.parameters),
        validate=arguments.validate,
        action=Action(call, is_async(getattr(cls, attribute))),
        preview=preview and Action(show, is_async(preview)),
        origin=f"{cls.__module__}.{cls.__name__}.{attribute}",
        aliases=frozenset({attribute}),
        **behaviour(options),
    )


def behaviour(options: ToolOptions) -> dict[str, Any]:
    """Return the ToolSpec fields that every kind of declaration takes straight from its options."""
    check = options.get("available")
    return {
        "effect": options.get("effect", "execute"),
        "timeout": options.get("timeout"),
        "concurrent": options.get("concurrent"),
        "max_chars": options.get("max_chars", MAX_CHARS),
        "available": check if check is None or takes_argument(check) else lambda _: check(),
    }


def is_async(function: Callable[..., Any]) -> bool:
    if isinstance(function, functools.partial):
        return is_async(function.func)
    target = function if inspect.isroutine(function) else type(function).__call__
    return inspect.iscoroutinefunction(target) or inspect.isasyncgenfunction(target)


def takes_argument(function: Callable[..., Any]) -> bool:
    """Say whether a callback, which may or may not want one argument, does."""
    try:
        signature_of(function).bind()
    except TypeError:
        return True
    except ValueError:  # Some built-in functions have no signature.
        return False
    return False


def _parameters(function: Callable[..., Any], name: str) -> list[Parameter]:
    try:
        parameters = list(signature_of(function).parameters.values())
    except ValueError as error:
        raise UsageError(f"Tool {name!r} has no signature. Wrap it in a function.") from error
    if parameters and parameters[0].name == "self":
        raise UsageError(
            f"Tool {name!r}, parameter 'self': this is a method with no instance. Pass a bound "
            "method, or attach its ToolSet with `await agent.toolset(...)`."
        )
    return parameters
