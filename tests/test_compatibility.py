"""The two promises: released programs keep working, and released stores keep opening."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from conftest import TRAIN, cli, edit, editable_copy, latest, lmexp_process, loaded, run, train

import lmexp
from lmexp.package import PACKAGE
from lmexp.store.formats import FORMAT

HERE = Path(__file__).parent
VERSION_1 = HERE / "store_v1"


# What CHANGELOG.md tells the author of each program to change.
UPGRADES = {
    "program_v1.py": {},
    "program_v2.py": {'"loss=odd"': '"model_loss=odd"'},
    "program_v3.py": {"in curve.values] == [16,": "in curve.values if point.seeds] == [16,"},
}


@pytest.mark.parametrize("program", UPGRADES)
def test_a_program_written_for_a_release_still_runs(program):
    shutil.copy(HERE / program, program)
    for old, new in UPGRADES[program].items():
        edit(program, old, new)
    assert run([sys.executable, program]).stdout.endswith("all as released\n")


def test_a_version_1_store_opens_whole():
    runs = lmexp.load_runs(VERSION_1, sweep="latest")
    assert runs.status.value_counts().to_dict() == {"finished": 2, "diverged": 2, "failed": 2}
    good = runs[runs.status == "finished"].set_index("id")
    final = lmexp.load_history(VERSION_1).groupby("id").val_nll.last()
    assert final[good.index].equals(good.val_nll)
    for run_id, nll in good.val_nll.items():
        assert lmexp.load_model(run_id, VERSION_1).nll() == pytest.approx(nll)
    (curve,) = lmexp.plateau("block_size", store=VERSION_1)
    assert [point.val_nll for point in curve.values] == pytest.approx(good.val_nll.tolist())
    assert lmexp.load_audit(store=VERSION_1)["words"] == 32_469
    assert lmexp.recommend(store=VERSION_1).run in good.index


def test_a_version_2_store_opens_whole():
    store = HERE / "store_v2"
    runs = lmexp.load_runs(store, sweep="latest")
    assert runs.model.tolist() == ["mlp", "guest"]
    for run_id, nll in zip(runs.id, runs.val_nll, strict=True):
        assert lmexp.load_model(run_id, store, trust_source=True).nll() == pytest.approx(nll)
    assert lmexp.recommend(store=store).run in runs.id.tolist()
    assert len(lmexp.load_history(store)) == 2 * 20


def test_an_old_store_takes_new_runs_and_keeps_its_own():
    shutil.copytree(VERSION_1, "runs")
    before, old = lmexp.load_runs(), lmexp.load_model()
    shape = [f"{key}={old.settings[key]}" for key in ("block_size", "emb_dim", "n_hidden")]
    train("data.path=null", f"init_from={old.id}", *shape)
    assert lmexp.compare(old.id, latest()).gain > 0
    after = lmexp.load_runs().set_index("id")
    assert after.val_nll[before.id].tolist() == pytest.approx(before.val_nll.tolist(), nan_ok=True)


def test_a_new_setting_is_one_field_and_old_runs_stay_usable():
    editable_copy()
    field = '    sharpness: Float = setting("Scales the logits", before=1.0)\n'
    edit("lmexp/settings/mlp.py", "    direct:", f"{field}    direct:")
    edit("lmexp/models/mlp/definition.py", 'h @ p["W_out"]', 'spec.sharpness * h @ p["W_out"]')
    edit("conf/model/mlp.yaml", "direct:", "sharpness: 2.0\ndirect:")
    shutil.copytree(VERSION_1, "runs")
    script = """if True:
        import json, lmexp
        from lmexp.cli import app
        from lmexp.reporting.html import exhibit
        exhibit.Exhibit.pictures = []  # the figures are not in question
        for command in ("runs", "report", "sample"):
            app([command], standalone_mode=False)
        runs = lmexp.load_runs().query("status == 'finished'")
        runs["again"] = [lmexp.load_model(run_id).nll() for run_id in runs.id]
        print(json.dumps(runs[["sharpness", "val_nll", "again"]].to_numpy().tolist()))
    """
    found = json.loads(run([sys.executable, "-c", script]).stdout.splitlines()[-1])
    assert len(found) == 2 and 'class="words"><li' in Path("report.html").read_text("utf-8")
    for sharpness, stored, evaluated in found:
        assert sharpness == 1 and evaluated == pytest.approx(stored)


def test_an_edited_mlp_retrains_alone_and_never_misstates_an_old_run():
    sweep = ["-m", "model=mlp,lstm", "n_hidden=8", "data.path=words.txt", "steps=200"]
    train(*sweep)
    old, stored = latest(), loaded("runs")[0]["val_nll"]
    editable_copy()
    edit("lmexp/models/mlp/definition.py", '+ p["b_out"]', '+ 2 * p["b_out"]')
    done = run([*TRAIN, *sweep])
    assert "1 run to train, 1 already" in done.stderr
    assert "fused differs from the model" in done.stderr
    assert [row["engine"] for row in loaded("runs")] == ["reference"] * 2

    assert "--trust-source" in lmexp_process("eval", old, status=1).stderr
    trusted = lmexp_process("eval", old, "--trust-source", "--format", "json").stdout
    assert json.loads(trusted)["nll"] == pytest.approx(stored)
    first_release = lmexp_process("eval", "--store", VERSION_1, status=1).stderr
    assert "scores it differently" in first_release


def test_a_newer_store_is_refused_by_name():
    shutil.copytree(VERSION_1, "runs")
    Path("runs/store.json").write_text(json.dumps({"format": FORMAT + 1}))
    assert f"format version {FORMAT + 1}" in train(status=1).stderr
    with pytest.raises(lmexp.LmexpError, match="Upgrade lmexp"):
        cli("runs")


def test_mypy_sees_the_public_names(here):
    (here / "user.py").write_text(
        "import lmexp\nreveal_type(lmexp.load_model().sample())\nlmexp.plateau(3)\nlmexp.nothing"
    )
    cache = PACKAGE.parent / ".mypy_cache"  # which `make lint` has filled
    command = [sys.executable, "-m", "mypy", "--cache-dir", cache, here / "user.py"]
    said = run(command, status=1, cwd=PACKAGE.parent).stdout
    assert "list[str]" in said and "[arg-type]" in said and "[attr-defined]" in said
