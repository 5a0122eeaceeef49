"""Recordings and exports, made in the cells of a real kernel."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.ipython.frontend import notebook_kernel
from tests.support import ROOT

COUNT_REQUESTS = """
from pantheon.testing import ScriptedModel as _Model
if "_asked" not in globals():
    _asked, _respond = [], _Model.respond
    _Model.respond = lambda self, request, *a: _asked.append(request) or _respond(self, request, *a)
_asked.clear()
"""
LAST_PROMPTS = (
    "print([[m.text for m in r.messages if type(m).__name__ == 'Prompt'][-1] for r in _asked])"
)


def run_tour(kernel, change=str):
    """Return the latest prompt in each request that reached a model, and what the tour shows."""
    kernel.run(COUNT_REQUESTS)
    cells = nbformat.read(ROOT / "examples/tour.ipynb", 4).cells
    shown = [kernel.run(change(cell.source)) for cell in cells if cell.cell_type == "code"]
    return eval(kernel.run(LAST_PROMPTS).text), shown[-1].text


@pytest.fixture(scope="module")
def toured(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tour")
    with notebook_kernel(folder) as kernel:
        asked, _ = run_tour(kernel)
        assert len(asked) == 15
        return folder, kernel.run("print(careful.results[-1].value)").text.strip()


def test_a_rerun_of_the_tour_asks_no_model_and_a_new_last_prompt_asks_only_for_itself(toured):
    old = "By what factor did each share grow? Keep the answer in a variable."
    with notebook_kernel(toured[0]) as kernel:
        assert run_tour(kernel) == ([], "'AMZN'")
        changed = run_tour(kernel, lambda cell: cell.replace(old, "Which grew most?"))

    assert changed == (["Which grew most?"] * 2, "'AMZN'")


def test_the_tours_export_runs_under_nbclient_and_gives_the_recorded_results(toured, monkeypatch):
    folder, backtest = toured
    exported = nbformat.read(folder / "tour.careful.ipynb", 4)
    nbformat.validate(exported)
    source = "\n".join(cell.source for cell in exported.cells if cell.cell_type == "code")
    assert "tools.backtest(portfolio=weigh_1, returns=split_1_future)" in source
    assert '"$' not in source
    assert "'$" not in source
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    exported.cells.append(nbformat.v4.new_code_cell("print(weigh_1.weights)"))

    NotebookClient(exported, timeout=120).execute()

    assert exported.cells[-4].outputs[0].data["text/plain"] == backtest
    weights = eval(exported.cells[-1].outputs[0].text)
    assert max(weights, key=weights.get) == "IBM"


def test_a_rerun_cell_takes_the_place_of_its_first_run(notebook):
    notebook.run(
        "%load_ext pantheon\nfrom pantheon import Agent\nfrom pantheon.testing import *\n"
        "model = ScriptedModel(['one', 'two', 'three', 'four'])\nkeeper = Agent('k', model=model)"
    )

    def cell(prompt, cell_id=None):
        code = f"%%agent keeper --recording 'my cells.yaml' --out run\n{prompt}"
        notebook.run(f"get_ipython().run_cell({code!r}, cell_id={cell_id!r});")
        return notebook.run("print(run.content)").text.strip()

    assert [cell("Go.", "a"), cell("Go.", "b"), cell("Go.", "a"), cell("Go.", "b")] == [
        *("one", "two", "one", "two")
    ]
    assert [cell("Stop.", "b"), cell("End."), cell("End.")] == ["three", "four", "four"]
    assert notebook.run("print(*(len(r.messages) for r in model.requests))").text == "1 3 3 5\n"
    assert "replies.yaml" in notebook.attempt("%%agent keeper --recording replies\nHi.").text


def test_an_exported_notebook_shows_each_plot_once(notebook, tmp_path, monkeypatch):
    notebook.run(f"""
import matplotlib.pyplot as plt
from pantheon import Agent
from pantheon.testing import ScriptedModel, call

def draw(ending: str):
    figure, axes = plt.subplots()
    return plt.show() if ending == "show" else axes if ending == "axes" else figure

steps = [call("draw", ending=each) for each in ("show", "axes", "figure")]
painter = Agent("painter", model=ScriptedModel([*steps, "Drawn."]))
painter.tool(draw)
painter.run_sync("Draw.").to_notebook({str(tmp_path / "plots.ipynb")!r})
""")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))

    cells = NotebookClient(nbformat.read(tmp_path / "plots.ipynb", 4), timeout=120).execute().cells

    drawn = [cell.outputs for cell in cells if cell.source.startswith("tools.draw")]
    assert [sum("image/png" in o.get("data", ()) for o in each) for each in drawn] == [1, 1, 1]
