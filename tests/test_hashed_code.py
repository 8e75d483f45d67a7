"""An id covers all of lmexp's code that can change a result, as it is loaded, and little else."""

import json
import sys

from conftest import editable_copy, run

from lmexp.execution import identity
from lmexp.execution.identity import MLP_CODE, MODULE_CODE, run_id


def test_an_id_needs_only_settings_inputs_and_code():
    first = run_id({"lr": 0.1, "seed": 0}, "words", "code")
    assert first == run_id({"seed": 0, "lr": 0.1}, "words", "code")
    others = [({"lr": 0.2, "seed": 0}, "words", "code"), ({"lr": 0.1, "seed": 0}, "word", "scode")]
    assert len({first, *(run_id(*other) for other in others)}) == 3


def test_what_computes_is_hashed_and_what_only_tells_is_not():
    computing = {"parts/part.py", "parts/importer.py", "training/loop.py", "data/windows.py"}
    assert computing | {"execution/computing.py", "models/network.py"} < set(MODULE_CODE)
    assert all("mlp" in file for file in set(MLP_CODE) - set(MODULE_CODE))
    assert "training/engines/mlp/fused/passes.py" in set(MLP_CODE) - set(MODULE_CODE)
    assert not {"training/dispatch.py", "data/clutter.py", "reporting/printing.py"} & set(MLP_CODE)


def test_each_file_that_is_called_harmless_exists():
    """Otherwise a later file of that name would go unhashed, without anyone having decided so."""
    named = {pattern for pattern in identity._HARMLESS_FILES if not pattern.endswith("/*")}
    assert named - set(identity._all_files()) == set()


SCRIPT = """
import importlib, json, pathlib, lmexp
from lmexp.package import outdated, refresh, source_hash

def edit(name, text):
    pathlib.Path("lmexp/training", name).write_text(text)

def state(name):
    refresh()
    return source_hash(f"training/{name}"), bool(outdated(f"training/{name}"))

states = {"one": state("early.py")}
import lmexp.training.early
state("early.py")
edit("early.py", "X = 22")
states["edited after its import"] = state("early.py")
importlib.reload(lmexp.training.early)
states["reloaded"] = state("early.py")

edit("late.py", "X = 22")
states["edited before its import"] = state("late.py")

import lmexp.training.unseen
edit("unseen.py", "X = 22")
states["edited at some time"] = state("unseen.py")

from lmexp.execution.identity import MODULE_CODE
print(json.dumps([states, MODULE_CODE]))
"""


def test_the_hash_is_that_of_the_loaded_code_and_a_new_file_counts(here):
    editable_copy()
    for name in ("training/early.py", "training/late.py", "training/unseen.py", "novel.py"):
        (here / "lmexp" / name).write_text("X = 1")
    states, hashed = json.loads(run([sys.executable, "-c", SCRIPT]).stdout)
    one, two = states["one"][0], states["reloaded"][0]
    assert one != two
    assert states["edited after its import"] == [one, True]
    assert states["reloaded"] == states["edited before its import"] == [two, False]
    in_doubt, is_outdated = states["edited at some time"]
    assert is_outdated and in_doubt not in (one, two)
    assert {"training/early.py", "novel.py"} < set(hashed)
