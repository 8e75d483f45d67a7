"""A user's project: a working folder whose ./models holds models of their own."""

import re
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from benchmarks.harness import Bench

HERE = Path(__file__).parent
RESIDUAL = Path("models/residual.py")


@contextmanager
def project(bench: Bench) -> Iterator[None]:
    """Work in a folder that has the models `window`, `gated` and `residual`."""
    with chdir(bench.folder):
        shutil.copytree(HERE / "models", "models")
        write_residual()
        yield


def write_residual() -> None:
    """Write the residual model, which is the manual's first example."""
    manual = (HERE.parent / "docs/models.md").read_text("utf-8")
    examples = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    RESIDUAL.write_text(examples[0], "utf-8")


def edit_residual(old: str, new: str) -> None:
    """Write the residual model with this one edit."""
    write_residual()
    source = RESIDUAL.read_text("utf-8")
    if old not in source:
        raise ValueError(f"The first example in docs/models.md no longer holds {old}.")
    RESIDUAL.write_text(source.replace(old, new), "utf-8")
