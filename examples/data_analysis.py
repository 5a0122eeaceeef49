"""Read a CSV file, plot it, and leave the analysis behind as a notebook.

    python examples/data_analysis.py [FILE.csv] [--out FOLDER] [--model provider/name]

It needs pandas and matplotlib. With no file it takes the share prices that come with matplotlib.
Without --model a script plays the model; the figures and the plot come from the file either way.
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib

from pantheon.agent import Agent
from pantheon.testing import ScriptedModel, call
from pantheon.toolsets import FileManagerToolSet, IntegratedNotebookToolSet

SAMPLE = Path(matplotlib.get_data_path()) / "sample_data" / "msft.csv"
NOTEBOOK = "analysis.ipynb"
LOAD = """\
import pandas as pd

table = pd.read_csv("data.csv", sep=None, engine="python", encoding="utf-8-sig")
numbers = table.select_dtypes("number")
numbers.describe().round(2)"""
PLOT = 'numbers.hist(figsize=(9, 6), grid=False, edgecolor="white");'
SCRIPT = [
    call("read_file", path="data.csv", limit=5),
    call("create_notebook", path=NOTEBOOK),
    call("add_cell", path=NOTEBOOK, source="# A first look at data.csv", cell_type="markdown"),
    call("add_cell", path=NOTEBOOK, source=LOAD),
    call("add_cell", path=NOTEBOOK, source=PLOT),
    call("run_notebook", path=NOTEBOOK),
    "The notebook sums up each numeric column and plots its distribution.",
]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("csv", type=Path, nargs="?", default=SAMPLE)
parser.add_argument("--out", type=Path)
parser.add_argument("--model")
options = parser.parse_args()
if not options.csv.is_file():
    parser.error(f"there is no file {options.csv}")
folder = options.out or Path(tempfile.mkdtemp(prefix="data-analysis-"))
if (folder / NOTEBOOK).exists() or (folder / "data.csv").exists():
    parser.error(f"{folder} already holds {NOTEBOOK} or data.csv: choose another --out")
folder.mkdir(parents=True, exist_ok=True)
shutil.copyfile(options.csv, folder / "data.csv")

with Agent(
    "analyst",
    "Look at the data first. Do the analysis in a notebook, and run it before you answer.",
    model=options.model or ScriptedModel(SCRIPT),
    toolsets=[
        FileManagerToolSet("files", folder).only("read_file"),
        IntegratedNotebookToolSet("notebook", folder),
    ],
) as agent:
    run = agent.run_sync(f"Sum up and plot the numeric columns of data.csv in {NOTEBOOK}.")

for result in run.results:
    print(f"{result.tool_name}: {result.content}\n")
if not run.results or run.results[-1].outcome != "success":
    sys.exit("The analysis did not finish.")
print(f"{run.content} Open it with: jupyter lab {folder / NOTEBOOK}")
