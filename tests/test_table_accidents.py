"""Ordinary accidents in a table, none of which may end in a settled answer."""

import numpy as np
import pandas as pd
import pytest

import lmexp

SIDE = np.repeat([0, 1], 6)
SEEDS = np.tile(np.arange(6), 2)
NOISE = np.random.default_rng(0).normal(0, 0.001, (2, 12))
DRAWN = 0.2 + 0.5 * SIDE + 50 * NOISE[1]


def sides(first, second):
    return [first] * 6 + [second] * 6


def runs(key="optimizer", values=("adam", "sgd"), **columns):
    """The first value is better, beyond any doubt from chance."""
    scores = 2 + 0.1 * SIDE + NOISE[0]
    return pd.DataFrame({key: sides(*values), "seed": SEEDS, "loss": scores} | columns)


def advice(table, keys="optimizer", metric="loss", **options):
    return lmexp.recommend(table=table, metric=metric, keys=keys, **options)


def assert_withheld(cause, table, key="optimizer", metric="loss", **options):
    found = advice(table, **{"keys": key, "metric": metric} | options)
    assert not found.settled and cause in found.reason
    (curve,) = lmexp.plateau(key, table=table, metric=metric, **options)
    assert curve.winner is None and curve.plateau is None and cause in curve.summary


HIDDEN = {
    "mixup": DRAWN,
    "train.rho": DRAWN,
    "loss_margin": DRAWN,
    "reward_discount": sides(0.99, 0.9999),
    "aux_loss": sides(0, 0.03125),
    "train_precision": [16, 32] * 6,
    "train_data_gb": sides(10, 1),
    "train_hours": sides(10, 1),
    "name": sides("resnet", "vit"),
    "group": sides("adam_large", "sgd_small"),
    "args": [f"--seed {seed} --epochs {epochs}" for epochs in (90, 9) for seed in range(6)],
    "sweep": sides("june", "march"),
}


@pytest.mark.parametrize("column", HIDDEN)
def test_a_setting_is_not_taken_for_a_score_a_time_or_a_name(column):
    table = runs(**{column: HIDDEN[column]})
    assert_withheld(column, table)
    assert advice(table, ignore=column).settled


def test_known_scores_and_names_made_of_the_keys_do_not_stand_in_the_way():
    scores = ("MCC", "F1_macro", "grad_norm", "train/kl", "loss/aux", "val_foo", "acc_top1")
    table = runs(**dict.fromkeys(scores, DRAWN), group=sides("try-Adam", "try-SGD"))
    assert advice(table).settled


def test_names_that_come_back_in_each_configuration_are_no_repeats():
    models = ["mlp", "cnn", "rnn", "vit", "gru", "lstm"] * 2
    assert_withheld("differ in name", runs(name=models).drop(columns="seed"))


@pytest.mark.parametrize(
    ("column", "values"),
    [("epochs", (10, 100)), ("max_steps", (100, 900)), ("lr", (0.01, 0.5)), ("mixup", (0, 0.4))],
)
def test_a_length_a_rate_or_a_fraction_is_no_part_of_a_width(column, values):
    table = runs("width", (64, 128), **{column: sides(*values)})
    assert column in advice(table, "width").reason


def test_a_cost_does_not_excuse_unequal_lengths_or_pooled_sizes():
    assert_withheld("steps", runs(steps=sides(10_000, 1000)), cost="steps")
    assert_withheld("parameters", runs(parameters=[10, 90] * 6), cost="parameters")
    assert advice(runs(parameters=sides(10, 90)), cost="parameters").settled
    assert advice(runs(joules=DRAWN), cost="joules").settled


def test_a_length_or_a_rate_that_was_logged_as_a_metric_counts():
    logged = runs("params.x").rename(columns={"loss": "metrics.loss"})
    for column, values in [("metrics.epochs", (90, 10)), ("metrics.lr", (0.1, 0.001))]:
        table = logged.assign(**{column: sides(*values)})
        assert_withheld(column, table, "params.x", "metrics.loss", keys="params.x")


@pytest.mark.parametrize("rate", ["lr0", "lr_max", "learning_rate_init"])
def test_a_shared_rate_is_known_by_its_other_names(rate):
    assert_withheld("the rate alone", runs(**{rate: 0.01}))


@pytest.mark.parametrize("where", ["state=finished", "loss<3", "val_acc>0.5", "step=900"])
def test_where_does_not_hide_failures(where):
    table = runs(state="finished", step=900, val_acc=0.9 + NOISE[1])
    table.loc[:3, ["state", "step", "loss", "val_acc"]] = ["crashed", 20, 9.5, 0.1]
    assert_withheld("adam has no score on 4 of 6 seeds", table, where=where)


