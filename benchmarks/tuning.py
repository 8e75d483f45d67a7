"""lmexp.tune as a whole process with wandb offline, against a grid and against random search."""

import math
import random
import time
from functools import partial
from pathlib import Path
from statistics import fmean

import optuna
import yaml
from hydra.core.override_parser.overrides_parser import OverridesParser

import lmexp
from benchmarks.harness import NO_WANDB, Bench, section
from benchmarks.timing import standard_second
from lmexp import machine
from lmexp.data.dataset import encode
from lmexp.data.splits import load
from lmexp.launch.app import compose_spec
from lmexp.launch.tuning import dimension_of
from lmexp.models import families, ngram
from lmexp.package import CONF

BY_HAND = "optimizer=adamw schedule=linear lr=0.01 activation=gelu block_size=4 emb_dim=16"
HAND_GRID = (
    "dropout=0.2,0.3 emb_dropout=${dropout} weight_decay=0.1,0.3 n_hidden=64,200 "
    "batch_size=64 steps=300,600,1200,2400,4800"
)


def _time_tuning(bench: Bench, budget: float, *overrides: str, store: Path) -> float:
    """Run lmexp.tune. Its budget and the time that is returned are in standard seconds."""
    seconds = max(1, round(budget * standard_second()))
    usage = bench.command("tune", *overrides, f"budget={seconds}", store=store)
    return usage.seconds / standard_second()


def _nll(run_id: str, store: Path, words: list[str]) -> float:
    scores = lmexp.load_model(run_id, store).score(words)
    log_prob = sum(score.log_prob for score in scores)
    tokens = sum(len(score.tokens) for score in scores)
    return -log_prob / tokens


def _sample_file(bench: Bench, shuffled: list[str], size: int) -> Path:
    """Use the sample that lies beside makemore's list, or else write one."""
    path = bench.folder / f"names-{size}.txt"
    if bench.names and bench.names.with_name(path.name).exists():
        return bench.names.with_name(path.name)
    path.write_text("\n".join(shuffled[-size:]))
    return path


def _best_by_hand(bench: Bench, path: Path, unseen: list[str], store: Path) -> float:
    grid = bench.size(HAND_GRID, tiny="n_hidden=64,200")
    overrides = (f"data.path={path}", *BY_HAND.split(), *grid.split(), "evals=1", NO_WANDB)
    bench.train("-m", *overrides, store=store)
    runs = lmexp.load_runs(store, sweep="latest")
    return min(_nll(run_id, store, unseen) for run_id in runs.id)


@section
def small_lists(bench: Bench) -> None:
    """NLL on 3,000 other names. "By hand" is the best of a 40-point grid on those very names."""
    bench.warm_up()
    names = sorted(load(bench.spec(bench.makemore).data).known)
    random.Random(0).shuffle(names)
    for size in bench.size((300, 1500), tiny=(300,)):
        path = _sample_file(bench, names, size)
        data = load(bench.spec(f"data.path={path}").data)
        spellable = [name for name in names if set(name) <= set(data.alphabet)]
        unseen = [name for name in spellable if name not in data.known][:3000]

        store = bench.new_store()
        seconds = _time_tuning(bench, bench.size(60, tiny=0.1), f"data.path={path}", store=store)
        tuned = _nll(lmexp.recommend(store=store).run, store, unseen)
        by_hand = _best_by_hand(bench, path, unseen, store)
        scored_on_unseen = encode({"train": data.words("train"), "val": unseen}, data.alphabet)
        counting = ngram.baselines(scored_on_unseen)["ngram"]

        bench.line(f"{size} names: standard seconds", seconds, "{:.0f}", most=60)
        bench.line(f"{size} names: the n-gram", counting, "{:.3f}")
        bench.line(f"{size} names: by hand", by_hand, "{:.3f}")
        bench.line(f"{size} names: tuned", tuned, "{:.3f}", most=min(counting, by_hand + 0.02))


def _random_draws(seed: int, count: int) -> list[list[str]]:
    """Draw settings from the space that lmexp.tune searches on a long list."""
    conf = yaml.safe_load((CONF / "tune.yaml").read_text())
    settings = conf["always"] | conf["tiers"][-1]["space"]
    parser = OverridesParser.create()
    fixed = []
    space = {}
    for key, value in settings.items():
        override = parser.parse_override(f"{key}={value}")
        if override.is_sweep_override():
            space[key] = dimension_of(override)
        else:
            fixed.append(f"{key}={value}")

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    draws = []
    for _ in range(count):
        drawn = [f"{key}={value}" for key, value in study.ask(space).params.items()]
        draws.append([*fixed, f"seed={seed}", *drawn])
    return draws


def _random_search(bench: Bench, seed: int, flops: float, seconds: float) -> float:
    """Return the best validation NLL among random draws that each get this much compute. A run
    that is under way when the time is up still counts."""
    commands = []
    for draw in _random_draws(seed, bench.size(20 * machine.cores(), tiny=1)):
        spec = compose_spec([bench.makemore, *draw])
        steps = flops / families.profile(spec, load(spec.data).vocab).step_flops
        commands.append([bench.makemore, *draw, f"steps={max(1, round(steps))}", NO_WANDB])
    store = bench.new_store()
    deadline = time.monotonic() + seconds

    def train_if_in_time(overrides: list[str]) -> None:
        if time.monotonic() < deadline:
            bench.train(*overrides, store=store)

    tasks = [partial(train_if_in_time, overrides) for overrides in commands]
    bench.side_by_side(tasks, machine.cores())
    return lmexp.load_runs(store).val_nll.min()


@section
def tune(bench: Bench) -> None:
    """Validation NLL on makemore's list after 180 standard seconds, against random search of the
    same space, whose draws each get the compute of the run that lmexp.tune chose."""
    bench.warm_up()
    budget = bench.size(180, tiny=0.1)
    count = bench.tune_seeds
    scores = []
    wins = 0
    for seed in range(0, 10 * count, 10):
        store = bench.new_store()
        seconds = _time_tuning(bench, budget, bench.makemore, f"seed={seed}", store=store)
        answer = lmexp.recommend(store=store)
        flops = lmexp.load_runs(store).set_index("id").flops[answer.run]
        by_chance = _random_search(bench, seed, flops, 180 * standard_second())
        scores.append(answer.val_nll)
        if answer.val_nll < by_chance:
            wins += 1
        bench.line(f"seed {seed}: standard seconds", seconds, "{:.0f}", most=180)
        bench.line(f"seed {seed}: lmexp.tune", answer.val_nll, "{:.3f}", most=1.96)
        bench.line(f"seed {seed}: random search", by_chance, "{:.3f}")
    bench.line(f"lmexp.tune's mean of {count}", fmean(scores), "{:.3f}")
    four_in_five = math.ceil(4 * count / 5)
    bench.line("ahead of random search", wins, f"{{}} of {count}", least=four_in_five)
