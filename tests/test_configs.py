"""Every file in conf/ and sweeps/, and our composing of them against Hydra's."""

import sys

import hydra
import pytest
import yaml
from conftest import loaded, run, train
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode

import lmexp
from lmexp.launch import app
from lmexp.launch.composing import Composer, resolved
from lmexp.launch.hydra_state import fresh_hydra
from lmexp.package import CONF, PACKAGE, SWEEPS
from lmexp.settings.defaults import shortest
from lmexp.wording import override
from lmexp.workflows.batches import BatchRunner

NOT_BROWN = {"data.format": "plain", "data.train_size": 0.8, "data.val_size": 0.1}  # but words.txt


@pytest.mark.parametrize("file", sorted(CONF.glob("*/*.yaml")), ids=lambda file: file.stem)
def test_every_config_file_sets_what_it_says(file):
    choice, content = f"{file.parent.name}={file.stem}", yaml.safe_load(file.read_text())
    groups = {
        k: v
        for e in content.get("defaults", [])
        if e != "names" and e != "_self_"
        for k, v in e.items()
    }
    small = NOT_BROWN if "brown" in (file.stem, *groups.values()) else {}
    train(choice, "steps=2", *(override(*pair) for pair in small.items()))
    (settings,) = loaded("runs")
    prefix = "data." if file.parent.name == "data" else ""
    promised = {prefix + k: v for k, v in content.items() if k not in ("defaults", "path", "steps")}
    assert settings["status"] == "finished" and (promised | small).items() <= settings.items()
    whole = app.compose_spec([choice]).flat()
    assert whole["steps"] == content.get("steps", 20_000)
    assert (
        app.compose_spec([override(*pair) for pair in shortest(whole, {}).items()]).flat() == whole
    )


@pytest.mark.parametrize("file", sorted(SWEEPS.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_sweep_file_runs(file, monkeypatch):
    """Every job is composed and validated, and the first and last are trained."""
    small = ["steps=2", "evals=1", "finder.steps=2", "finder.repeats=1"]
    small += [override(*pair) for pair in NOT_BROWN.items() if file.stem == "bengio"]
    asked, real = [], BatchRunner.run

    def ends(runner, sweep, jobs, *rest):
        asked.extend(job.spec for job in jobs)
        own = {job.spec.model: job for job in jobs}.values()
        return real(runner, sweep, [jobs[0], *own], *rest)

    monkeypatch.setattr(BatchRunner, "run", ends)
    train("-m", f"+sweep={file.stem}", *small)
    runs = lmexp.load_runs(sweep=file.stem)
    if file.stem == "families":  # too slow for more seeds
        assert runs.model.nunique() == 5 and runs.flops.max() < 1.03 * runs.flops.min()
    else:
        assert len(asked) > len({spec.seed for spec in asked}) >= 3
    assert set(runs.status) - {"diverged"} == {"finished"}  # a grid of rates may reach too far


def test_jobs_are_composed_as_stock_hydra_composes_them():
    jobs = [
        [],
        ["block_size=5", "lr=1e-3", "data.lowercase=false"],
        ["lr=0.5", "optimizer=adamw", "schedule=cosine"],
        ["experiment=quick", "optimizer=sgd", "n_hidden=7"],
        ["n_hidden=${steps}", "seed=${block_size}", "block_size=4", "experiment=tiny"],
        ["data=makemore", "data.split_seed=1", "store=runs-${data.split_seed}"],
        ["++seed=3", "+extra.key=[1,2]", "~dropout", "finder={steps:5}"],
        ["wandb.project=${oc.env:WANDB_MODE}"],
        ["block_size=2"],
    ]
    with fresh_hydra([], {}), hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        compose = Composer(loader, loader.load_configuration("config", [], RunMode.MULTIRUN))
        for job in jobs:
            assert compose(job) == resolved(hydra.compose("config", job))
        assert compose(["seed=${hydra:job.num}"], 7)["seed"] == 7


def test_the_wheel_works_in_an_empty_folder(here, monkeypatch):
    python = [sys.executable, "-m"]
    run([*python, "build", "--wheel", "--no-isolation", "--outdir", "dist", PACKAGE.parent])
    run([*python, "pip", "install", "--no-deps", "--target", "site", *here.glob("dist/*.whl")])
    (here / "empty").mkdir()
    monkeypatch.chdir(here / "empty")
    monkeypatch.setenv("PYTHONPATH", str(here / "site"))
    where = run([sys.executable, "-c", "from lmexp.package import CONF; print(CONF)"]).stdout
    assert where.strip() == str(here / "site/lmexp/conf")
    small = ["steps=5", "evals=1", "seed=0", "block_size=2", "model=mlp,lstm", "n_hidden=4"]
    small.append("engine=reference")  # a copy elsewhere would compile the kernels again
    done = run([*python, "lmexp.train", "-m", "+sweep=context", *small])
    assert "2 runs to train" in done.stderr
    run([here / "site/bin/lmexp", "report"])
    assert "lstm" in (here / "empty/report.html").read_text("utf-8")