def test_where_on_a_score_may_leave_out_whole_configurations_and_running_runs():
    table = pd.concat([runs(), runs(values=("big", "huge"), loss=9 + NOISE[1])], ignore_index=True)
    table["state"] = "finished"
    table.loc[0, "state"] = "running"
    assert advice(table, where=["loss<3", "state=finished"]).settled


def test_every_column_of_states_counts():
    table = runs(State="finished", status=["diverged"] * 4 + ["ok"] * 8)
    assert_withheld("adam has no score on 4 of 6 seeds", table)


def test_a_failure_with_no_settings_may_be_anyones():
    table = runs(state="finished")
    table.loc[12] = [None, None, None, "finished"]  # an upload of data
    assert advice(table).settled
    table.loc[13] = [None, None, None, "crashed"]
    assert_withheld("no optimizer", table)
    assert_withheld("no optimizer", table, where="state=finished")
    assert advice(table, where="optimizer!=null").settled


def test_an_easy_fold_does_not_stand_in_for_a_failed_one_of_the_same_seed():
    hard = runs(fold=1, loss=[*(3 + NOISE[1][:6]), *[None] * 6])
    assert_withheld("has a failure and only 1", pd.concat([runs(fold=0), hard]), ignore="fold")


def test_a_configuration_that_is_still_running_is_waited_for():
    table = runs(state="finished")
    table.loc[12] = ["lion", 0, None, "running"]
    assert_withheld("no run of optimizer=lion has ended", table)
    assert advice(table, where="state=finished").settled


@pytest.mark.parametrize("saved", [{"sep": ";"}, {"sep": "\t", "decimal": ","}])
def test_three_decimals_of_a_score_are_not_taken_for_thousands(saved):
    runs(layers="64,64").to_csv("runs.csv", float_format="%.3f", **saved)
    with pytest.raises(lmexp.LmexpError, match="thousands or decimals"):
        advice("runs.csv")


def test_a_rate_that_failed_below_one_that_ran_was_not_too_high():
    rows = [
        (name, rate, seed, best + 0.1 * np.log2(rate / 0.04) ** 2 + NOISE[0][seed])
        for name, best in [("adam", 2.0), ("sgd", 1.95)]
        for rate in (0.01, 0.02, 0.04, 0.08, 0.16)
        for seed in range(4)
    ]
    table = pd.DataFrame(rows, columns=["optimizer", "lr", "seed", "loss"])
    table.loc[table.loss < 1.96, "loss"] = None
    assert_withheld("optimizer=sgd lr=0.04 has no score", table, keys="optimizer,lr")


def test_other_placeholders_never_win():
    assert_withheld("sgd has no score", runs(loss=[*(2 + NOISE[0][:6]), *[-999] * 6]))
    rewards = runs(reward=[*(NOISE[0][:6] - 2), *[0] * 6])
    assert_withheld("sgd has no score", rewards, metric="reward")


@pytest.mark.parametrize("metric", ["acc", "error"])
def test_fractions_do_not_compare_with_percentages(metric):
    table = runs(**{metric: (0.5 - 0.1 * SIDE + NOISE[1]) * sides(1, 100)})
    assert_withheld("percentages", table, metric=metric)


def test_copies_with_ids_of_their_own_and_seeds_that_do_nothing_are_no_repeats():
    copies = pd.concat([runs().query("seed < 2")] * 3).drop(columns="seed").assign(id=range(12))
    assert "over 2 runs" in advice(copies).summary
    assert_withheld("very same", runs(loss=sides(2.0123, 2.1234)))


@pytest.mark.parametrize("units", [["", "", "nats"], ["units", "-", "[nats]"]])
def test_a_row_of_units_is_named(units):
    table = runs("width", (64, 128))
    table = pd.concat([pd.DataFrame([units], columns=table.columns), table])
    with pytest.raises(lmexp.LmexpError, match="row of units"):
        advice(table, "width")


def test_the_margin_of_an_accuracy_ends_at_the_far_end_of_its_range():
    wild = pd.DataFrame({"x": list("aabb"), "acc": [0.05, 0.95, 0.9, 0.5]})
    (curve,) = lmexp.plateau("x", table=wild, metric="acc")
    assert [point.val_margin for point in curve.values] == pytest.approx([0.5, 0.7])
