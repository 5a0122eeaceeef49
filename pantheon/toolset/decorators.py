"""`@tool` and `@classes`. `@tool` only marks a function, and returns it unchanged."""

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from pantheon.core.errors import UsageError, did_you_mean
from pantheon.core.records import record
from pantheon.toolset.annotations import Scope, scope_of
from pantheon.toolset.spec import EFFECTS, Effect

F = TypeVar("F", bound=Callable[..., Any])

MARK = "__pantheon_tool__"
CLASS_MARKS = "__pantheon_tools__"
MIN_CHARS = 200

if TYPE_CHECKING:
    from builtins import classmethod as classes
else:

    def classes(function):
        """Declare `Tools` or `Toolsets`. It is a class method: extend it with `super().Tools()`."""
        return classmethod(function)


__all__ = ["CLASS_MARKS", "Mark", "ToolOptions", "check_options", "classes", "mark_of", "tool"]


class ToolOptions(TypedDict, total=False):
    name: str | None
    description: str | None
    effect: Effect
    timeout: float | None
    available: Callable[..., object] | None
    concurrent: bool
    max_chars: int
    preview: Callable[..., object] | None
    final: bool
    external: bool
    exclude: bool


@record()
class Mark:
    """What `@tool` records on a function: its options, and the scope of its annotations."""

    function: Callable[..., Any]
    options: ToolOptions
    scope: Scope


@overload
def tool(function: F, /, **options: Unpack[ToolOptions]) -> F: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[F], F]: ...
def tool(function: Any = None, /, **options: Unpack[ToolOptions]) -> Any:
    """Mark a method as a tool. Its signature and docstring become the schema.

    Keyword Args:
        name (str): What the model calls it. By default, the method's name.
        description (str): What the model reads. By default, the docstring.
        effect (str): `read`, `write`, `execute` (the default), `network` or `desktop`.
        timeout (float): Seconds after which the call fails. By default there is no limit.
        available (Callable): A quick check that takes nothing or the toolset. While it returns
            false or raises, the tool is not offered.
        concurrent (bool): Whether calls in one reply may overlap. By default, only `read` and
            `network` calls do.
        max_chars (int): How much of a result the model sees. By default, 20,000 characters.
        preview (Callable): Called like the tool, it returns what an approver is shown.
        final (bool): When the model's call succeeds, end the run with its result as the answer.
        external (bool): Never run its body. The run waits as for approval, and the decision
            `Answer(value)` is the result.
        exclude (bool): Hide an inherited tool.
    """
    check_options(options)

    def mark(method: Any) -> Any:
        inner = method.__func__ if isinstance(method, staticmethod | classmethod) else method
        if not callable(inner) or isinstance(inner, type) or inspect.ismethod(inner):
            hint = f" To name it, write @tool(name={inner!r})." if isinstance(inner, str) else ""
            raise UsageError(f"@tool goes on a method or a function, not on {inner!r}.{hint}")
        made = Mark(inner, options, scope_of(inner))
        setattr(inner, MARK, made)
        # A decorator above this one may hide the mark, so the class body keeps it too.
        body = sys._getframe(1 if function is None else 2).f_locals
        if "__qualname__" in body and "__module__" in body and hasattr(inner, "__name__"):
            body.setdefault(CLASS_MARKS, []).append(made)
        return method

    return mark if function is None else mark(function)


def mark_of(member: object) -> Mark | None:
    found = getattr(getattr(member, "__func__", member), MARK, None)
    return found if isinstance(found, Mark) else None


def check_options(options: ToolOptions) -> None:
    for key in options.keys() - ToolOptions.__annotations__.keys():
        raise UsageError(
            f"A tool has no option {key!r}.{did_you_mean(key, ToolOptions.__annotations__)}"
        )
    if (effect := options.get("effect", "execute")) not in EFFECTS:
        raise UsageError(f"{effect!r} is not an effect. Use one of: {', '.join(EFFECTS)}.")
    if (name := options.get("name")) is not None and not (isinstance(name, str) and name.strip()):
        raise UsageError(f"A tool's name must be some text, not {name!r}.")
    timeout = options.get("timeout")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise UsageError(f"`timeout` must be a number of seconds above 0, not {timeout!r}.")
    max_chars = options.get("max_chars", MIN_CHARS)
    if not isinstance(max_chars, int) or max_chars < MIN_CHARS:
        raise UsageError(f"`max_chars` must be at least {MIN_CHARS}, not {max_chars!r}.")
    for key in ("available", "preview"):
        if options.get(key) is not None and not callable(options.get(key)):
            raise UsageError(f"`{key}` must be a function, such as `{key}=lambda self: ...`.")
