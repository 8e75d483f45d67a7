"""Run the notebooks that are named, or else every one here, and save each with its outputs."""

import sys
from pathlib import Path

import nbformat
from nbclient import NotebookClient

HERE = Path(__file__).parent
SMALL_FIGURES = "--InlineBackend.print_figure_kwargs={'dpi': 80}"


def refresh(path: Path) -> None:
    notebook = nbformat.read(path, 4)
    client = NotebookClient(
        notebook,
        resources={"metadata": {"path": HERE}},  # the working folder, which keeps the store
        record_timing=False,
        extra_arguments=[SMALL_FIGURES],
    )
    client.execute()
    nbformat.write(notebook, path)


if __name__ == "__main__":
    named = [Path(argument) for argument in sys.argv[1:]]
    for path in named or sorted(HERE.glob("*.ipynb")):
        print(path.name, flush=True)
        refresh(path)
