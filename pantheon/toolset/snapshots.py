"""Telling quickly whether a large value has been changed in place."""

import copy
import dataclasses
from collections import deque
from datetime import date
from enum import Enum
from typing import Any

from pantheon._runtime.lazy import base_model

IMMUTABLE = (str, int, float, bytes, type(None), date, Enum)


class Snapshot:
    """A value's changeable parts, and a shallow copy of each.

    Comparing them runs no Python code for plain data, models and dataclasses, so it is many times
    quicker than making the value's JSON.
    """

    __slots__ = ("_copies", "_items", "_parts", "_value")

    def __init__(self, value: Any) -> None:
        self._value = value
        self._items = (list(value), list(value.values())) if isinstance(value, dict) else None
        self._parts: list[Any] = []
        self._copies: list[Any] = []
        waiting, seen = list(self._items[1]) if self._items else [value], set()
        for each in waiting:
            if isinstance(each, IMMUTABLE) or id(each) in seen:
                continue
            seen.add(id(each))
            if isinstance(each, tuple | frozenset):
                waiting += each
            elif isinstance(each, list | dict | set | deque):
                self._parts.append(each)
                self._copies.append(each.copy())
                waiting += each.values() if isinstance(each, dict) else each
            elif _keeps_its_dict(each):
                waiting += [vars(each), getattr(each, "__pydantic_extra__", None)]
            else:
                self._parts.append(each)
                try:
                    self._copies.append(copy.deepcopy(each))
                except TypeError:  # Such as a lock that a model has cached. It is never equal.
                    self._copies.append(object())

    def is_current(self) -> bool:
        # As lists, since two dicts are equal in any order.
        if self._items and not is_equal(
            self._items, (list(self._value), list(self._value.values()))
        ):
            return False
        return is_equal(self._parts, self._copies)


def _keeps_its_dict(value: Any) -> bool:
    """Say whether all its fields are in one lasting `__dict__`. Validation would replace that."""
    if isinstance(value, base_model()):
        return not value.model_config.get("validate_assignment")
    if not dataclasses.is_dataclass(value) or hasattr(value, "__pydantic_validator__"):
        return False
    return hasattr(value, "__dict__") and vars(value).keys() >= value.__dataclass_fields__.keys()


def is_equal(a: Any, b: Any) -> bool:
    try:
        return bool(a == b)
    except (ValueError, TypeError, RecursionError):  # Such as an array, which has no truth value.
        return False
