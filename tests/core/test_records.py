"""A record must behave as the frozen dataclass that it stands for."""

import copy
import dataclasses
import inspect
import pickle
import pprint
from dataclasses import dataclass, field

import pytest
from pydantic import TypeAdapter

from pantheon.core.records import record
from pantheon.events import TextDelta
from pantheon.models import Usage


def shapes(decorate):
    @decorate
    class Base:
        name: str
        when: float = field(default_factory=float, kw_only=True)
        cache: dict = field(default_factory=dict, init=False, repr=False, compare=False)

    @decorate
    class Shape(Base):
        sides: int = 3
        fixed: str = field(default="x", init=False)
        note: str = field(default="", compare=False)

        def __post_init__(self):
            if self.sides < 3:
                raise ValueError("too few")

    return Base, Shape


def seen(action, *given):
    try:
        return repr(action(*given))
    except Exception as error:
        return repr(error)


@pytest.mark.parametrize("options", [{}, {"eq": False}])
@pytest.mark.parametrize(
    "action",
    [
        lambda base, shape: (inspect.signature(shape), shape.__match_args__, shape.__slots__),
        lambda base, shape: (base("a"), shape("a", 4, "n", when=2.0)),
        lambda base, shape: pprint.pformat(shape("a"), width=20),
        lambda base, shape: shape(),
        lambda base, shape: shape("a", 4, "n", 2.0),
        lambda base, shape: shape("a", fixed="y"),
        lambda base, shape: shape("a", 2),
        lambda base, shape: shape("a").cache is shape("a").cache,
        lambda base, shape: [shape("a") == each for each in (shape("a", note="n"), shape("b"), 1)],
        lambda base, shape: base("a") == shape("a"),
        lambda base, shape: len({shape("a"), shape("a", note="n"), shape("a", 4)}),
        lambda base, shape: setattr(shape("a"), "sides", 4),
        lambda base, shape: delattr(shape("a"), "name"),
        lambda base, shape: dataclasses.replace(shape("a", when=1.0), sides=5),
        lambda base, shape: dataclasses.asdict(copy.deepcopy(shape("a"))),
        lambda base, shape: type("Own", (shape,), {})("a"),
        lambda base, shape: dataclasses.make_dataclass(
            "Own", [("more", int, 1)], bases=(shape,), frozen=True
        )("a"),
    ],
)
def test_a_record_does_what_a_dataclass_does(action, options):
    standard = shapes(dataclass(frozen=True, slots=True, **options))

    assert seen(action, *shapes(record(**options))) == seen(action, *standard)


def test_records_can_be_pickled_and_be_the_fields_of_a_model():
    event = TextDelta("a", "s", "Hi")

    assert pickle.loads(pickle.dumps(event)) == event
    assert TypeAdapter(Usage).validate_python({"requests": "2"}) == Usage(2)
