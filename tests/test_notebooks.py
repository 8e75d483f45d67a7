"""Every notebook's claims and conclusions, on an empty store at a small budget.

Where a small budget gives the full one's answer, that answer is asserted. Elsewhere, what the
notebook says is compared with the runs that it stored.
"""

import re
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
import yaml
from conftest import NAMES
from notebook_runs import (
    ANALYSIS,
    InProcess,
    code_cells,
    outputs,
    read,
    run_in_kernel,
    text_of,
    with_parameters,
)
from pytest import approx
from scipy import stats

import lmexp
from benchmarks.tiny import write_corpora
from lmexp.inference import probing
from lmexp.store import Store

WORDS = "data.path=words.txt"
# For each notebook, the parts of its committed output on which its prose or the manual relies.
FULL_BUDGET = {
    "1_walkthrough": ["The model beats the bigram", "The model trails the ngram"],
    "2_diminishing_returns": [
        "Use block_size=5 ",
        "Returns diminish at n_hidden=512",
        "The best (emb_dim, n_hidden) is (30, 300).",
        "No model in this grid overfits",
    ],
    "3_search": ["batchnorm=false wins", "No clear winner for activation", "ReLU units die."],
    "4_families_and_bengio": [
        "Still gaining at block_size=4",
        "Still gaining at n_hidden=100",
        "Mixing helps 8 of the 8",
    ],
    "5_rules_of_thumb": ["At 20,000 steps:", "At 200,000 steps:", "vowels cluster"],
    "6_challenges": ["dropout of 0.3: Worse", "B is better on the test words"],
}


@pytest.fixture(autouse=True)
def main_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])  # IPython replaces it


def mean_nll(sweep, *keys):
    return lmexp.load_runs(sweep=sweep).groupby(list(keys)).val_nll.mean()


