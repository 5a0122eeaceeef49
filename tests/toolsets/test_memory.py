import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from pantheon import Agent
from pantheon.errors import FormatError
from pantheon.testing import ScriptedModel
from pantheon.toolsets import MemoryToolSet

VERSION_1 = Path(__file__).with_name("memory-v1.db")


async def memory(user, toolset=MemoryToolSet, **args):
    return await Agent("t", toolsets=[toolset]).call_tool("memory", args, user=user)


async def test_a_note_reaches_later_conversations_of_its_user_only():
    await memory("maya", action="add", text="Likes 'tea'; DROP TABLE notes")
    model = ScriptedModel(["Hi."] * 3)
    agent = Agent("t", model=model, toolsets=[MemoryToolSet()])

    for user in ("maya", "null", None):
        await agent.run("Hello.", user=user)

    assert ["DROP TABLE" in each.instructions for each in model.requests] == [True, False, False]


async def test_notes_are_replaced_and_removed_but_never_by_another_user():
    for text in ("one", "two", "two"):
        await memory("maya", action="add", text=text)

    assert (await memory("noor", action="remove", id=1)).outcome == "failed"
    await memory("maya", action="replace", id=2, text="2")
    await memory("maya", action="remove", id=1)

    assert (await memory("maya", action="list")).content == "2. 2"


async def test_a_full_memory_says_so_and_loses_nothing():
    results = [await memory(None, action="add", text=f"{n:01000}") for n in range(17)]

    assert [each.outcome for each in results] == ["success"] * 16 + ["failed"]
    assert len((await memory(None, action="list")).content.splitlines()) == 16


async def test_version_1_opens_and_a_newer_one_is_refused(tmp_path):
    path = shutil.copy(VERSION_1, tmp_path)
    toolset = MemoryToolSet(path=path)
    assert (await memory("maya", toolset, action="list")).content == "1. Lives in Zürich."

    with contextlib.closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA user_version = 2")

    with pytest.raises(FormatError, match="newer"):
        await Agent("t", model=ScriptedModel([]), toolsets=[toolset]).run("Hello.")
