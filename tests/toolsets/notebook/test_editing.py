import json
import random
import subprocess
import sys

import nbformat
import pytest

from pantheon import Context, ToolError
from pantheon.agent import Agent, Policy
from pantheon.testing import ScriptedModel, call, replay
from pantheon.toolsets import IntegratedNotebookToolSet
from tests.toolsets.notebook.book import Book, content, fill


async def test_a_new_notebook_is_byte_for_byte_what_jupyter_would_save(warm):
    warm.file.unlink(missing_ok=True)
    await warm("create_notebook")
    await warm("add_cell", source="print('µ\\nb')\n6 * 7")
    await warm("add_cell", source="# Title\n\nText", cell_type="markdown", position=0)

    result = await warm("execute_cell", cell=1)

    assert result.content == "µ\nb\n42"
    assert warm.cells[1].execution_count == warm.cells[1].outputs[1].execution_count
    assert warm.file.read_text() == nbformat.writes(nbformat.read(warm.file, 4)) + "\n"


async def test_creating_never_overwrites(book):
    book.write("x")

    assert "already exists" in (await book("create_notebook")).content
    assert book.sources == ["x"]


async def test_a_notebook_without_ids_stays_valid_for_its_version(book):
    book.write("1", minor=4)
    printed = {"output_type": "stream", "name": "stdout", "text": "1"}
    book.edit(lambda cells: cells[0].update(outputs=[printed], execution_count=1))

    await book("add_cell", source="2")
    await book("update_cell", cell=0, source="One", cell_type="markdown")

    assert json.loads(book.file.read_text())["nbformat_minor"] == 4
    assert book.cells[0] == {"cell_type": "markdown", "metadata": {}, "source": "One"}
    assert "id" not in book.cells[1]


@pytest.mark.parametrize("minor", [0, 4, 5])
async def test_any_series_of_edits_does_what_it_would_do_to_a_list(book, minor):
    chance, expected = random.Random(minor), ["first"]
    book.write(*expected, minor=minor)
    for step in range(40):
        text = "".join(chance.choices(["a", "\n", "\r\n", "\u2028", '"', "\\", "🧬", "\0"], k=6))
        kind = chance.choice(["code", "markdown", "raw"])
        at, to = (chance.randrange(len(expected) or 1) for _ in range(2))
        cell = book.cells[at].get("id", at) if expected and step % 2 else at
        match chance.choice(["add", "add", "update", "move", "delete"]) if expected else "add":
            case "add":
                await book("add_cell", source=text, cell_type=kind, position=at)
                expected.insert(at, text)
            case "update":
                await book("update_cell", cell=cell, source=text, cell_type=kind)
                expected[at] = text
            case "move":
                await book("move_cell", cell=cell, position=to)
                expected.insert(to, expected.pop(at))
            case "delete":
                await book("delete_cell", cell=cell)
                del expected[at]

        assert book.sources == expected


@pytest.mark.parametrize(
    "spell",
    [
        lambda stored: json.dumps(stored, indent=2, ensure_ascii=False).encode(),
        lambda stored: json.dumps(stored, indent="\t").encode() + b"\n",
        lambda stored: json.dumps(stored, separators=(",", ":")).encode(),
        lambda stored: json.dumps(stored, indent=1).replace("\n", "\r\n").encode(),
    ],
)
async def test_an_edit_and_its_undoing_leave_another_editors_spelling_as_it_was(book, spell):
    original = spell(dict(reversed(content("5 µl").items())))
    book.file.write_bytes(original)

    added = await book("add_cell", source="x")
    deleted = await book("delete_cell", cell=1)

    assert (added.outcome, deleted.outcome) == ("success", "success")
    assert book.file.read_bytes() == original


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
async def test_a_notebook_in_another_encoding_is_saved_so_that_jupyter_opens_it(book, encoding):
    book.file.write_text(json.dumps(content("café = 'crème'"), ensure_ascii=False), encoding)

    await book("add_cell", source="x")

    assert book.sources == ["café = 'crème'", "x"]


