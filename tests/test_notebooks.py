"""Every notebook, on an empty store at a small budget."""

import nbformat
import pytest
from nbclient import NotebookClient

from lmexp.paths import PACKAGE

SMALL = """
STORE, STEPS = "runs", [20, 40]
BUDGET = ["data.path=words.txt", "steps=40", "evals=1", "finder.steps=100", "finder.repeats=1"]
BUDGET += ["finder.stop=10", "batch_size=8"]
"""
NOTEBOOKS = sorted((PACKAGE.parent / "analysis").glob("*.ipynb"))


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_draws_and_concludes(path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = (cell for cell in notebook.cells if cell.metadata.get("tags"))
    parameters.source = SMALL
    NotebookClient(notebook, timeout=240).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert notebook.cells[-1].outputs[0].text.strip()
