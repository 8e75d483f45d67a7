"""Failed runs count against a configuration, and repeats of one run count once."""

import re

import numpy as np
import pandas as pd
import pytest
import sentences
from conftest import report
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import lmexp
from lmexp.tables import Question, Table


def runs(losses, seeds=6, key="optimizer"):
    rng = np.random.default_rng(0)
    rows = [
        (value, seed, "finished", loss + rng.normal(0, 0.001))
        for value, loss in losses.items()
        for seed in range(seeds)
    ]
    return pd.DataFrame(rows, columns=[key, "seed", "State", "loss"]).astype({"loss": object})


def advice(table, keys="optimizer", **options):
    return lmexp.recommend(table=table, metric="loss", keys=keys, **options)


@pytest.mark.parametrize(
    ("column", "cell"),
    [
        *(("loss", cell) for cell in (None, np.nan, pd.NA, np.inf, -np.inf, 0, -1)),
        *(("loss", cell) for cell in ("", "NaN", "null", "N/A", "#DIV/0!", "-", "diverged")),
        *(("State", cell) for cell in ("crashed", "FAILED", "PRUNED", "killed", "failed (OOM)")),
    ],
)
def test_no_view_settles_on_survivors_however_the_failure_is_spelt(column, cell):
    table = runs({"safe": 2.05, "risky": 2.0})
    table.loc[8:, column] = cell
    table.to_csv("runs.csv")
    for source in (table, "runs.csv"):
        found = advice(source)
        assert found.settings == {"optimizer": "safe"} and not found.settled
        assert "optimizer=risky has no score on 4 of 6 seeds" in found.reason
        (curve,) = lmexp.plateau("optimizer", table=source, metric="loss")
        assert curve.winner is None and "no score on 4 of 6 seeds" in curve.summary


def test_the_page_and_the_forecast_do_not_rest_on_survivors():
    sizes = 1000 * 2 ** np.arange(7)
    table = runs(dict(zip(sizes, 2 + 30 * sizes**-0.5, strict=True)), seeds=2, key="steps")
    without_largest = lmexp.forecast({"steps": 1e6}, table=table[:-2], metric="loss")
    table.loc[12:, "loss"] = [1.5, None]
    found = lmexp.forecast({"steps": 1e6}, table=table, metric="loss", eps=0.01)
    assert found.value == pytest.approx(without_largest.value)
    assert "steps=64000 has no score on 1 of 2 seeds" in str(found.notes)
    table.to_csv("runs.csv")
    page = report("--table=runs.csv", "--metric=loss", "--keys=steps")
    assert "Use steps=32000" in page and "This is not settled" in page


def test_a_failure_is_only_named_where_the_survivors_lose_anyway():
    table = runs({"good": 2.0, "poor": 2.2})
    table.loc[11, "loss"] = None
    found = advice(table)
    assert found.settled and "optimizer=poor has no score on 1 of 6 seeds" in str(found.keys)


def test_a_configuration_that_always_fails_must_be_left_out_by_the_user():
    table = runs({"good": 2.0, "poor": 2.2, "broken": np.nan})
    assert "optimizer=broken has no score on 6 of 6 seeds" in advice(table).reason
    assert advice(table, where="optimizer!=broken").settled


def test_a_rate_that_fails_now_and_then_is_not_chosen_and_one_that_always_does_is_too_high():
    table = runs({0.01: 2.2, 0.02: 2.1, 0.04: 2.0, 0.08: np.nan}, key="lr")
    assert advice(table, "lr").settled
    table.loc[12, "loss"] = None
    found = advice(table, "lr")
    assert found.settings == {"lr": 0.02} and not found.settled


def test_a_run_that_still_runs_or_was_run_again_is_no_failure():
    table = runs({"good": 2.0, "poor": 2.2})
    table.loc[12] = ["good", 6, "running", None]
    table.loc[13] = ["good", 7, "RUNNING", 2.9]
    table.loc[14] = ["good", 0, "crashed", None]
    found = advice(table)
    assert found.settled and found.val_nll == pytest.approx(2.0, abs=0.002)


