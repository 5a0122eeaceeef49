"""Find the broken cell of a notebook, mend it, and check that the whole notebook runs afresh.

    python examples/notebook_repair.py [--out FOLDER] [--model provider/name]

Without --model a script plays the model. The notebook and its kernel are real either way.
"""

import argparse
import tempfile
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import IntegratedNotebookToolSet

BROKEN = [
    new_markdown_cell("# Incubator temperatures"),
    new_code_cell('readings = ["36.9", "37.1", "n/a", "37.3"]'),
    new_code_cell("degrees = [float(text) for text in readings]"),
    new_code_cell('print(f"Mean: {sum(degrees) / len(degrees):.1f} °C")'),
]
MENDED = 'degrees = [float(text) for text in readings if text != "n/a"]'
SCRIPT = [
    call("run_notebook", path="incubator.ipynb"),
    call("update_cell", path="incubator.ipynb", cell=2, source=MENDED),
    call("run_notebook", path="incubator.ipynb", restart=True),
    "Cell 2 now skips missing readings.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path)
parser.add_argument("--model")
options = parser.parse_args()
folder = options.out or Path(tempfile.mkdtemp(prefix="notebook-repair-"))
folder.mkdir(parents=True, exist_ok=True)
nbformat.write(new_notebook(cells=BROKEN), folder / "incubator.ipynb")

notebooks = IntegratedNotebookToolSet("notebook", folder)
with Agent("mender", model=options.model or ScriptedModel(SCRIPT), toolsets=[notebooks]) as agent:
    run = agent.run_sync("incubator.ipynb fails. Mend it, and check that it runs from scratch.")

for result in run.results:
    print(f"{result.tool_name}: {result.outcome}\n{result.diff or result.content}\n")
print(f"{run.content} See {folder / 'incubator.ipynb'}")
