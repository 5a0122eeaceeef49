import asyncio
import datetime as dt
import enum
import re
import sqlite3
import sys
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, SecretStr

from pantheon import Agent, Image
from pantheon.testing import ScriptedModel, call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


class Login(BaseModel):
    day: dt.date
    password: SecretStr


@dataclass
class Point:
    x: int
    token: str = field(default="hidden", repr=False)


class Unprintable:
    def __repr__(self):
        raise RuntimeError


def cycle():
    items = [1]
    items.append(items)
    return items


def row():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    try:
        return connection.execute("select 1 as n").fetchall()
    finally:
        connection.close()


async def async_numbers():
    yield 1
    yield 2


async def result_of(function, **options):
    agent = Agent("t")
    agent.tool(function, name="f", **options)
    return await agent.call_tool("f", {})


@pytest.mark.parametrize(
    ("make", "content"),
    [
        (lambda: None, "Done."),
        (lambda: "", ""),
        (lambda: 1.5, "1.5"),
        (lambda: False, "false"),
        (lambda: 10**5000, "1" + "0" * 5000),
        (lambda: {"é": {2, 1}, (1, 2): None}, '{"é":[1,2],"[1, 2]":null}'),
        (lambda: Point(1), '{"x":1}'),
        (
            lambda: Login(day="2026-01-02", password="x"),
            '{"day":"2026-01-02","password":"**********"}',
        ),
        (lambda: enum.Enum("E", {"A": "a"}).A, "a"),
        (lambda: PurePosixPath("a/b"), "a/b"),
        (lambda: b"text", "text"),
        (lambda: b"\0\1", "2 bytes of binary data, starting 00 01."),
        (lambda: "x\udce9", "x\ufffd"),
        (lambda: ["x\udce9"], '["x\ufffd"]'),
        (lambda: (n for n in range(3)), "[0,1,2]"),
        (async_numbers, "[1,2]"),
        (cycle, '[1,"..."]'),
        (row, '[{"n":1}]'),
        (Unprintable, "<Unprintable>"),
    ],
    ids=range(19),
)
async def test_any_return_value_reaches_the_model_as_text(make, content):
    result = await result_of(lambda: make())

    assert (result.outcome, result.content) == ("success", content)


async def test_pictures_are_found_inside_a_result():
    result = await result_of(lambda: {"plot": Image(PNG), "raw": PNG})

    assert result.images == (Image(PNG), Image(PNG))


async def test_an_endless_generator_is_stopped():
    assert "There were more" in (await result_of(lambda: iter(int, 1))).content


async def cancels_itself():
    raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("function", "content"),
    [
        (lambda: sys.exit(2), "SystemExit: 2"),
        (lambda: next(iter(())), "RuntimeError: The function raised StopIteration."),
        (cancels_itself, "CancelledError"),
    ],
)
async def test_even_unusual_exceptions_become_results(function, content):
    result = await result_of(function)

    assert (result.outcome, result.content) == ("failed", content)


async def test_a_tools_own_timeout_is_not_taken_for_ours():
    async def impatient():
        raise TimeoutError("the database is slow")

    assert (await result_of(impatient, timeout=60)).content == "TimeoutError: the database is slow"


async def test_the_model_can_page_through_all_of_a_long_result():
    text = "".join(f"{n:07}\n" for n in range(9000))
    pages = []

    def turn(request):
        content = request.messages[-1].content
        if not pages:
            pages.append(re.search(r'name="(\S+)"', content)[1])
            return call("read_artifact", name=pages[0])
        body, _, note = content.rpartition("\n[")
        pages.append(body or content)
        offset = re.search(r"offset=(\d+)", note)
        return call("read_artifact", name=pages[0], offset=int(offset[1])) if offset else "Read."

    model = ScriptedModel([call("dump"), *[turn] * 9])
    agent = Agent("t", model=model)
    agent.tool(lambda: text, name="dump")

    run = await agent.run("Go.")

    assert "".join(pages[1:]) == text
    assert max(len(result.content) for result in run.results) <= 20_000
    assert [len(request.tools.definitions) for request in model.requests[:2]] == [1, 2]
    elsewhere = await agent.call_tool("read_artifact", {"name": pages[0]})
    assert elsewhere.outcome == "failed"
