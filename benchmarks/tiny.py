"""The bench on which the tests run every section. Its figures mean nothing."""

import csv
import zipfile
from collections.abc import Callable, Iterable, Mapping
from itertools import product
from pathlib import Path

from benchmarks.harness import CORPUS_FILES, Bench, T
from benchmarks.processes import Usage, in_this_process
from lmexp.data.files import BUNDLED

LIMITS = {"steps": 10, "batch_size": 16}
# A command gets these unless it sets them itself. So wide an eps ends a search at its first look.
DEFAULTS = LIMITS | {
    "evals": 1,
    "eps": 1,
    "finder.steps": 100,
    "finder.repeats": 1,
    "finder.stop": 10,
    "data.train_size": 0.8,  # Brown's are counts of tokens, and its stand-in has too few
    "data.val_size": 0.1,
}


class TinyBench(Bench):
    """Commands run in this process, for a few steps, on small stand-ins for each corpus."""

    def __init__(self, folder: Path) -> None:
        inputs = folder / "inputs"
        inputs.mkdir()
        write_corpora(inputs)
        _write_scaling_table(inputs / "scaling.csv")
        names = inputs / CORPUS_FILES["makemore"]
        super().__init__(folder, names, inputs / "scaling.csv", tune_seeds=1, bundled=names)

    def size(self, full: T, *, tiny: T) -> T:
        return tiny

    def settings(self, overrides: Iterable[str]) -> list[str]:
        """Hold each single value to its limit, and add the defaults. A swept one stays as it is."""
        missing = DEFAULTS | {"data.path": self.bundled}
        reduced = []
        for override in overrides:
            key, _, value = override.partition("=")
            missing.pop(key, None)
            if key in LIMITS and value.isdigit():
                override = f"{key}={min(int(value), LIMITS[key])}"
            reduced.append(override)
        return reduced + [f"{key}={value}" for key, value in missing.items()]

    def _run(
        self, module: str, arguments: list[str], memory: bool, environment: Mapping[str, str]
    ) -> Usage:
        return in_this_process(module, arguments)

    def warm_up(self, *overrides: str) -> None:
        """No time is judged here, so a first run may be slow."""

    def side_by_side(self, tasks: list[Callable[[], T]], at_once: int | None = None) -> list[T]:
        return [task() for task in tasks]  # a process has room for one command at a time

    def require(self, condition: bool, fault: str) -> None:
        """Runs of a few steps need not behave as the real ones do."""


def write_corpora(folder: Path) -> None:
    """Make a list, a text and a tagged corpus in Brown's format, all from the bundled names."""
    names = BUNDLED.read_text().split()[::50]
    (folder / CORPUS_FILES["makemore"]).write_text("\n".join(names))
    (folder / CORPUS_FILES["shakespeare"]).write_text(" ".join(names))

    # Each name becomes a sentence, whose words are its pairs of letters.
    sentences = []
    for name in names:
        tagged = [f"{name[start : start + 2]}/nn" for start in range(0, len(name), 2)]
        sentences.append(" ".join([*tagged, "./."]))
    with zipfile.ZipFile(folder / CORPUS_FILES["brown"], "w") as archive:
        archive.writestr("brown/ca01", "\n".join(sentences))


def _write_scaling_table(path: Path) -> None:
    """Make up runs that follow a scaling law, in the columns of the table of Gadre et al."""
    sizes = list(product((10**7, 4 * 10**7, 16 * 10**7, 4 * 10**8), (10, 20, 80)))
    sizes.append((14 * 10**8, 20))
    with path.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["training_set", "parameters", "tokens", "c4_val_loss"])
        for parameters, tokens_a_parameter in sizes:
            tokens = parameters * tokens_a_parameter
            loss = 1.7 + 200 / parameters**0.3 + 400 / tokens**0.3
            table.writerow(["made_up", parameters, tokens, loss])
