"""`@record`: a frozen dataclass with slots that is quick to define.

`dataclass` compiles six methods for each class. For the classes that every run imports, that is a
tenth of a short program's time. A record does without three, and compiles `__init__` on first use.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from reprlib import recursive_repr
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_FROM_FACTORY = type("FromFactory", (), {"__repr__": lambda _: "<factory>"})()


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(*, eq: bool = True, repr: bool = True) -> Callable[[type[T]], type[T]]:
    """As `@dataclass(frozen=True, slots=True)`, but with no `InitVar` or `field(hash=)`."""

    def make(plain: Any) -> Any:
        plain.__doc__ = plain.__doc__ or plain.__name__  # Or one is made, slowly.
        cls: Any = dataclass(frozen=True, slots=True, init=False, eq=False, repr=False)(plain)
        compared = [each.name for each in fields(cls) if each.compare]
        shown = [each.name for each in fields(cls) if each.repr]

        def values(self: object) -> tuple[object, ...]:
            return tuple([getattr(self, name) for name in compared])

        def equals(self: object, other: object) -> Any:
            return values(self) == values(other) if type(other) is type(self) else NotImplemented

        def show(self: object) -> str:
            listed = ", ".join(f"{name}={getattr(self, name)!r}" for name in shown)
            return f"{type(self).__qualname__}({listed})"

        methods: dict[str, object] = {"__init__": _LateInit(cls)}
        if eq:
            methods |= {"__eq__": equals, "__hash__": lambda self: hash(values(self))}
        if repr:
            methods["__repr__"] = recursive_repr()(show)
        for name in methods.keys() - vars(cls).keys():
            setattr(cls, name, methods[name])
        return cls

    return make


class _LateInit:
    """Puts the real `__init__` in its place when it is first looked up."""

    def __init__(self, cls: Any) -> None:
        self._cls = cls

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        init = self._cls.__init__ = _compile_init(self._cls)
        return init.__get__(instance, owner)


def _compile_init(cls: Any) -> Callable[..., None]:
    names: dict[str, Any] = {"__name__": cls.__module__, "_from_factory": _FROM_FACTORY}
    positional, keywords, body = ["self"], list[str](), []
    for each in fields(cls):
        name = value = parameter = each.name
        names[f"_set_{name}"] = getattr(cls, name).__set__  # Quicker than `object.__setattr__`.
        names[f"_default_{name}"], names[f"_make_{name}"] = each.default, each.default_factory
        if each.default_factory is not MISSING:
            parameter += "=_from_factory"
            value = f"_make_{name}()" + f" if {name} is _from_factory else {name}" * each.init
        elif each.default is not MISSING:
            parameter += f"=_default_{name}"
            value = name if each.init else f"_default_{name}"
        if each.init:
            (keywords if each.kw_only else positional).append(parameter)
        body.append(f"_set_{name}(self, {value})")
    body.append("self.__post_init__()" if hasattr(cls, "__post_init__") else "pass")
    parameters = ", ".join([*positional, "*", *keywords] if keywords else positional)
    exec(f"def __init__({parameters}): {'; '.join(body)}", names)
    init: Callable[..., None] = names["__init__"]
    init.__qualname__ = f"{cls.__qualname__}.__init__"
    init.__annotations__ = {each.name: each.type for each in fields(cls) if each.init}
    init.__annotations__["return"] = None
    return init
