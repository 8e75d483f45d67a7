"""Whatever a part reads is in its run's id, or is refused."""

import importlib
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import edit, follow, train
from test_staleness import QUICK, model, save, trained

import lmexp
from lmexp.package import PACKAGE
from lmexp.parts.installed import installed_version, is_installed

IMPORTS = "import glob, os, pathlib, subprocess\n"
SCALED = "(lambda x: x * SCALE)"


def refusal():
    return train("model=mine", *QUICK, status=1).stderr


def set_variable(monkeypatch):
    monkeypatch.setenv("MY_SCALE", "3")


def add_file(monkeypatch):
    save("extra/flag", "")


def edit_table(monkeypatch):
    np.float32([3]).tofile("table.bin")


READS = {
    "a computed name": (
        "SCALE = float(os.environ.get('_'.join(['MY', 'SCALE']), 1))",
        set_variable,
    ),
    "a test of presence": ("SCALE = 1 + ('my_scale'.upper() in os.environ)", set_variable),
    "a template": ("SCALE = len(os.path.expandvars('$' + 'my_scale'.upper()))", set_variable),
    "an optional file": ("SCALE = 1 + pathlib.Path('extra', 'flag').exists()", add_file),
    "a folder's files": ("SCALE = 1 + len(glob.glob('extra/*'))", add_file),
    "compiled code": ("SCALE = float(torch.from_file('table.bin', size=1))", edit_table),
}


@pytest.mark.parametrize("way", READS)
def test_what_a_file_reads_as_it_is_imported_counts_in_the_id(way, monkeypatch):
    line, change = READS[way]
    Path("extra").mkdir()
    np.float32([1]).tofile("table.bin")
    model(top=IMPORTS + line, act=SCALED)
    first = trained("model=mine")
    assert "0 runs to train" in follow(first["command"]).stderr
    change(monkeypatch)
    assert trained("model=mine")["val_nll"] != first["val_nll"]
    assert f"is not as run {first['id']} had it" in follow(first["command"], status=1).stderr


def test_a_variable_that_is_spelt_out_may_be_read_at_any_time(monkeypatch):
    late = "SCALE = len(os.path.expandvars('${MY_SCALE}')) if self.training else 1"
    model(top=IMPORTS, first=late, act=SCALED)
    first = trained("model=mine")
    set_variable(monkeypatch)
    assert trained("model=mine")["val_nll"] != first["val_nll"]


def swallowed(statement, indent):
    return f"\n{' ' * indent}".join(["try:", f"    {statement}", "except:", "    pass"])


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("open('words.txt').read()", "reads words.txt. A run cannot keep a data file"),
        ("open('absent.txt').read()", "looks at path absent.txt after the file was imported"),
        ("os.path.isfile('absent')", "looks at path absent after"),
        ("os.listdir('models')", "looks at listing of models after"),
        ("os.getenv('my_scale'.upper())", "looks at $MY_SCALE after"),
        ("dict(os.environ)", "goes through all the environment variables"),
        ("subprocess.run([os.sys.executable, '-V'])", "starts a program"),
    ],
)
def test_a_read_in_training_is_refused_even_if_the_model_catches_that(statement, cause):
    model(top=IMPORTS, first=swallowed(f"self.training and {statement}", indent=8))
    assert f"models/mine.py, line 15, {cause}" in refusal()


def test_an_optional_data_file_is_refused_once_it_appears():
    model(top=swallowed("TABLE = open('table.txt').read()", indent=0))
    first = trained("model=mine")
    save("table.txt", "1")
    assert "reads table.txt" in refusal()
    assert lmexp.load_model(first["id"]).sample(1)


def test_a_file_that_appears_after_the_id_was_fixed_fails_the_run():
    appear = "self.training and (open('flag', 'w').close(), os.path.exists('flag'))"
    model(top=IMPORTS + "os.path.exists('flag')", first=appear)
    assert "path flag, which has changed since the command began" in refusal()


