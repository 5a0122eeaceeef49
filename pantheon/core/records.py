"""`@record`: a frozen dataclass with slots that is quick to define.

`dataclass` compiles six methods for each class. For the classes that every run imports, that is a
tenth of a short program's time. A record compiles four of them only when they are first used.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")

_FROM_FACTORY = type("FromFactory", (), {"__repr__": lambda _: "<factory>"})()


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def record(*, eq: bool = True, repr: bool = True) -> Callable[[type[T]], type[T]]:
    """As `@dataclass(frozen=True, slots=True)`, but with no `InitVar` or `field(hash=)`."""

    def make(plain: Any) -> Any:
        plain.__doc__ = plain.__doc__ or plain.__name__  # Or one is made, slowly.
        cls: Any = dataclass(frozen=True, slots=True, init=False, eq=False, repr=False)(plain)
        cls.__dataclass_params__.repr = repr  # Pretty printers go by this.
        wanted = {"__init__": True, "__eq__": eq, "__hash__": eq, "__repr__": repr}
        for name in wanted.keys() - vars(cls).keys():
            if wanted[name]:
                setattr(cls, name, _Late(cls, name))
        return cls

    return make


class _Late:
    """Puts a method in its own place when that is first looked up."""

    def __init__(self, cls: Any, name: str) -> None:
        self._cls, self._name = cls, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        cls, name = self._cls, self._name
        method = _compile_init(cls) if name == "__init__" else vars(_twin(cls))[name]
        setattr(cls, name, method)
        return method.__get__(instance, owner)


def _twin(cls: Any) -> type:
    """Return a standard dataclass with the same fields, whose methods suit `cls` too."""
    same = {name: vars(cls)[name] for name in ("__dataclass_fields__", "__dataclass_params__")}
    base = type("Fields", (), same)
    return dataclass(frozen=True, init=False)(type(cls.__name__, (base,), {"__doc__": "Twin."}))


def _compile_init(cls: Any) -> Callable[..., None]:
    """Most runs need this method. A twin would take several times as long to give it."""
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
