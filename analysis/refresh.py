"""Run every notebook here, and save it with its outputs."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent
SMALL_FIGURES = "--InlineBackend.print_figure_kwargs={'dpi': 80}"

for path in map(Path, sys.argv[1:] or sorted(HERE.glob("*.ipynb"))):
    print(path.name, flush=True)
    notebook = nbformat.read(path, 4)
    options = {"record_timing": False, "extra_arguments": [SMALL_FIGURES]}
    NotebookClient(notebook, resources={"metadata": {"path": HERE}}, **options).execute()
    nbformat.write(notebook, path)
