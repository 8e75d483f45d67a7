"""Verdicts in words."""

import math
import shlex
from itertools import count, islice

from lmexp.analysis.verdicts import MORE_SEEDS, Judgement, Point
from lmexp.runs.records import Run, Sweep
from lmexp.terminal import counted, literal


def command(sweep: Sweep, **replaced: str) -> str:
    """The sweep's command, for all of its shards, with these overrides in place of its own."""
    dropped = {"shard", "force", *replaced}
    kept = [word for word in sweep.command if word.lstrip("+").partition("=")[0] not in dropped]
    added = [f"{key}={value}" for key, value in replaced.items()]
    return shlex.join(["python", "-m", "lmexp.train", *kept, *added])


def _gain(key: str, point: Point) -> str:
    return (
        f"{key} {point.value} → {point.gain_at} gains {point.gain:.3f} nats "
        f"(interval {point.gain_low:.3f} to {point.gain_high:.3f})"
    )


def _nearest(key: str, point: Point, points: list[Point], eps: float) -> str:
    """The gain of the very next value if that is surely worthwhile, or else the largest gain."""
    after = next(other for other in points if other.value > point.value and other.seeds)
    gain, margin = after.step_gain or 0, after.step_margin or 0
    step = Point(point.value, None, gain, gain - margin, gain + margin, gain_at=after.value)
    return _gain(key, step if gain - margin > eps else point)


def _plateau(key: str, judgement: Judgement, eps: float) -> str:
    points = judgement.points
    gaining = [point for point in points if point.verdict == "gaining"]
    last = f" Last worthwhile gain: {_nearest(key, gaining[-1], points, eps)}." if gaining else ""
    if judgement.answer is not None:
        at = next(point for point in points if point.value == judgement.answer)
        earlier = [p.value for p in points if p.value < at.value and p.verdict == "undecided"]
        sooner = f" It may come as early as {earlier[0]}." if earlier else ""
        most = "anything" if (at.gain_high or 0) <= 0 else f"more than {at.gain_high:.3f} nats"
        bound = f"no larger value gains {most} (ε = {eps:g})"
        return f"Returns diminish at {key}={at.value}: {bound}.{sooner}{last}"
    if gaining and gaining[-1] is points[-2]:
        largest = f"{key}={points[-1].value}, the largest value tested"
        return f"Still gaining at {largest} (ε = {eps:g}).{last}"
    unclear = next(point for point in points if point.verdict == "undecided")
    if any(not point.seeds for point in points if point.value >= unclear.value):
        lacking = ", ".join(str(point.value) for point in points if not point.seeds)
        return f"Undecided from {key}={unclear.value}: no run finished at {lacking}.{last}"
    return (
        f"Undecided from {key}={unclear.value}: {_gain(key, unclear)}, against ε = {eps:g}.{last}"
    )


def _choice(key: str, judgement: Judgement) -> str:
    others = sorted((p for p in judgement.points if p.gain is not None), key=lambda p: p.gain or 0)
    if not others:
        return f"No comparison: only one value of {key} has finished runs."
    best = literal(others[0].gain_at)
    leads = "; ".join(
        f"{literal(p.value)} by {p.gain:.3f} nats ({p.gain_low:.3f} to {p.gain_high:.3f})"
        for p in others[:4]
    )
    if judgement.answer is None:
        return f"No clear winner for {key}: {best} leads {leads}."
    return f"{key}={best} wins: it beats {leads}."


def summarise(
    key: str,
    judgement: Judgement,
    is_size: bool,
    eps: float,
    tuned: list[str],
    runs: list[Run],
    sweep: Sweep,
) -> tuple[str, str | None]:
    """The verdict with its scope, and the command that would settle what it leaves open."""
    text = _plateau(key, judgement, eps) if is_size else _choice(key, judgement)
    seeds = min(point.seeds for point in judgement.points if point.seeds)
    steps = " and ".join(f"{n:,}" for n in sorted({run.settings["steps"] for run in runs}))
    values = ", ".join(literal(point.value) for point in judgement.points)
    text += (
        f" Scope: {key} {values}{f' at {steps} steps' * (key != 'steps')}, {counted(seeds, 'seed')}"
    )
    text += f", each at its best {' and '.join(tuned)}." if tuned else "."

    have = sorted({sweep.values(i).get("seed", runs[0].settings["seed"]) for i in sweep.runs})
    needed = MORE_SEEDS[0] if seeds < 2 else judgement.seeds_needed
    if seeds < 2:
        text = f"Provisional, on one seed. {text}"
    if needed == math.inf:
        return f"{text} More seeds will not settle the rest: the validation set is the limit.", None
    if needed is None:
        return text, None
    fresh = islice((seed for seed in count() if seed not in have), max(int(needed) - seeds, 1))
    return text, command(sweep, seed=",".join(map(str, sorted([*have, *fresh]))))


def cautions(key: str, edges: list[str], improving: list[str]) -> list[str]:
    found = []
    if edges:
        found.append(
            f"The best setting lies at the grid's edge ({'; '.join(edges)}). Widen the grid."
        )
    if improving and key != "steps":
        found.append(
            f"Runs were still improving at the end ({key} {', '.join(improving)}). Too few steps "
            "can look like a plateau, and more may change the order."
        )
    return found
