"""settle=true and lmexp.tune, as whole processes with wandb offline."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean

import optuna
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

import lmexp
from benchmarks import worlds
from benchmarks.harness import HEADLINE, Bench, process, standard_second
from lmexp.data.dataset import encode
from lmexp.data.splits import load
from lmexp.execution import computing
from lmexp.launch.app import compose_spec
from lmexp.launch.tuning import dimension_of
from lmexp.models import families, ngram
from lmexp.package import CONF

BY_HAND = "optimizer=adamw schedule=linear lr=0.01 activation=gelu block_size=4 emb_dim=16"
HAND_GRID = "dropout=0.2,0.3 emb_dropout=${dropout} weight_decay=0.1,0.3 n_hidden=64,200"
HAND_STEPS = "batch_size=64 steps=300,600,1200,2400,4800 evals=1 wandb.mode=disabled"


def settle(bench: Bench) -> None:
    """The headline question, from an empty store to a settled answer."""
    bench.train(*HEADLINE, "steps=1")
    budget = f"budget={60 * standard_second()}"
    seconds = bench.train(*HEADLINE, "settle=true", budget, store=bench.folder).seconds
    found = lmexp.recommend(store=bench.folder)
    bench.line("the settled block_size", found.settled * found.settings["block_size"], "{}", 5, 5)
    bench.line("runs, with the check", len(lmexp.load_runs(bench.folder)), "{}", most=45)
    bench.line("standard seconds", seconds / standard_second(), "{:.0f}", most=30)


def _tune(bench: Bench, seconds: float, *overrides: str) -> tuple[Path, float]:
    store, budget = bench.new_store(), f"budget={seconds * standard_second():.0f}"
    usage = process("-m", "lmexp.tune", *overrides, budget, f"store={store}")
    return store, usage.seconds / standard_second()


def _nll(run: str, store: Path, words: list[str]) -> float:
    scores = lmexp.load_model(run, store).score(words)
    return -sum(score.log_prob for score in scores) / sum(len(score.tokens) for score in scores)


def small_lists(bench: Bench) -> None:
    """NLL on 3,000 other names. "By hand" is the best of a 40-point grid on those very names."""
    bench.train("steps=1")
    names = sorted(load(compose_spec([bench.makemore]).data).known)
    random.Random(0).shuffle(names)
    for size in (300, 1500):
        path = bench.folder / f"names-{size}.txt"
        if bench.names and (given := bench.names.with_name(path.name)).exists():
            path = given
        else:
            path.write_text("\n".join(names[-size:]))
        data = load(compose_spec([f"data.path={path}"]).data)
        others = [w for w in names if w not in data.known and set(w) <= set(data.alphabet)][:3000]
        store, seconds = _tune(bench, 60, f"data.path={path}")
        tuned = _nll(lmexp.recommend(store=store).run, store, others)

        counted = encode({"train": data.words("train"), "val": others}, data.alphabet)
        grid = f"{BY_HAND} {HAND_GRID} {HAND_STEPS}".split()
        bench.train("-m", f"data.path={path}", *grid, store=store)
        by_hand = min(_nll(run, store, others) for run in lmexp.load_runs(store, sweep="latest").id)
        counting = ngram.baselines(counted)["ngram"]
        bench.line(f"{size} names: standard seconds", seconds, "{:.0f}", most=60)
        bench.line(f"{size} names: the n-gram", counting, "{:.3f}")
        bench.line(f"{size} names: by hand", by_hand, "{:.3f}")
        bench.line(f"{size} names: tuned", tuned, "{:.3f}", most=min(counting, by_hand + 0.02))


def _random_search(bench: Bench, seed: int, flops: float, seconds: float) -> float:
    """The best validation NLL among draws from the same space, each trained as long as one of
    lmexp.tune's finalists. A run that is under way when the time is up still counts."""
    conf, parser = yaml.safe_load((CONF / "tune.yaml").read_text()), OverridesParser.create()
    given = [f"{k}={v}" for k, v in (conf["always"] | conf["tiers"][-1]["space"]).items()]
    ranges = [o for o in map(parser.parse_override, given) if o.is_sweep_override()]
    space = {override.key_or_group: dimension_of(override) for override in ranges}
    held = [bench.makemore, *(text for text in given if text.partition("=")[0] not in space)]
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study, draws = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), []
    for _ in range(20 * len(computing.usable())):
        draw = [*held, f"seed={seed}", *(f"{k}={v}" for k, v in study.ask(space).params.items())]
        spec = compose_spec(draw)
        steps = flops / families.profile(spec, load(spec.data).vocab).step_flops
        draws.append([*draw, f"steps={steps:.0f}", "wandb.mode=disabled"])
    store, end = bench.new_store(), time.monotonic() + seconds

    def train(draw: list[str]) -> None:
        if time.monotonic() < end:
            bench.train(*draw, store=store)

    with ThreadPoolExecutor(len(computing.usable())) as pool:
        list(pool.map(train, draws))
    return lmexp.load_runs(store).val_nll.min()


def tune(bench: Bench) -> None:
    """Validation NLL on makemore's list after 180 standard seconds, against random search."""
    bench.train("steps=1")
    scores, wins = [], 0
    for seed in range(0, 50, 10):
        store, seconds = _tune(bench, 180, bench.makemore, f"seed={seed}")
        found = lmexp.recommend(store=store)
        flops = lmexp.load_runs(store).set_index("id").flops[found.run]
        rival = _random_search(bench, seed, flops, 180 * standard_second())
        scores.append(found.val_nll)
        wins += found.val_nll < rival
        bench.line(f"seed {seed}: standard seconds", seconds, "{:.0f}", most=180)
        bench.line(f"seed {seed}: lmexp.tune", found.val_nll, "{:.3f}", most=1.96)
        bench.line(f"seed {seed}: random search", rival, "{:.3f}")
    bench.line("lmexp.tune's mean", fmean(scores), "{:.3f}")
    bench.line("ahead of random search", wins, "{} of 5", 4)


def calibration(bench: Bench) -> None:
    """Simulated searches, 100 of each curve under each kind of noise."""
    for shape, noise in product(worlds.CURVES, worlds.NOISES):
        settled, broken = worlds.outcomes(shape, noise, 100)
        bench.line(f"{shape}, {noise}: {settled:.0%} settle; broken", broken, "{:.0%}", most=0.05)
    changed, (ours, theirs) = worlds.changed_by_flat_values(100), worlds.runs_on_three_keys(40)
    bench.line("answers that eight more flat values change", changed, "{:.0%}", most=0.1)
    bench.line(f"runs on three keys, against {theirs:.0f}", ours, "{:.0f}", most=theirs / 2)