@pytest.mark.parametrize(
    ("tool", "args", "complaint"),
    [
        ("delete_cell", {"cell": 2}, "from 0 to 1"),
        ("delete_cell", {"cell": -1}, "from 0 to 1"),
        ("update_cell", {"cell": "nope", "source": ""}, "no cell 'nope'"),
        ("move_cell", {"cell": 0, "position": 2}, "no position 2"),
        ("add_cell", {"source": "", "position": -1}, "no position -1"),
        ("read_cells", {"start": 2}, "has 2 cells"),
        ("read_cells", {"path": "b.ipynb"}, "create_notebook"),
        ("create_notebook", {"path": "b.txt"}, "must end in .ipynb"),
        ("create_notebook", {"path": "../b.ipynb"}, "outside the workspace"),
        ("create_notebook", {"path": "up/b.ipynb"}, "outside the workspace"),
    ],
)
async def test_a_bad_request_says_why_and_changes_nothing(book, tmp_path, tool, args, complaint):
    book.write("a", "b")
    (tmp_path / "up").symlink_to(tmp_path.parent)

    result = await book(tool, **args)

    assert result.outcome == "failed"
    assert complaint in result.content
    assert book.sources == ["a", "b"]
    assert not (tmp_path.parent / "b.ipynb").exists()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('{\n<<<<<<< HEAD\n"cells": []', "merge conflict"),
        ("[1]", "not a notebook"),
        ("[" * 100_000, "JSON is broken"),
        ('{"nbformat": 5, "cells": []}', "format 5"),
    ],
    ids=["conflict", "list", "deep", "future"],
)
async def test_a_file_that_is_no_notebook_is_named_as_such(book, text, complaint):
    book.file.write_text(text)

    assert complaint in (await book("add_cell", source="x")).content
    assert book.file.read_text() == text


async def test_a_long_notebook_is_read_in_pages_that_lose_no_cell(book):
    sources = [f"cell_{number} = '{'x' * 900}'" for number in range(60)]
    book.write(*sources)

    first = await book("read_cells")
    read = list(first.value)
    while len(read) < len(sources):
        read += (await book("read_cells", start=len(read))).value

    assert first.content.endswith(f"Call read_cells with start={len(first.value)}.]")
    assert [cell["source"] for cell in read] == sources


async def test_an_edit_of_a_cell_that_someone_changed_or_shifted_is_refused(book):
    await fill(book, "a", "b", "c")
    book.edit(lambda cells: (cells.pop(0), cells[0].update(source="theirs")))

    changed = await book("update_cell", cell="cell-1", source="mine")
    shifted = await book("delete_cell", cell=1)
    untouched = await book("update_cell", cell="cell-2", source="mine")

    assert "Someone else changed" in changed.content
    assert (shifted.outcome, untouched.outcome) == ("failed", "success")
    assert book.sources == ["theirs", "mine"]
    await book("read_cells")
    assert (await book("delete_cell", cell=0)).outcome == "success"


READER = """
import asyncio, sys
from pantheon import Agent
from pantheon.toolsets import IntegratedNotebookToolSet
with Agent("t", toolsets=[IntegratedNotebookToolSet("nb", sys.argv[1])], store=sys.argv[2]) as a:
    asyncio.run(a.conversation("c").call_tool("read_cells", {"path": "a.ipynb"}))
"""


def stored_agent(folder, *script, **options):
    toolsets = [lambda: IntegratedNotebookToolSet("nb", folder)]
    model = ScriptedModel(script)
    return Agent("t", model=model, toolsets=toolsets, store=folder / "s.db", **options)


async def test_what_another_process_read_still_guards_the_cells(tmp_path):
    Book(None, tmp_path / "a.ipynb").write("a", "b \ud800")
    subprocess.run([sys.executable, "-c", READER, tmp_path, tmp_path / "s.db"], check=True)

    async with stored_agent(tmp_path) as agent:
        book = Book(agent.conversation("c"), tmp_path / "a.ipynb")
        book.edit(lambda cells: cells[0].update(source="theirs"))
        assert "Someone else changed" in (await book("update_cell", cell=0, source="x")).content
        assert (await book("update_cell", cell=1, source="mine")).outcome == "success"
        assert await book.agent.state() == {}

    assert book.sources == ["theirs", "mine"]


