"""lmexp.challenge: how often it is wrong, against what, and how long it takes."""

from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import lmexp
from benchmarks import edits
from benchmarks.edits import EPS, Edit
from benchmarks.harness import NO_WANDB, Bench, section, swept
from benchmarks.project import edit_residual, project, write_residual
from benchmarks.quality import mean_nll_by_rate
from benchmarks.timing import standard_second
from lmexp.stats.duel import CROWN_RISK
from lmexp.stats.estimator import Array, gain
from lmexp.stats.metric import Band, Gain
from lmexp.store.folder import WORDS, Store
from lmexp.studies.study import candidate

QUICK = ("steps=2000", "evals=1", NO_WANDB)
BAND = Band(0.01)
VERDICT_STATUSES = (0, 3, 4)  # crowned, not crowned, and out of time


class Pair(NamedTuple):
    champion: str
    challenger: str
    lowest_rate: float  # of the exhaustive grid's ten


PAIRS = [
    Pair("", "model=window gelu=true scale=0.2", 0.025),
    Pair("n_hidden=1024", "optimizer=adamw n_hidden=64", 0.003),
    Pair("batch_size=4", "batch_size=128", 0.00625),
    Pair("schedule=constant", "schedule=linear batch_size=64", 0.00625),
    Pair("n_hidden=1024", "n_hidden=32", 0.00625),
    Pair("", "grad_clip=0.2", 0.025),
    Pair("block_size=8 n_hidden=512", "block_size=8 activation=relu batchnorm=true", 0.00625),
    Pair(
        "optimizer=adamw n_hidden=16 emb_dim=4", "optimizer=adamw n_hidden=256 n_layers=2", 0.000375
    ),
    Pair("n_layers=4 n_hidden=128 emb_dim=30", "n_hidden=64 activation=gelu", 0.00625),
    Pair("grad_clip=0.1", "grad_clip=1", 0.05),
]


@section
def simulated(bench: Bench) -> None:
    """The real workflow on simulated edits, by default at a seed noise of 0.5 ε."""
    trials = bench.size(200, tiny=1)
    series = bench.size(20, tiny=1)
    length = bench.size(100, tiny=2)
    for name, noise in {"seeds only": edits.SEEDS_ONLY, "with words": edits.WITH_WORDS}.items():
        runs = edits.runs_an_edit(noise, False, series, length)
        bench.line(f"{name}: mean runs an edit, rates found", runs, "{:.1f}", most=6)
        runs = edits.runs_an_edit(noise, True, series, length)
        bench.line(f"{name}: mean runs an edit, rate held", runs, "{:.1f}", most=4)
        share = edits.idle_series_with_a_crown(noise, series, length)
        bench.line(f"{name}: idle series with any crown, of {series}", share, "{:.0%}", most=0.05)
        share = edits.share_crowned(Edit(noisiness=4), noise, trials)
        bench.line(f"{name}: idle edits four times as noisy, crowned", share, "{:.1%}", most=0.01)
        share = edits.share_crowned(Edit(gain=2 * EPS), noise, trials)
        bench.line(f"{name}: gains of 2 ε crowned", share, "{:.0%}", least=0.8)
        share = edits.share_crowned(Edit(gain=3 * EPS, ruined=0.2, ruin=30 * EPS), noise, trials)
        bench.line(f"{name}: ruined on one seed in five, crowned", share, "{:.0%}", most=0.15)
        share = edits.share_ruled_out(Edit(gain=1.5 * EPS), noise, 2 * trials)
        bench.line(f"{name}: gains of 1.5 ε wrongly ruled out", share, "{:.1%}", most=0.05)

    share = edits.idle_series_with_a_crown(edits.HEAVY_TAILS, series, length)
    bench.line(f"heavy tails: idle series with any crown, of {series}", share, "{:.0%}", most=0.05)
    share = edits.share_crowned(Edit(gain=2 * EPS), edits.NOISY, trials)
    bench.line("seed noise of ε: gains of 2 ε crowned", share, "{:.0%}", least=0.7)


@section
def keep_if_lower(bench: Bench) -> None:
    """Nights of 100 simulated edits, with the noise of the bundled names; means of 10 nights."""
    nights = range(bench.size(10, tiny=1))
    length = bench.size(100, tiny=2)
    challenged = [edits.night_of_challenges(edits.WITH_WORDS, night, length) for night in nights]
    same_edits = [edits.night_of_keep_if_lower(edits.WITH_WORDS, night, length) for night in nights]
    same_runs = []
    for night, harvest in zip(nights, challenged, strict=True):
        same_runs.append(edits.night_of_keep_if_lower(edits.WITH_WORDS, night, harvest.runs - 1))
    rules = {
        "challenges": challenged,
        "keep if lower, at equal edits": same_edits,
        "keep if lower, at equal runs": same_runs,
    }
    for rule, harvests in rules.items():
        bench.line(f"{rule}: runs", fmean(h.runs for h in harvests), "{:.0f}")
        bench.line(f"{rule}: true gain in ε", fmean(h.true_gain for h in harvests) / EPS, "{:.1f}")
        bench.line(f"{rule}: useless edits kept", fmean(h.useless_kept for h in harvests), "{:.1f}")