@pytest.mark.parametrize("path", sorted(ANALYSIS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_committed_output_is_whole_and_bears_out_the_prose(path):
    notebook = read(path.stem)
    assert notebook.cells[-1].outputs and path.stat().st_size < 500_000
    assert "error" not in {output.output_type for output in outputs(notebook)}
    for claim in FULL_BUDGET[path.stem]:
        assert claim in text_of(notebook)
    assert f"test_{path.stem}" in globals(), "each notebook needs a test of its answers"


def test_1_walkthrough():
    budget = {"BUDGET": [WORDS, "steps=2000", "evals=10"]}
    short = {"SHORT": ["steps=40", "evals=1", "batch_size=8", "eps=0.3"]}
    notebook = with_parameters("1_walkthrough", budget | short)
    (definition,) = (cell.source for cell in code_cells(notebook) if "class Linear" in cell.source)
    after_an_edit = [
        "before = set(lmexp.load_runs().id)",
        definition.replace("10", "12"),
        'edited = lmexp.run_sweep(*BUDGET, *SHORT, words=backwards, model=[Linear, "mlp"])',
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, after_an_edit)
    computed = run_in_kernel(notebook, ["sweep", "scales", "before", "edited"])
    text = text_of(notebook)
    assert sum("image/png" in output.get("data", {}) for output in outputs(notebook)) == 4

    examples = re.findall(r"^\d +([.a-z]{3}) +([.a-z])$", text, re.MULTILINE)
    assert examples == [("...", "e"), ("..e", "m"), (".em", "m"), ("emm", "a"), ("mma", ".")]
    (run,) = lmexp.load_runs(sweep=computed.sweep).itertuples()
    check_the_formula(lmexp.load_model(run.id))
    check_the_drop(lmexp.load_history(sweep=computed.sweep))
    check_the_initial_scales(lmexp.load_runs(sweep=computed.scales))

    runs = lmexp.load_runs(sweep=computed.edited)
    assert list(runs.model[~runs.id.isin(computed.before)]) == ["Linear"] and len(runs) == 2

    counting = lmexp.load_audit(run.id)["baselines"]
    assert counting["ngram"] < run.val_nll < counting["bigram"]
    assert f"The model beats the bigram by {counting['bigram'] - run.val_nll:.3f} nats." in text
    assert f"The model trails the ngram by {run.val_nll - counting['ngram']:.3f} nats." in text


def check_the_formula(model):
    weights = model.weights
    tokens = [0, 0, 0, *(model.alphabet.index(letter) + 1 for letter in "emma"), 0]
    log_prob = 0
    for start, target in enumerate(tokens[3:]):
        inputs = np.concatenate(weights["C"][tokens[start : start + 3]])
        logits = np.tanh(inputs @ weights["W1"] + weights["b1"]) @ weights["W_out"]
        logits += weights["b_out"]
        log_prob += logits[target] - np.logaddexp.reduce(logits)
    assert model.score(["emma"])[0].log_prob == approx(log_prob, abs=1e-4)


def check_the_drop(history):
    assert history.lr.dropna().iloc[-1] == approx(history.lr.max() / 10)
    nll = history.set_index("step").train_nll.dropna()
    drops = -nll.diff()
    assert drops[1200] > 0.03 and drops[1200] > 3 * drops.loc[1400:].max()


def check_the_initial_scales(runs):
    store = Store("runs")
    at_the_start = {}
    for run in runs.itertuples():
        data = lmexp.load_model(run.id).data
        at_the_start[run.init_scale] = probing.layers(store, store.find(run.id), data, False)[
            "start"
        ]
    assert all(abs(layer.outputs).mean() < 0.1 for layer in at_the_start[0.01])
    first, second, third = (abs(layer.gradients).mean() for layer in at_the_start[0.01])
    assert first < second / 3 < third / 9
    assert all((abs(layer.outputs) > 0.97).mean() > 0.8 for layer in at_the_start[3])
    assert all(0.1 < abs(layer.outputs).mean() < 0.6 for layer in at_the_start[0.1])


def test_2_diminishing_returns():
    eps = 0.04
    budget = [WORDS, "steps=1000", "evals=2", f"eps={eps}", "budget=600"]
    notebook = InProcess("2_diminishing_returns", BUDGET=budget, STEPS=[50, 100, 200, 400, 800])

    # The settled answer is the cheapest that gives up less than eps, and surely less than 1.5 eps.
    answer = lmexp.recommend(notebook.context)
    assert answer.settled and answer.summary in notebook.printed
    assert answer.loss < eps and answer.loss_high < 1.5 * eps
    runs = lmexp.load_runs(sweep=notebook.context).query("steps == 1000")
    deciding = runs[runs["data.folds"] == runs["data.folds"].max()]
    at_best_rates = (
        deciding.groupby(["block_size", "lr"]).val_nll.mean().groupby("block_size").min()
    )
    given_up = at_best_rates - at_best_rates.min()
    assert answer.settings["block_size"] == given_up[given_up < eps].index.min() > 2

    # Both of the smallest sizes are surely too small, by what their runs show.
    for key, sweep in [("emb_dim", notebook.embedding), ("n_hidden", notebook.width)]:
        (curve,) = lmexp.plateau(key, sweep)
        nll = mean_nll(sweep, key)
        assert curve.summary in notebook.printed and curve.values[0].verdict == "gaining"
        for point in curve.values[:-1]:
            assert point.gain == approx(
                nll[point.value] - nll[nll.index > point.value].min(), abs=1e-5
            )
            assert (point.verdict == "enough") == (point.gain_high < eps)

    longer = lmexp.run_sweep(*budget, "steps=8000", "lr=0.1,0.2,0.4,0.8")
    truth = lmexp.load_runs(sweep=longer).val_nll.min()
    assert notebook.forecast.low < truth < notebook.forecast.high < truth + 0.1
    assert "Ten times the steps (steps=8000) would reach about" in notebook.printed

    capacity = lmexp.load_runs(sweep=notebook.sweep).query("emb_dim == 30 and n_hidden == 300")
    gap = (capacity.val_nll - capacity.train_nll).mean()
    assert notebook.conclusion() == [
        "The best (emb_dim, n_hidden) is (30, 300).",
        f"The gap from train to validation NLL reaches {gap:.3f} nats.",
        "No model in this grid overfits: each gain on training words also shows on validation.",
        "0 runs ended well above their own best.",
    ]
    overfitted = notebook.means.copy()
    overfitted.loc[(30, 300), "val_nll"] = overfitted.val_nll[30, 100] + 0.001
    lines = notebook.conclusion(means=overfitted)
    assert lines[0].endswith("is (30, 100).")
    assert lines[2] == "Overfitting begins at 36,237 parameters."


def write_sweep(name, **params):
    """A file in ./sweeps hides the bundled one, and so can make its grid smaller."""
    Path("sweeps").mkdir(exist_ok=True)
    Path(f"sweeps/{name}.yaml").write_text(yaml.dump({"hydra": {"sweeper": {"params": params}}}))


def test_3_search():
    write_sweep("lr_find", task="lr_find", n_hidden="50,512", seed="0,1")
    write_sweep("depth", n_layers="1,2", batchnorm="false,true", lr="0.03,0.3", seed="0,1")
    finder = ["finder.steps=200", "finder.repeats=1", "finder.stop=3"]
    # So small a space is used up long before the budget, and only one of its rates can learn.
    space = ["experiment=quick", "n_layers=1", "dropout=0", "emb_dropout=0", "lr=0.0001,0.01"]
    notebook = InProcess(
        "3_search",
        BUDGET=[WORDS, "steps=400", "evals=4", *finder],
        SEARCH=[WORDS, *space, "steps=200", "data.folds=1", "budget=600"],
    )

    suggested = lmexp.load_runs(sweep=notebook.tests).groupby("n_hidden").suggested_lr.median()
    assert suggested[50] > 2 * suggested[512]  # the rate moves with the architecture

    by_rate = mean_nll(notebook.grid, "lr")
    behind = lmexp.load_runs(sweep=notebook.auto_sweep).val_nll.mean() - by_rate.min()
    assert abs(behind) < 0.03 < by_rate[0.1] - by_rate.min()
    assert (
        f"ends {behind:+.3f} nats from the grid's best, {by_rate.idxmin():g}." in notebook.printed
    )

    by_shape = mean_nll(notebook.depth, "batchnorm", "n_layers", "lr")
    for curve in lmexp.plateau("n_layers", notebook.depth):
        assert curve.sentence in notebook.printed
        for point in curve.values:
            at_each_rate = by_shape[curve.fixed["batchnorm"], point.value]
            assert point.val_nll == approx(at_each_rate.min(), abs=0.01)

    assert max(notebook.arrival[["relu", "gelu"]]) < notebook.arrival["tanh"]
    assert re.search(
        r"No clear winner for activation: (relu leads gelu|gelu leads relu)", notebook.printed
    )
    dead = notebook.history.query("activation == 'relu'").groupby("lr").dead_1.max()
    assert dead[0.1] < 0.02 and dead[1.6] > 0.2
    assert f"Up to {dead.max():.1%} of the ReLU units die." in notebook.printed

    answer = lmexp.recommend()
    assert answer.settings["lr"] == 0.01 and answer.val_nll < by_rate.min()
    *verdict, samples = notebook.conclusion()
    assert verdict == answer.lines
    new_words = samples.removeprefix("Samples: ").split(", ")
    assert len(new_words) == 10 and not set(new_words) & set(NAMES)


def test_4_families_and_bengio():
    write_corpora(Path())
    brown = ["data.path=brown.zip", "data.train_size=0.8", "data.val_size=0.1", "data.min_count=4"]
    notebook = InProcess(
        "4_families_and_bengio",
        BUDGET=[WORDS, "steps=10,30", "lr=0.0015,0.012", "batch_size=32", "evals=1"],
        BROWN=[*brown, "steps=60", "batch_size=64"],
    )

    runs = lmexp.load_runs(sweep=notebook.families)
    compute = runs.query("steps == 30").groupby("model").flops.mean()
    assert len(compute) == 5 and compute.max() < 1.1 * compute.min()
    best = runs.groupby(["model", "steps"]).val_nll.min()
    assert notebook.at_best_rates.stack().to_dict() == approx(best.to_dict())

    # As in the paper, the network beats the trigram, and their mixture beats both.
    trigram, alone, mixed = notebook.perplexities["lmexp"]
    assert mixed < alone < trigram
    assert alone == approx(np.exp(notebook.model.nll("test")))

    claims = notebook.table
    for block_size in (2, 4):
        assert claims.alone[block_size, 100, False] < claims.alone[block_size, 1, False] - 0.1
    assert claims.alone[4, 100, False] < claims.alone[2, 100, False]
    assert (claims.mixed < claims.trigram).all()

    recommendation, *verdicts, mixing = notebook.conclusion()
    chosen = re.match(r"Use model=(\w+) steps=30 ", recommendation)
    assert chosen and best[chosen[1], 30] < best.min() + 0.01
    for key, verdict in zip(("block_size", "n_hidden", "direct"), verdicts, strict=True):
        assert f"Scope: {key} " in verdict
    assert mixing == "Mixing helps 8 of the 8 configurations."


def test_5_rules_of_thumb():
    notebook = InProcess("5_rules_of_thumb", BUDGET=[WORDS, "evals=1"], STEPS=[40, 1500])
    longer = notebook.table["1,500 steps"]
    verdicts = longer.str[0]

    # These are as at the full budget.
    assert verdicts["emb_dim pays up to about 10"] == "fails"
    assert verdicts["a wider layer overfits"] == "fails"
    assert verdicts["3,481 parameters reach 2.15"] == "fails"
    assert verdicts["the bigram scores about 2.45"] == "holds"
    assert set(notebook.small.n_params) == {3481}

    # So few steps leave the default MLP short of 2.2, and the margin is a one-sided 95% bound's.
    default = lmexp.load_runs(sweep=notebook.width).query("n_hidden == 200")
    nll = default.val_nll.mean()
    bound = stats.ttest_1samp(default.val_nll, 2.2, alternative="less").confidence_interval().high
    assert longer["the default MLP scores under 2.2"] == ("fails", f"{nll:.3f} ± {bound - nll:.3f}")
    spreads = [vowel_spread(lmexp.load_model(run)) for run in default.id]
    assert longer["vowels cluster"][1].startswith(f"{np.mean(spreads):.3f} ± ")

    # The verdicts that this budget does not reach
    scores = pd.Series([1.0, 1.1, 1.2])
    marks = [notebook.below(scores, limit)[0] for limit in (1.3, 1.2, 1.0, 0.9)]
    assert marks == ["holds", "undecided", "undecided", "fails"]
    wide = default.assign(train_nll=default.train_nll - 0.1, val_nll=default.val_nll + 0.1)
    assert notebook.overfits(wide, default)[0] == "holds"
    assert notebook.near(2.48, 2.45)[0] == "fails"

    lines = notebook.conclusion()
    said = dict(line.strip().split(": ") for line in lines[lines.index("At 1,500 steps:") + 1 :])
    for rule, verdict in verdicts.items():
        assert rule in said[verdict].split("; ")


def vowel_spread(model):
    points = dict(zip(model.alphabet, model.weights["C"][1:], strict=True))
    consonants = set(points) - set("aeiou")
    within = [np.linalg.norm(points[a] - points[b]) for a in "aeiou" for b in "aeiou" if a != b]
    between = [np.linalg.norm(points[a] - points[b]) for a in "aeiou" for b in consonants]
    return np.mean(within) / np.mean(between)


def test_6_challenges():
    eps = 0.04
    budget = [WORDS, "steps=400", "evals=1", f"eps={eps}", "budget=600"]
    notebook = InProcess("6_challenges", BUDGET=budget)
    challenges = lmexp.load_challenges("ideas")
    assert len(challenges) == len(notebook.IDEAS)
    first, gelu, dropout, _, init_scale, _ = challenges
    assert (first.outcome, gelu.outcome) == ("first", "better")
    assert not dropout.crowned and not init_scale.crowned
    assert dropout.runs_trained < gelu.runs_trained / 2
    assert [challenge.note for challenge in challenges] == list(notebook.IDEAS)

    kept = {"steps": 4000, "name": "ideas", "max_cost": 1.5}
    champion = first
    for challenge in challenges[1:]:
        idea = notebook.IDEAS[challenge.note]
        assert f"{challenge.note}: {challenge.lines[0]}" in notebook.printed
        assert challenge.champion == champion.run
        assert challenge.differences.keys() - {"lr", "warmup"} == idea.keys()
        if challenge.crowned:
            assert challenge.gain_low > eps / 2 and len(challenge.scored) >= 10
            kept |= idea
            champion = challenge

    # The seeds that crowned GELU had no part in choosing its rate.
    runs = lmexp.load_runs(sweep=gelu.sweep).query("activation == 'gelu'")
    rate = lmexp.show(gelu.run)["settings"]["lr"]
    scored = runs[runs.id.isin(gelu.scored)]
    assert set(scored.lr) == {rate} and runs.lr.nunique() >= 3
    assert not set(scored.seed) & set(runs.seed[runs.lr < rate])

    settings, last_say = filter(None, notebook.conclusion())
    on_test_words = lmexp.compare("first:ideas", "champion:ideas", split="test")
    assert settings == str(kept)
    assert (
        last_say.startswith("B is better on the test words") and last_say == on_test_words.lines[0]
    )