@pytest.mark.parametrize("how", ["fork", "rewind"])
async def test_a_fork_or_rewind_has_seen_only_what_its_history_has(tmp_path, how):
    read = call("read_cells", path="a.ipynb")
    (book := Book(None, tmp_path / "a.ipynb")).write("a")
    async with stored_agent(tmp_path, read, "Read.", read, "Read again.") as agent:
        book.agent = talk = agent.conversation("c")
        await talk.run("Read it.")
        book.write("theirs")
        await talk.run("Again.")
        if how == "fork":
            book.agent = await talk.fork(at=1)
        else:
            await talk.rewind(to=1)

        assert "Someone else changed" in (await book("delete_cell", cell=0)).content


async def test_an_approval_outlasts_a_restart_and_the_model_hears_that_kernels_did_not(tmp_path):
    edits = [call("update_cell", path="a.ipynb", cell=n, source="mine") for n in (0, 1)]
    (book := Book(None, tmp_path / "a.ipynb")).write("a", "b")
    script, policy = [call("read_cells", path="a.ipynb"), edits], Policy(ask=["write"])
    async with stored_agent(tmp_path, *script, policy=policy) as agent:
        run = await agent.conversation("c").run("Edit both.")

    async with stored_agent(tmp_path, "Done.", policy=policy) as agent:
        run = await agent.conversation("c").resume({each.id: True for each in run.pending})

    assert book.sources == ["mine", "mine"]
    assert "restarted, and their state was lost: nb" in str(run.events)


async def test_its_methods_guard_each_conversation_without_an_agent(tmp_path):
    notebooks, ctx = IntegratedNotebookToolSet("nb", tmp_path), Context(session_id="one")
    (book := Book(None, tmp_path / "a.ipynb")).write("a")
    await notebooks.read_cells("a.ipynb", ctx=ctx)
    book.write("theirs")

    with pytest.raises(ToolError, match="Someone else changed"):
        await notebooks.delete_cell("a.ipynb", 0, ctx=ctx)
    await notebooks.delete_cell("a.ipynb", 0, ctx=Context(session_id="two"))
    assert book.sources == []


async def test_an_approver_sees_the_change_or_the_code_before_anything_happens(tmp_path):
    Book(None, tmp_path / "a.ipynb").write("old = 1", "other")
    before = (tmp_path / "a.ipynb").read_bytes()
    previews = []
    notebooks = IntegratedNotebookToolSet("nb", tmp_path)
    policy = Policy(ask=["write", "execute"])

    def refuse(call):
        previews.append(call.preview)
        return False

    async with Agent("t", toolsets=[notebooks], policy=policy, approve=refuse) as agent:
        book = Book(agent, tmp_path / "a.ipynb")
        await book("update_cell", cell=0, source="new = 2")
        await book("add_cell", source="added")
        await book("delete_cell", cell=1)
        await book("move_cell", cell=0, position=1)
        await book("execute_cell", cell=1)
        await book("run_notebook")
        await book("create_notebook", path="b.ipynb")

    expected = ["-old = 1\n+new = 2", "+added", "-other", "@@", "other", "old = 1", "b.ipynb"]
    assert [part in text for part, text in zip(expected, previews, strict=True)] == [True] * 7
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [before]


async def test_a_run_that_names_its_new_cells_by_id_replays(tmp_path):
    toolsets, trace = [IntegratedNotebookToolSet("nb", tmp_path)], tmp_path / "run.yaml"
    async with Agent("a", toolsets=toolsets, trace=trace) as agent:
        await agent.call_tool("create_notebook", {"path": "a.ipynb"})
        for _ in range(2):
            await agent.call_tool("add_cell", {"path": "a.ipynb", "source": "6 * 7"})
        first, second = (c["id"] for c in json.loads((tmp_path / "a.ipynb").read_text())["cells"])
        await agent.call_tool("delete_cell", {"path": "a.ipynb", "cell": second})
    (tmp_path / "a.ipynb").unlink()

    assert first != second
    assert (
        replay(Agent("a", toolsets=[IntegratedNotebookToolSet("nb", tmp_path)]), trace).calls == 4
    )