def test_a_state_that_lmexp_does_not_know_settles_nothing():
    table = runs({"good": 2.0, "poor": 2.2})
    table.loc[6:, "State"] = "halted"
    assert "State=halted" in advice(table).reason
    assert advice(table, ignore="State").settled


def test_zero_is_a_score_among_counts_and_for_the_error_of_a_finished_run():
    table = pd.DataFrame({"x": list("aabb"), "seed": [0, 1, 0, 1], "error": [0, 0, 3, 4]})
    rates = table.assign(error=table.error / 100, state="finished")
    for source in (table, rates):
        assert lmexp.recommend(table=source, metric="error", keys="x").settings == {"x": "a"}


def test_reruns_of_one_seed_are_one_run_whether_or_not_it_is_recorded():
    reruns = runs({"good": 2.0, "poor": 2.2}).assign(seed=42)
    identical = reruns.drop(columns="seed").assign(loss=[2.01] * 6 + [2.21] * 6, id=range(12))
    for table in (reruns, identical):
        found = advice(table)
        assert "only a ranking" in found.reason and "12 rows are 2 runs" in str(found.keys)
    assert advice(reruns, ignore="seed").settled


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(sentences.configurations(0.01, 1), st.booleans(), st.sampled_from([1, -1]))
def test_a_tables_sentences_follow_from_its_figures_and_its_views_agree(drawn, ordered, sign):
    rows = []
    for candidate in drawn:
        value = candidate.values["n"] if ordered else f"v{candidate.values['n']}"
        rows += [(value, seed, sign * loss[0]) for seed, loss in candidate.losses.items()]
        rows += [(value, seed, None) for seed in candidate.diverged]
    frame = pd.DataFrame(rows, columns=["n", "seed", "score"])
    assume(frame.n.nunique() > 1 and frame.score.notna().any())
    asked = {"table": frame, "metric": "score", "keys": "n", "maximize": sign < 0}
    ranking = Table(Question.of(asked, eps=0.01)).ranking
    found = lmexp.recommend(eps=0.01, **asked)
    (curve,) = lmexp.plateau("n", eps=0.01, **asked)
    by_value = {str(value): scores for value, scores in frame.groupby("n").score}
    chosen = by_value[str(found.settings["n"])]

    def failed(value, count, total):
        scores = by_value[value]
        return (scores.isna().sum(), len(scores)) == (int(count), int(total))

    def uses(shown, count):
        return sentences.shows(shown, chosen.mean()) and int(count) == chosen.count()

    sentences.check_summary(found.summary, ranking, {r"Use n=\w+: (\S+) .* (\d+) runs?\.": uses})
    for claim in re.findall(r"n=(\w+) has no score on (\d+) of (\d+)", " ".join(found.lines)):
        assert failed(*claim)
    for line in found.keys:
        if line.startswith("n: "):
            sentences.check_clauses(line[3:-1].split("; "), ranking, "n")
    if found.settled:
        sentences.check_certainty(found.reason, ranking)
        assert chosen.notna().all() and len(chosen) > 1
        for scores in by_value.values():  # whatever failed was well behind on its other runs
            assert scores.notna().all() or sign * (scores.mean() - chosen.mean()) > 0
    elif "no score" not in found.reason and "only a ranking" not in found.reason:
        sentences.check_doubt(
            found.reason.removeprefix("Not settled: ").split(". ")[0].rstrip("."), ranking
        )

    advice_rules = {
        r"(?:Also, )?n=\w+ has no score on .*": lambda: frame.score.isna().any(),
        r"Run (?:it again|the failed seeds again).*": lambda: frame.score.isna().any(),
        r"Also, with one run a configuration.*": lambda: (
            frame.groupby("n").score.count().max() == 1
        ),
        r"Also, the leading n has only one run\.": lambda: curve.provisional,
        r"Intervals count seeds only.*": lambda: True,
    }
    sentences.check_curve(curve, advice_rules)
    answer = curve.plateau if ordered else curve.winner
    if answer is not None:
        assert answer == found.settings["n"] and by_value[str(answer)].notna().all()