@section
def idle_edits(bench: Bench) -> None:
    """The residual model on makemore's list, edited to draw some random numbers first."""
    store = bench.new_store()
    overrides = (bench.makemore, "model=residual", *QUICK)
    count = bench.size(20, tiny=1)
    outcomes = []
    kept_if_lower = 0
    with project(bench):
        first = bench.call(lmexp.run_challenge, *overrides, store=store)
        champion = lmexp.show(first.run, store)
        rate = champion["settings"]["lr"]
        lowest_nll = champion["val_nll"]  # of one run, as that rule would have it
        for draws in range(1, count + 1):
            edit_residual("super().__init__()", f"super().__init__()\n        torch.rand({draws})")
            challenge = bench.call(lmexp.run_challenge, *overrides, store=store)
            outcomes.append(challenge.outcome)
            runs = lmexp.load_runs(store, sweep=challenge.sweep)
            nll = runs.query(f"seed == 0 and lr == {rate}").val_nll.iloc[0]
            if nll < lowest_nll:
                kept_if_lower += 1
                lowest_nll = nll
    bench.line("mean runs an edit", len(lmexp.load_runs(store)) / count, "{:.1f}", most=6)
    bench.line(f"crowned, of {count}", outcomes.count("better"), "{}", most=0)
    for outcome in ("same", "undecided", "worse"):
        bench.line(outcome, outcomes.count(outcome), "{}")
    bench.line("kept by the rule: keep if lower", kept_if_lower, "{}")


class AtBestRate(NamedTuple):
    rate: float
    losses: dict[int, Array]  # for each seed, the loss on each validation word
    tokens: Array  # in each validation word


def _exhaustive(bench: Bench, store: Path, settings: str, lowest_rate: float) -> AtBestRate:
    """Train ten rates on ten seeds that no challenge uses."""
    count = bench.size(10, tiny=2)
    rates = [float(f"{lowest_rate * 2**power:.3g}") for power in range(count)]
    grid = (swept("lr", rates), swept("seed", range(100, 100 + count)))
    sweep = bench.call(lmexp.run_sweep, *grid, *settings.split(), *QUICK, store=store)
    runs = lmexp.load_runs(store, sweep=sweep)
    best = mean_nll_by_rate(runs).idxmin()
    bench.require(rates[0] < best < rates[-1], f"The grid misses the best rate of {settings}.")

    opened = Store(store)
    records = [opened.find(run_id) for run_id in runs.id[runs.lr == best]]
    tokens = opened.tensors(records[0], WORDS)["tokens"]
    return AtBestRate(best, candidate(opened, {}, records).losses, tokens)


def _verdict(true_gain: Gain) -> str:
    if true_gain.low > BAND.lower:
        return "better"
    if true_gain.high < -BAND.lower:
        return "worse"
    return "same" if BAND.is_negligible(true_gain) else "undecided"


def _compare_with_grid(bench: Bench, pair: Pair, grid_store: Path) -> None:
    store = bench.new_store()
    bench.call(lmexp.run_challenge, *pair.champion.split(), *QUICK, store=store)
    challenge = bench.call(lmexp.run_challenge, *pair.challenger.split(), *QUICK, store=store)

    before = _exhaustive(bench, grid_store, pair.champion, pair.lowest_rate)
    after = _exhaustive(bench, grid_store, pair.challenger, pair.lowest_rate)
    true_gain = gain(before.losses, after.losses, before.tokens, BAND, CROWN_RISK.words)
    verdict = _verdict(true_gain)
    apart = max(before.rate / after.rate, after.rate / before.rate)
    name = (
        f"{pair.champion or 'default'} → {pair.challenger}: rates {apart:.0f}× apart, {verdict} "
        f"by {true_gain.value:.3f}; lmexp says {challenge.outcome} by {challenge.gain:.3f}"
    )
    bench.line(name, challenge.outcome == verdict, "{}", least=True)
    bench.line("its runs, against 200", len(lmexp.load_runs(store)), "{}", most=50)


@section
def pairs(bench: Bench) -> None:
    """Two challenges from an empty store, against ten rates on ten other seeds for each side."""
    grid_store = bench.new_store()
    with project(bench):
        for pair in bench.size(PAIRS, tiny=PAIRS[-1:]):
            _compare_with_grid(bench, pair, grid_store)


@section
def timed_challenge(bench: Bench) -> None:
    """The residual model with GELU against itself with tanh, whose runs are stored; medians of
    3 turns."""
    run_counts = {}

    def time_challenge(engine: str) -> float:
        store = bench.new_store()
        overrides = ("model=residual", "steps=2000", f"engine={engine}")
        write_residual()
        bench.command("challenge", *overrides, store=store)
        edit_residual("torch.tanh", "nn.functional.gelu")
        usage = bench.command("challenge", *overrides, store=store, statuses=VERDICT_STATUSES)
        bench.require(usage.status == 0, f"GELU was not crowned:\n{usage.output}")
        run_counts[engine] = lmexp.load_challenges(store=store)[-1].runs_trained
        return usage.seconds

    timers = {engine: partial(time_challenge, engine) for engine in ("auto", "reference")}
    with project(bench):
        seconds = bench.in_turn(timers, 3)
    bench.line("runs", run_counts["auto"], "{}")
    bench.line("standard seconds", seconds["auto"] / standard_second(), "{:.0f}", most=30)
    share = seconds["auto"] / seconds["reference"]
    bench.line("as a share of its time without stacking", share, "{:.0%}", most=0.5)


@section
def muon(bench: Bench) -> None:
    """experiment=quick at 1,000 steps on the bundled names: Muon challenges AdamW."""
    store = bench.new_store()
    model = bench.size("experiment=quick", tiny="n_hidden=8")  # bfloat16 is slow on a CPU
    overrides = (model, "steps=1000", "evals=1", "budget=900", NO_WANDB)
    bench.call(lmexp.run_challenge, *overrides, "optimizer=adamw", store=store)
    challenge = bench.call(lmexp.run_challenge, *overrides, "optimizer=muon", store=store)
    bench.line("Muon's gain", challenge.gain, "{:.3f}")
    for line in challenge.lines[:3]:
        bench.remark(line)
