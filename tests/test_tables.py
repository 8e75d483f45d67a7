"""Answers from other projects' tables of runs."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import cli, loaded, report, run

import lmexp
from lmexp import LmexpError

WIDTHS = {64: 2.31, 128: 2.22, 256: 2.18, 512: 2.177}
ASK = "--table", "runs.csv", "--metric", "val/loss", "--keys", "model.width"


def widths(seeds=4, noise=0.001):
    rng = np.random.default_rng(0)
    rows = [
        ("finished", width, seed, loss + rng.normal(0, noise))
        for width, loss in WIDTHS.items()
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=["State", "model.width", "seed", "val/loss"])


def advice(table, **options):
    return lmexp.recommend(table=table, **{"metric": "val/loss", "keys": ["model.width"]} | options)


def test_a_file_needs_no_store_and_no_torch_and_a_crash_never_wins():
    lost = "crashed,64,5,0\nfailed,128,5,NaN\nrunning,256,5,2.9\nfinished,64,6,\n"
    Path("runs.csv").write_text(widths().to_csv(index=False) + lost)
    code = "import sys, lmexp.cli; lmexp.cli.app(standalone_mode=False); print(*sys.modules)"
    said = run([sys.executable, "-c", code, "recommend", *ASK]).stdout
    assert "Use model.width=256" in said and "Settled" in said and "seeds only" in said
    assert "Left out 4 of 20 rows: 1 crashed; 1 failed; 1 running; 1 with no number" in said
    assert "torch" not in said.split() and not Path("runs").exists()
    kept = loaded("recommend", *ASK, "--unfinished")
    assert "3 of 20 rows" in str(kept["keys"]) and not kept["settled"]  # 256 now has the 2.9
    (curve,) = loaded("plateau", "model.width", *ASK[:4])
    assert curve["plateau"] == 256 and curve["values"][0]["val_nll"] == pytest.approx(
        2.31, abs=0.01
    )


@pytest.mark.parametrize(
    "saved",
    [
        {"sep": "\t"},
        {"sep": ";", "decimal": ","},
        {"encoding": "utf-8-sig", "lineterminator": "\r\n", "quoting": 1},
        {"index": True, "float_format": "%.9E"},
    ],
)
def test_it_reads_alike_however_it_was_saved(saved):
    widths().to_csv("runs.csv", **{"index": False} | saved)
    assert advice("runs.csv").lines == advice(widths()).lines


@pytest.mark.parametrize(
    ("separator", "above", "below"),
    [
        (",", "Width study\n\n", ""),
        (",", '"Widths, March",,,\n,,,\n', ",,,\n"),
        (",", "", "\n# the mean is 2.2\n"),
        (";", "sep=;\n", ""),
        (",", "", "Total,{width},{seed},{loss}\n"),
        (",", "", ",{width},{seed},{loss}\n"),
        (",", "", "Mean,,,{mean}\n"),
        (",", "", "finished,64,mean,2.31\nfinished,64,std,0.001\n"),
    ],
)
def test_titles_and_totals_change_nothing(separator, above, below):
    table = widths()
    _, width, seed, loss = table.sum()
    below = below.format(width=width, seed=seed, loss=loss, mean=loss / len(table))
    Path("runs.csv").write_text(above + table.to_csv(index=False, sep=separator) + below)
    saved, clean = advice("runs.csv"), advice(table)
    assert (saved.summary, saved.reason) == (clean.summary, clean.reason) and saved.settled


def test_a_header_in_capitals_and_grouped_thousands_change_nothing():
    table = widths()
    table["model.width"] *= 8
    clean = advice(table)
    assert advice(table.rename(columns=str.upper)).lines == clean.lines
    for separator, decimal, group in [(";", ",", "."), (",", ".", ","), (";", ",", "\xa0")]:
        grouped = [f"{width:,}".replace(",", group) for width in table["model.width"]]
        saved = table.assign(**{"model.width": grouped})
        saved.to_csv("runs.csv.gz", sep=separator, decimal=decimal, index=False)
        assert advice("runs.csv.gz").lines == clean.lines


def test_a_pooling_named_sum_is_no_row_of_totals():
    table = pd.DataFrame({"pooling": ["max", "min", "mean", "sum"], "loss": [2.4, 2.5, 2.3, 2.1]})
    assert advice(table, metric="loss", keys="pooling").settings == {"pooling": "sum"}


def test_past_its_limits_it_refuses_at_once():
    Path("runs.csv").write_text("a,loss\n" + "1,2\n" * 100_001)
    with pytest.raises(LmexpError, match="more than 100,000 rows"):
        advice("runs.csv")
    with pytest.raises(LmexpError, match="more than 5,000,000 cells"):
        advice(pd.DataFrame(np.zeros((60_000, 100), bool)))
    sizes = pd.DataFrame({"size": range(1, 1002), "loss": 2.5})
    with pytest.raises(LmexpError, match="200 values of size"):
        lmexp.plateau("size", table=sizes, metric="loss")
    with pytest.raises(LmexpError, match="1,000 different sizes"):
        lmexp.forecast({"size": 9000}, table=sizes, metric="loss")


def test_wandbs_dictionaries_become_columns():
    rows = [
        {"summary": {"loss": row[3], "gap": float("nan")}, "config": {"w": row[1], "seed": row[2]}}
        for row in widths().itertuples(index=False)
    ]
    pd.DataFrame(rows).to_csv("runs.csv")
    assert advice("runs.csv", metric="summary.loss", keys="config.w").settings == {"config.w": 256}


def optimizers(rates, seeds=3):
    """a is the better at 0.001, and b at its own best rate."""
    rng = np.random.default_rng(1)
    rows = [
        (name, rate, seed, top - 0.02 * np.log2(rate / best) ** 2 + rng.normal(0, 0.001))
        for name, top, best in [("a", 0.85, 0.001), ("b", 0.9, 0.004)]
        for rate in rates
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=["optimizer", "params.learning_rate", "seed", "acc"])


def test_each_is_judged_at_its_own_rate_and_a_shared_one_settles_nothing():
    asked = {"metric": "acc", "keys": ["optimizer", "params.learning_rate"], "maximize": True}
    table = optimizers(0.001 * 2.0 ** np.arange(-1, 4))
    found = advice(table.drop(24), **asked)  # one run of the best rate is missing
    assert found.settings == {"optimizer": "b", "params.learning_rate": 0.004} and found.settled
    assert found.val_nll == pytest.approx(0.9, abs=0.002)
    shared = advice(optimizers([0.001]), **asked)
    assert not shared.settled and "optimizer=b params.learning_rate=0.002" in shared.next_command
    asked["keys"] = ["optimizer"]
    assert "the rate alone" in advice(optimizers([0.001]), **asked).reason
    held = advice(table, where=["params.learning_rate=0.001"], **asked)
    assert held.reason.startswith("Settled at params.learning_rate=0.001")
    mixed = advice(table, **asked)
    assert not mixed.settled and "differ in params.learning_rate" in mixed.reason


def test_a_size_that_ran_only_at_a_rate_of_its_own_settles_nothing():
    table = widths().assign(lr=0.01)
    assert advice(table, keys="model.width,lr").reason.startswith("Settled at lr=0.01")
    table.loc[table["model.width"] == 512, "lr"] = 0.5
    assert "ran at no other rate" in advice(table, keys="model.width,lr").reason
    assert lmexp.plateau("model.width", table=table, metric="val/loss")[0].plateau is None


def test_trying_more_rates_is_no_way_to_look_better():
    rng, leads = np.random.default_rng(0), []
    for _ in range(40):
        rows = [
            (name, 2.0**rate, seed, rng.normal(2, 0.01))
            for name, rates in [("many", 12), ("one", 1)]
            for rate in range(rates)
            for seed in range(3)
        ]
        table = pd.DataFrame(rows, columns=["name", "lr", "seed", "loss"])
        (curve,) = lmexp.plateau("name", table=table, metric="loss")
        many, one = (point.gain or 0 for point in curve.values)
        leads.append(one - many)
    assert abs(np.mean(leads)) < 0.004  # the best of twelve means would lead by 0.009


def test_single_runs_and_copies_of_them_settle_nothing():
    single = widths(seeds=1)
    copies = pd.concat([single] * 3)
    for table in (single, copies, copies.drop(columns="seed")):
        found = advice(table)
        assert not found.settled and found.keys[0].startswith("1. model.width=512")
        assert "2 runs of model.width=256" in found.next_command
    assert lmexp.plateau("model.width", table=single, metric="val/loss")[0].plateau is None


def test_seeds_pair_runs_and_the_order_of_rows_does_not():
    table = widths(noise=0)
    table["val/loss"] += 0.03 * table.seed
    assert advice(table).loss_high < 0.85 * advice(table.drop(columns="seed")).loss_high


def test_cost_and_eps_are_the_users():
    table = widths().assign(hours=lambda runs: 1000 / runs["model.width"])
    assert advice(table, cost="hours").settings == {"model.width": 512}
    assert advice(widths(), eps=0.06).settings == {"model.width": 128}


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a,val_loss,seed\n1,2,0\n2,3,0", [], "--table runs.csv --metric val_loss --keys a$"),
        ("Step,run - loss,run - loss__MIN\n1,2,2", [], "export of a wandb chart"),
        ("a,loss\n1,2\n3", [], "row 2 under the header: 1 cell"),
        ("a,loss\n", [], "has no runs"),
        ("", [], "has no runs"),
        ("a,a\n1,2", [], "two columns named 'a'"),
        ("a,loss\n1,2", ["--metric=los", "--keys=a"], "Did you mean loss"),
        ("a,loss\n1,2", ["--metric=loss", "--keys=a", "--where=a>1"], "No row is left"),
        ("a,loss\n1,2\0", [], "in UTF-8"),
        ("Made,today\na,loss\n1,2", ["--metric=loss", "--keys=a"], "lines above the header"),
        ("a,loss\n1,2\n2,3,4", [], "Expected 2 fields in line 3"),
        ("Wall time,Step,Value\n1.5,10,2.5\n2.5,20,2.4\n3.5,30,2.3", [], "one run's curve"),
        ("epoch,step,lr-Adam,val_loss\n0,9,.1,\n0,19,.2,2.4\n1,29,.1,2.3", [], "one run's curve"),
        ("a,acc\n1,85%\n2,90%", ["--metric=acc", "--keys=a"], "'85%', which is not a plain"),
        ("a,loss\n500,2.5\n1.000,2.4", ["--metric=loss", "--keys=a"], "Write 1000 if it does"),
        ("a,loss\n1,2\n2,3", ["--metric=loss", "--keys=a,loss"], "cannot also be a key"),
        ("seed,loss\n1,2\n2,3", ["--metric=loss", "--keys=seed"], "no setting to compare"),
        ("a,loss,state\n1,2,failed", ["--metric=loss", "--keys=a"], "--unfinished keeps"),
        ("a,loss\n1,2", ["--metric=loss", "--keys=a", "--maximize", "--minimize"], "not both"),
    ],
)
def test_what_is_no_table_of_runs_is_refused_as_what_it_is(content, options, message):
    Path("runs.csv").write_text(content)
    with pytest.raises(LmexpError, match=message):
        cli("recommend", "--table", "runs.csv", *options)


def test_cells_stay_text_in_the_report():
    table = widths().assign(note="<img src=x onerror=alert(1)>", code="007")
    table.rename(columns={"val/loss": "$\\frac{<b>"}).to_csv("runs.csv")
    page = report("--table", "runs.csv", "--metric=$\\frac{<b>", "--keys=model.width", "--minimize")
    assert "<img src=x" not in page and "<b>" not in page and "&lt;img src=x" in page
    assert "<td>007</td>" in page and "Use model.width=256" in page


@pytest.mark.parametrize(
    ("metric", "higher"),
    [
        ("val_acc", True),
        ("eval/acc1", True),
        ("testAccuracy", True),
        ("metrics.rmse", False),
        ("val_loss_epoch", False),
        ("score", None),
        ("grad_accum", None),
        ("glossary_hits", None),
        ("neg_loss", None),
        ("accuracy_drop", None),
        ("reward_loss", None),
    ],
)
def test_only_a_whole_word_tells_the_direction_and_the_answer_says_which(metric, higher):
    asked = {"table": pd.DataFrame({"x": ["low", "high"], metric: [0.5, 0.9]}), "keys": "x"}
    asked["metric"] = metric
    assert lmexp.recommend(**asked, maximize=True).settings == {"x": "high"}
    assert lmexp.recommend(**asked, minimize=True).settings == {"x": "low"}
    if higher is None:
        with pytest.raises(LmexpError, match="--maximize or --minimize"):
            lmexp.recommend(**asked)
    else:
        found = lmexp.recommend(**asked)
        assert found.settings == {"x": "high" if higher else "low"}
        assert f"{'Higher' if higher else 'Lower'} is better" in str(found.keys)


def test_eps_follows_the_units_and_the_digits_follow_eps():
    table = widths()
    table["val/loss"] /= 1e5
    found = advice(table)
    assert found.settings == {"model.width": 256} and found.settled
    assert "0.00002179" in found.summary and "ε = 1.09e-07" in str(found.keys)


def test_an_accuracys_intervals_stay_in_its_range():
    steps = 1000 * 2.0 ** np.arange(6)
    rising = pd.DataFrame({"steps": steps, "acc": 1 - 0.3 * (steps / 1000) ** -0.7})
    found = lmexp.forecast({"steps": 1e9}, table=rising, metric="acc")
    assert found.low < found.value <= found.high == 1
    wild = pd.DataFrame({"x": list("aabb"), "acc": [0.05, 0.95, 0.9, 0.2]})
    (curve,) = lmexp.plateau("x", table=wild, metric="acc")
    assert (curve.values[0].gain_low, curve.values[0].gain_high) == (-1, 1)
    assert lmexp.recommend(table=wild, metric="acc", keys="x").loss_high == 1
