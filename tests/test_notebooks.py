"""Every notebook, on an empty store at a small budget."""

import sys

import nbformat
import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from matplotlib.figure import Figure
from nbclient import NotebookClient

from lmexp.package import PACKAGE

SMALL = """
STEPS = [20, 40]
BUDGET = ["data.path=words.txt", "steps=40", "evals=1", "finder.steps=100", "finder.repeats=1"]
BUDGET += ["finder.stop=10", "batch_size=8", "eps=0.3"]
SEARCH = ["data.path=words.txt", "budget=1", "steps=40"]
BROWN = [*BUDGET, "data.format=plain", "data.train_size=0.8", "data.val_size=0.1"]
"""
FIRST, *LATER = sorted((PACKAGE.parent / "analysis").glob("*.ipynb"))


def small(path):
    notebook = nbformat.read(path, 4)
    kinds = {output.output_type for cell in notebook.cells for output in cell.get("outputs", [])}
    assert notebook.cells[-1].outputs and "error" not in kinds and path.stat().st_size < 500_000
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    parameters.source = SMALL
    return notebook


def test_a_notebook_draws_and_concludes_in_a_real_kernel():
    notebook = small(FIRST)
    NotebookClient(notebook, timeout=240).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert notebook.cells[-1].outputs[0].text.strip()


@pytest.mark.parametrize("path", LATER, ids=lambda path: path.stem)
def test_a_notebook_draws_and_concludes(path, monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it
    shell, shown = InteractiveShell.instance(), []
    shell.reset()
    shell.user_ns["display"] = shown.append
    for cell in (cell for cell in small(path).cells if cell.cell_type == "code"):
        with capture_output(display=False) as printed:
            done = shell.run_cell(cell.source.replace("%matplotlib inline", ""))
        done.raise_error()
        shown.append(done.result)
    assert any(isinstance(item, Figure) for item in shown) and printed.stdout.strip()
