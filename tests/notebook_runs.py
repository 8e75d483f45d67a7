"""Run a notebook from analysis/ with other parameters, and keep what its cells computed."""

import pickle
from pathlib import Path
from types import SimpleNamespace

import nbformat
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from matplotlib.figure import Figure
from nbclient import NotebookClient

from lmexp.package import PACKAGE

ANALYSIS = PACKAGE.parent / "analysis"


def read(name):
    return nbformat.read(ANALYSIS / f"{name}.ipynb", 4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def outputs(notebook):
    return [output for cell in code_cells(notebook) for output in cell.outputs]


def text_of(notebook):
    """All that its cells printed or displayed as text."""
    texts = [out.get("text") or out.get("data", {}).get("text/plain") for out in outputs(notebook)]
    return "\n".join(filter(None, texts))


def with_parameters(name, parameters):
    notebook = read(name)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", []))
    cell.source = "\n".join(f"{key} = {value!r}" for key, value in parameters.items())
    return notebook


def run_in_kernel(notebook, variables):
    """Run it as Jupyter does, and return those of its variables that are named."""
    save = (
        "import pathlib, pickle\n"
        f"wanted = {{name: globals()[name] for name in {variables!r}}}\n"
        "pathlib.Path('variables.pickle').write_bytes(pickle.dumps(wanted));"
    )
    notebook.cells.append(nbformat.v4.new_code_cell(save))
    NotebookClient(notebook, timeout=240).execute()
    return SimpleNamespace(**pickle.loads(Path("variables.pickle").read_bytes()))


class InProcess:
    """A notebook that has run in this process, which is quicker. Its variables are attributes."""

    def __init__(self, name, **parameters):
        self.shell = InteractiveShell.instance()
        self.shell.reset()
        self.cells = [cell.source for cell in code_cells(with_parameters(name, parameters))]
        self.printed = ""
        for source in self.cells:
            text, shown = self.run(source.replace("%matplotlib inline", ""))
            self.printed += text
            if source.splitlines()[-1].startswith("figures."):
                assert isinstance(shown, Figure), source

    def __getattr__(self, name):
        return self.shell.user_ns[name]

    def run(self, source):
        with capture_output(display=False) as captured:
            done = self.shell.run_cell(source)
        done.raise_error()
        return captured.stdout, done.result

    def conclusion(self, **variables):
        """Return the lines that the last cell prints, with these variables in place of its own."""
        self.shell.user_ns.update(variables)
        text, _ = self.run(self.cells[-1])
        return text.splitlines()
