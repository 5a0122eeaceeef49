"""The notebooks with which Jupyter tests nbformat and nbclient."""

import asyncio
import base64
import json
import shutil
from xml.etree.ElementTree import canonicalize

import nbformat
import pytest

from pantheon.agent import Agent
from pantheon.toolsets import IntegratedNotebookToolSet
from tests.support import shared_data

DATA = shared_data("notebooks")
ALL = sorted(DATA.glob("*/*.ipynb"))
REFUSED = {
    "Output": "not valid at metadata/kernelspec",
    "invalid": "not valid at cells/",
    "invalid_cell_id": "not valid at cells/0",
    "invalid_unique_cell_id": "the same id",
    "no_min_version": "`nbformat_minor` must be",
    "test2": "old notebook format 2",
    "test3": "old notebook format 3",
    "test3_no_metadata": "damaged notebook of the old format",
    "test3_no_min_version": "old notebook format 3",
    "test3_no_worksheets": "damaged notebook of the old format",
    "test3_worksheet_with_no_cells": "damaged notebook of the old format",
    "v4_5_invalid_metadata": "not valid at metadata/kernelspec",
    "v4_5_no_cell_id": "'id' is a required property",
}
UNEVENLY_INDENTED = {"Interrupt", "Skip Exceptions with Cell Tags"}
APART = {"Autokill", "Disable Stdin", "Interrupt", "Parallel Execute A", "Parallel Execute B"}
RUNNABLE = [
    path.stem
    for path in ALL
    if path.parent.name == "nbclient" and path.stem not in {*REFUSED, *APART}
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jupyter")
    shutil.copyfile(DATA / "nbclient/python.png", folder / "python.png")
    return folder


@pytest.fixture(scope="module")
def agent(folder):
    with Agent("t", toolsets=[IntegratedNotebookToolSet("nb", folder)]) as agent:
        yield agent


def outputs(path):
    """Return each cell's outputs, less what differs from one run to the next."""

    def normal(kind, value):
        if kind == "image/svg+xml":
            return canonicalize(value, strip_text=True)
        if kind == "image/png":
            return base64.b64decode(value)
        return None if "widget" in kind else value

    def essence(output):
        if output.output_type == "stream":
            return output.name, output.text
        if output.output_type == "error":
            return output.ename, output.evalue
        return output.output_type, {kind: normal(kind, v) for kind, v in output.data.items()}

    cells = nbformat.read(path, 4).cells
    return [[essence(output) for output in cell.get("outputs", ())] for cell in cells]


async def run_copy(agent, folder, name, copy="copy.ipynb", **options):
    """Run a copy with its outputs cleared. Copies of one name share a kernel, which saves time."""
    stored = json.loads((DATA / f"nbclient/{name}.ipynb").read_bytes())
    for cell in stored["cells"]:
        cell.get("outputs", []).clear()
    (folder / copy).write_text(json.dumps(stored))
    args = {"path": copy, "stop_on_error": False, **options}
    result = await agent.call_tool("run_notebook", args, session=copy)
    nbformat.validate(json.loads((folder / copy).read_bytes()))
    return result, outputs(folder / copy)


def test_all_of_them_are_here():
    assert len(ALL) == 43


@pytest.mark.parametrize("original", ALL, ids=lambda path: path.stem)
async def test_each_notebook_round_trips_or_gets_a_clear_error(agent, folder, original):
    copy = shutil.copyfile(original, folder / original.name)
    path = {"path": original.name}

    read = await agent.call_tool("read_cells", path)
    added = await agent.call_tool("add_cell", {**path, "source": "new", "position": 0})

    if original.stem in REFUSED:
        assert added.outcome == "failed"
        assert REFUSED[original.stem] in added.content
        assert REFUSED[original.stem] in read.content
    else:
        edited = json.loads(copy.read_bytes())
        nbformat.validate(edited)
        assert edited["cells"].pop(0)["source"] == ["new"]
        assert edited == json.loads(original.read_bytes())
        await agent.call_tool("delete_cell", {**path, "cell": 0})
    if original.stem in UNEVENLY_INDENTED:
        assert json.loads(copy.read_bytes()) == json.loads(original.read_bytes())
    else:
        assert copy.read_bytes() == original.read_bytes()


@pytest.mark.parametrize("name", ["test2", "test3"])
async def test_an_old_format_can_be_read(agent, folder, name):
    shutil.copyfile(DATA / f"nbformat/{name}.ipynb", folder / "old.ipynb")

    result = await agent.call_tool("read_cells", {"path": "old.ipynb"})

    expected = nbformat.read(folder / "old.ipynb", 4).cells
    assert [cell["source"] for cell in result.value] == [cell.source for cell in expected]


@pytest.mark.parametrize("name", RUNNABLE)
async def test_a_runnable_notebook_gives_its_stored_outputs(agent, folder, name):
    result, got = await run_copy(agent, folder, name)

    if name == "Sleep1s":  # It prints the time, so it stores no outputs.
        assert [bool(each) for each in got[2:]] == [True, True]
    else:
        assert got == outputs(DATA / f"nbclient/{name}.ipynb")
    assert (result.outcome == "failed") == (name in ("Error", "Skip Exceptions"))


async def test_an_endless_cell_is_interrupted_and_the_next_one_runs(agent, folder):
    _, got = await run_copy(agent, folder, "Interrupt", timeout=2)

    assert got == outputs(DATA / "nbclient/Interrupt.ipynb")


@pytest.mark.parametrize(
    ("name", "report"),
    [
        ("Disable Stdin", "No input is available"),
        ("Autokill", "died of SIGTERM. Its state is lost"),
    ],
)
async def test_a_notebook_that_cannot_finish_says_why(agent, folder, name, report):
    result, _ = await run_copy(agent, folder, name)

    assert result.outcome == "failed"
    assert report in result.content


async def test_two_notebooks_run_at_the_same_time(tmp_path, monkeypatch):
    monkeypatch.setenv("NBEXECUTE_TEST_PARALLEL_TMPDIR", str(tmp_path))
    async with Agent("t", toolsets=[IntegratedNotebookToolSet("nb", tmp_path)]) as agent:
        # Each waits only five seconds for the other, so both kernels are started first.
        for names in (["HelloWorld"] * 2, ["Parallel Execute A", "Parallel Execute B"]):
            runs = [run_copy(agent, tmp_path, name, f"{n}.ipynb") for n, name in enumerate(names)]
            results = await asyncio.gather(*runs)

    assert [result.outcome for result, _ in results] == ["success", "success"]
