import subprocess
import sys

import nbformat

from tests.support import ROOT


def run_example(name, *arguments):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(command, text=True)


def test_the_mortgage_example_computes_the_payment_for_the_loan_it_is_given():
    assert "Monthly payment: 1,073.64" in run_example("python_mortgage.py", "200000", "5", "30")


def test_the_code_mode_example_makes_a_hundred_calls_in_one_turn():
    printed = run_example("python_code_mode.py")

    assert "Ordered 3 x P046." in printed
    assert "The order of 5 x P000 was denied." in printed
    assert "107 tool calls and 2 model requests" in printed


def test_the_repair_example_leaves_a_notebook_that_runs(tmp_path):
    printed = run_example("notebook_repair.py", "--out", tmp_path)

    assert "Failed: cell 2." in printed
    cells = nbformat.read(tmp_path / "incubator.ipynb", 4).cells
    assert cells[3].outputs[0].text == "Mean: 37.1 °C\n"


def test_the_data_analysis_leaves_a_notebook_with_the_files_figures_and_a_plot(tmp_path):
    (tmp_path / "organs.csv").write_text("organ;mass\nliver;1500\nlung;1100\nheart;310\n")

    run_example("data_analysis.py", tmp_path / "organs.csv", "--out", tmp_path)

    notebook = nbformat.read(tmp_path / "analysis.ipynb", 4)
    nbformat.validate(notebook)
    assert "970.0" in notebook.cells[1].outputs[0].data["text/plain"]
    assert "image/png" in notebook.cells[2].outputs[0].data
