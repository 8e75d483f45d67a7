"""Every column of a table is accounted for before anything is settled."""

import shlex

import numpy as np
import pandas as pd
import pytest
from conftest import cli, loaded

import lmexp
from lmexp import LmexpError

SEEDS = np.tile(np.arange(6), 2)
NOISE = np.random.default_rng(0).normal(0, 0.001, (4, 12))
BY_SIDE = np.repeat([0, 1], 6)
ALTERNATING = SEEDS % 2
DATES = [f"2025-01-01 10:{minute}:00" for minute in range(10, 22)]


def pick(which, first, second):
    return [(first, second)[place] for place in which]


def runs(key="optimizer", values=("adam", "sgd"), **columns):
    """The first value is better, beyond any doubt from chance."""
    scores = 2 + 0.1 * BY_SIDE + NOISE[0]
    return pd.DataFrame({key: pick(BY_SIDE, *values), "seed": SEEDS, "val_loss": scores, **columns})


def advice(table, **options):
    return lmexp.recommend(table=table, **{"metric": "val_loss", "keys": "optimizer"} | options)


def suggested(table):
    table.to_csv("runs.csv", index=False)
    with pytest.raises(LmexpError, match="Perhaps") as refusal:
        cli("recommend", "--table", "runs.csv")
    return shlex.split(str(refusal.value).splitlines()[-1])[1:]


SETTINGS = {
    "model_name": ("small", "large"),
    "grad_accum_steps": (1, 8),
    "loss": ("mse", "huber"),
    "loss_weight": (0.125, 0.375),
    "aux_loss": (0, 1),
    "reward_shaping": (0.125, 0.995),
    "window_ms": (25, 50),
    "precision": (16, 32),
    "time_steps": (10, 20),
    "max_time": (60, 600),
    "task_id": (3, 4),
    "data_path": ("data/easy.txt", "data/hard.txt"),
    "init_checkpoint": ("ckpt/a.pt", None),
    "_step": (1000, 10_000),
    "host": ("gpu1", "gpu2"),
}


@pytest.mark.parametrize("which", [ALTERNATING, BY_SIDE], ids=["among repeats", "with the choice"])
@pytest.mark.parametrize("column", SETTINGS)
def test_a_setting_that_varies_settles_nothing_until_it_is_accounted_for(column, which):
    table = runs(**{column: pick(which, *SETTINGS[column])})
    found = advice(table)
    assert not found.settled and column in found.reason and "Use " not in found.summary
    (curve,) = lmexp.plateau("optimizer", table=table, metric="val_loss")
    assert curve.winner is None and column in curve.summary
    assert advice(table, ignore=column).settled


def test_keys_and_where_account_for_a_column_only_if_they_part_its_values():
    table = runs(model_name=["small", "large", "huge"] * 4)
    assert advice(table, keys="optimizer,model_name").settled
    assert advice(table, where="model_name=small").settled
    assert not advice(table, where="model_name!=small").settled
    table.assign(host=pick(BY_SIDE, "a", "b"), gpus=1 + ALTERNATING).to_csv("runs.csv")
    asked = "recommend", "--table=runs.csv", "--metric=val_loss", "--keys=optimizer"
    assert loaded(*asked, "--ignore=model_name,host", "--ignore=gpus")["settled"]


def test_a_rate_or_a_dropout_that_was_drawn_for_each_run_is_no_score():
    for column in ("lr", "dropout"):
        assert column in advice(runs(**{column: abs(NOISE[1])})).reason


def test_a_seed_of_the_data_that_goes_with_the_choice_settles_nothing():
    assert "data_seed" in advice(runs(data_seed=BY_SIDE)).reason


def test_other_scores_ids_paths_and_times_do_not_stand_in_the_way():
    table = runs(
        rmse=0.5 + NOISE[1],
        train_acc=pick(ALTERNATING, 1.0, 0.9998),
        grad_norm=3 + NOISE[2],
        best_epoch=20 + SEEDS,
        run_id=np.arange(500, 512),
        uuid=[f"x{row:04x}" for row in range(12)],
        run_name=[f"seed{seed}" for seed in SEEDS],
        output_dir=pick(BY_SIDE, "out/adam", "out/sgd"),
        started=DATES,
        train_time_s=60 + ALTERNATING,
        notes=pick(ALTERNATING, "", "looks fine"),
    )
    assert advice(table).settled
    table["sharpness"] = 3 + NOISE[3]
    assert "--ignore sharpness if it was measured" in advice(table).reason
    assert suggested(table)[-2:] == ["--keys", "optimizer"]


def test_a_number_that_rises_with_a_size_is_only_named():
    def by_width(key="width", **columns):
        table = runs(key, (64, 128), **{k: pick(BY_SIDE, *v) for k, v in columns.items()})
        return advice(table, keys=key)

    found = by_width(parameters=(5000, 18_000))
    assert found.settled and "sharing in its gains: parameters" in str(found.keys)
    assert by_width("batch_size", _step=(2000, 1000)).settled
    assert not by_width(_step=(1000, 10_000)).settled
    assert not by_width(dropout=(0.5, 0.1)).settled
    assert not by_width(optimizer=("adam", "sgd")).settled