def test_importlib_cannot_reach_a_file_that_the_notebook_has_imported(monkeypatch):
    save("lib/loaded_before.py", "")
    monkeypatch.syspath_prepend(Path("lib").absolute())
    monkeypatch.setitem(sys.modules, "loaded_before", None)
    del sys.modules["loaded_before"]
    importlib.import_module("loaded_before")
    model(top="import importlib; importlib.import_module('loaded_before')")
    assert "cannot keep a data file" in refusal()


def test_ordinary_things_are_not_refused_and_nothing_stays_in_place():
    functions = os.stat, os._Environ.__getitem__, importlib.import_module
    top = IMPORTS + "import importlib, logging, tempfile, warnings, rich, yaml\n"
    top += "HERE = pathlib.Path(__file__).resolve().parent\n"
    init = "os.makedirs('logs/deep', exist_ok=True); tempfile.TemporaryFile().close(); "
    init += "importlib.import_module('torch.nn'); importlib.util.find_spec('absent'); "
    init += "rich.print('built'); logging.getLogger().info('built'); os.cpu_count()"
    model(top=top, init=init, first="open('debug.log', 'a').write('step')")
    assert trained("model=mine")["id"] == trained("model=mine")["id"]
    assert (os.stat, os._Environ.__getitem__, importlib.import_module) == functions
    assert os.stat is sys.modules[os.name].stat
    assert not [finder for finder in sys.meta_path if "lmexp" in type(finder).__module__]


def test_a_compiled_function_works_each_time_that_its_file_is_executed():
    model()
    model("compiled", top="f = torch.compile(lambda x: x.tanh(), backend='eager')", act="f")
    assert trained("model=compiled")["val_nll"] == trained("model=mine")["val_nll"]


def test_an_edit_is_seen_in_a_project_under_a_name_like_site_packages(monkeypatch):
    save("my-packages/site-packages/words.txt", Path("words.txt").read_text())
    monkeypatch.chdir("my-packages/site-packages")
    save("act.egg-info/top_level.txt", "act")  # as `pip install -e .` leaves it
    save("act.py", "import torch\nf = torch.tanh\n")
    model(top="from act import f", act="f")
    first = trained("model=mine")
    edit("act.py", "tanh", "relu")
    assert trained("model=mine")["val_nll"] != first["val_nll"]


def test_only_what_the_interpreter_or_a_record_names_is_installed():
    save("vendor/thing-1.0.dist-info/RECORD", "other_name/__init__.py,,\nsingle.py,,\n")
    installed = [os.__file__, np.__file__, torch.__file__, lmexp.__file__]
    installed += ["vendor/other_name/deep/layers.py", "vendor/single.py"]
    assert all(map(is_installed, installed))
    site_packages = Path(np.__file__).parents[1]
    not_installed = [f"{PACKAGE}_layers.py", f"{Path(os.__file__).parent}-mine/act.py"]
    not_installed += ["/system/act.py", "/etcetera/act.py", "/usr/share/project/act.py"]
    not_installed += ["vendor/thing/act.py", str(site_packages / "copied_in_by_hand.py")]
    assert not any(map(is_installed, not_installed))


def test_a_package_that_was_installed_from_a_folder_counts_by_its_files(monkeypatch):
    save("vendor/layers-1.0.dist-info/METADATA", "Name: layers\nVersion: 1.0\n")
    save("vendor/layers-1.0.dist-info/RECORD", "layers.py,sha256=old,1\n")
    save("vendor/layers.py", "")
    monkeypatch.syspath_prepend(Path("vendor").absolute())
    version = installed_version.__wrapped__
    assert version("layers") == "1.0"
    save("vendor/layers-1.0.dist-info/direct_url.json", '{"url": "file:///layers"}')
    first = version("layers")
    edit("vendor/layers-1.0.dist-info/RECORD", "old", "new")
    assert first.startswith("1.0+") and version("layers") != first


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("train.py", "Put the file in models/train.py, and use model=train."),
        ("mine.py", "For models/mine.py, use model=mine."),
        ("models/mine.py", "For models/mine.py, use model=mine."),
    ],
)
def test_a_file_given_as_the_model_gets_advice_that_works(name, advice):
    model()
    assert advice in train(f"model={name}", status=1).stderr
