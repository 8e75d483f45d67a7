"""Finding runs again, putting them in a document, and removing them."""

import csv
import shlex
from pathlib import Path

import pytest
from conftest import NAMES, cli, latest, launch, loaded, train
from typer.testing import CliRunner

import lmexp
from lmexp.cli import app
from lmexp.store.folder import Store


def test_a_named_sweep_is_listed_with_its_data_score_and_size(stored):
    train("-m", "name=first try, é", "seed=0,1")
    old, new = loaded("sweeps")
    runs = lmexp.load_runs(sweep="first try, é")
    assert (new["data"], new["runs"], new["best_val_nll"]) == ("words.txt", 2, runs.val_nll.min())
    assert new["id"].startswith("first_try") and set(runs.sweep) == {new["id"]}
    files = [file for run_id in runs.id for file in Path("runs/results", run_id).iterdir()]
    assert new["bytes"] == sum(file.stat().st_size for file in files)
    assert old["date"] <= new["date"] <= runs.date.min() and runs.source.nunique() == 1
    assert new["id"] in cli("sweeps").stdout and len(lmexp.load_sweeps()) == 2


def test_runs_are_filtered_and_sorted(stored):
    rows = loaded("runs", "--where", "block_size>=2", "--where", "seed!=1", "--sort", "-val_nll")
    assert [row["val_nll"] for row in rows] == sorted((r["val_nll"] for r in rows), reverse=True)
    assert {(r["block_size"], r["seed"]) for r in rows} == {(2, 0), (2, 2), (3, 0), (3, 2)}
    for condition, count in {
        "batchnorm=false": 9,
        "lr=1e-1": 9,
        "init_scale>0": 0,
        "lr<x": 0,
    }.items():
        assert len(loaded("runs", "--where", condition)) == count
    with pytest.raises(lmexp.LmexpError, match=r"Did you mean.*val_nll"):
        cli("runs", "--sort", "val")


def test_show_gives_the_command_that_finds_the_run_again():
    train("optimizer=adamw", "model=lstm", "n_hidden=4", "steps=3", "seed=7")
    found = loaded("show", latest()[:6])
    assert found == lmexp.show() and found["command"] in cli("show").stdout
    assert "0 runs to train" in launch(shlex.split(found["command"])[3:]).stderr


def test_tables_for_a_paper_fold_the_seeds_and_keep_text_as_text(here):
    (here / "a_%&#|.txt").write_text("\n".join(NAMES[::2]))
    train("-m", "data.path=words.txt,a_%&#|.txt", "n_hidden=4,8", "seed=0,1", "steps=20")
    scores = lmexp.load_runs(sweep="latest").val_nll[:2]
    markdown, latex = (cli("runs", "--format", form).stdout for form in ("markdown", "latex"))
    assert (
        len(markdown.splitlines()) == 8 and f"{scores.mean():.3f} ± {scores.std():.3f}" in markdown
    )
    assert r"a\_%\&#\|.txt" in markdown
    assert r"a\_\%\&\#\textbar{}.txt" in latex and r"\toprule" in latex and "±" not in latex
    rows = list(csv.DictReader(cli("plateau", "n_hidden", "--format", "csv").stdout.splitlines()))
    assert [row["value"] for row in rows] == ["4", "8"] * 2 and float(rows[0]["gain_high"])


def test_rm_asks_first_keeps_shared_runs_and_spares_a_running_sweep():
    train("-m", "name=a", "seed=0,1,2", "steps=1")
    train("-m", "name=b", "seed=2,3", "steps=1")
    ids = lmexp.load_runs().set_index("seed").id
    refused = CliRunner().invoke(app, ["rm", "--sweep", "a"], input="n\n")
    assert "and 2 runs" in refused.stderr and len(lmexp.load_runs()) == 4
    assert "Keeping 1 run" in cli("rm", ids[2], "--yes").stderr
    running = Store("runs").locked(f"sweep-{Store('runs').sweep('a').id}")
    with running, pytest.raises(lmexp.LmexpError, match="is running"):
        cli("rm", "--sweep", "a", "--yes")
    assert len(lmexp.load_runs()) == 4
    cli("rm", "--sweep", "a", "--yes")
    assert sorted(lmexp.load_runs().seed) == [2, 3] and len(loaded("sweeps")) == 1
    cli("rm", ids[3], "--yes")
    assert [row["seed"] for row in loaded("runs")] == [2] and not cli("runs").stderr
    assert not list(Path("runs/work").iterdir())