def export_of(tool):
    """Return a plain export, with its metric and its key."""
    side, loss, ids = pick(BY_SIDE, "a", "b"), runs().val_loss, [f"r{row}" for row in range(12)]
    if tool == "wandb":
        own = {"Name": "run", "State": "finished", "User": pick(ALTERNATING, "ann", "bo")}
        own |= {"Tags": pick(BY_SIDE, "", "new"), "Created": DATES, "Runtime": 60 + BY_SIDE}
        columns = own | {"x": side, "seed": SEEDS, "val/loss": loss, "grad_norm": 1 + NOISE[1]}
        return columns, "val/loss", "x"
    if tool == "MLflow":
        own = {"run_id": ids, "experiment_id": BY_SIDE, "status": "FINISHED", "start_time": DATES}
        own |= {"artifact_uri": ids, "tags.mlflow.runName": side, "metrics.tries": ALTERNATING}
        columns = own | {"params.x": side, "params.seed": SEEDS, "metrics.rmse": loss}
        return columns, "metrics.rmse", "params.x"
    if tool == "Optuna":
        own = {"number": range(12), "datetime_start": DATES, "duration": 60 + ALTERNATING}
        return own | {"value": loss, "params_x": side, "state": "COMPLETE"}, "value", "params_x"
    own = {"trial_id": ids, "done": ALTERNATING > 0, "pid": 70 + ALTERNATING, "logdir": ids}
    own |= {"hostname": pick(BY_SIDE, "h1", "h2"), "training_iteration": 9, "tries": ALTERNATING}
    return own | {"loss": loss, "config/x": side, "config/seed": SEEDS}, "loss", "config/x"


@pytest.mark.parametrize("tool", ["wandb", "MLflow", "Optuna", "Ray Tune"])
def test_the_suggested_command_settles_a_plain_export(tool):
    columns, metric, key = export_of(tool)
    command = suggested(pd.DataFrame(columns))
    assert command[-4:] == ["--metric", metric, "--keys", key]
    found = loaded(*command, "--minimize")
    assert found["settled"] and found["settings"] == {key: "a"}


def test_the_suggested_keys_have_every_setting_and_no_score():
    table = runs(momentum=pick(BY_SIDE, None, 0.9), nesterov=pick(BY_SIDE, None, 1))
    table = table.assign(steps_to_target=100 + 7 * SEEDS, ratio=pick(BY_SIDE, 16, 16 / 3))
    table["recovery_time"] = [1] * 11 + [2]
    assert suggested(table)[-1] == "optimizer,momentum,nesterov"


def test_a_dataset_is_never_recommended():
    easy = runs(dataset="easy", test_f1=0.9 + NOISE[1])
    hard = easy.assign(dataset="hard", val_loss=5 - easy.val_loss)
    table = pd.concat([easy, hard])
    command = suggested(table)
    assert command[-4:] == ["--keys", "optimizer", "--where", "dataset=easy"]
    assert loaded(*command)["settings"] == {"optimizer": "adam"}
    named = advice(table, keys="optimizer,dataset")
    assert not named.settled and "Use " not in named.summary and "do not compare" in named.reason


def test_a_log_of_edits_is_ranked_by_commit_and_a_zero_never_wins():
    log = pd.DataFrame({"commit": ["a1f", "b2f", "c3f", "d4f", "e5f"]})
    log["val_bpb"] = [1.312, 0, 1.241, 0, 1.275]
    log["memory_gb"] = [4.0, 0, 4.4, 3.9, 4.1]
    log["status"] = ["keep", "crash", "keep", "discard", "discard"]
    assert loaded(*suggested(log))["settings"] == {"commit": "c3f"}


def test_a_forecast_declines_on_pooled_runs_and_on_shared_compute():
    sizes = 1e6 * 2.0 ** np.arange(6)
    ladder = pd.DataFrame({"parameters": sizes, "loss": 2 + 40 * sizes**-0.3, "lr": 30 / sizes})
    ladder["warmup"] = [100, 100, 200, 200, 400, 400]

    def forecast(table, **more):
        return lmexp.forecast({"parameters": 1e8} | more, table=table, metric="loss")

    assert "as they have: warmup" in str(forecast(ladder).notes) and forecast(ladder).value
    pooled = pd.concat([ladder.assign(tokenizer=name) for name in ("bytes", "words")])
    assert forecast(pooled).value is None and "tokenizer" in forecast(pooled).summary
    budgets = pd.concat([ladder.assign(flops=flops) for flops in (1e17, 1e18)])
    assert "Give the tokens" in forecast(budgets, flops=1e20).summary
