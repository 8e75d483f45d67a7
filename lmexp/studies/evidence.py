"""One stage of a sweep as evidence for the statistics."""

from dataclasses import replace

import numpy as np

from lmexp.stats import Candidate, Evidence
from lmexp.stats.rates import at_own_rates
from lmexp.store import Run, SweepKind
from lmexp.studies.study import FRACTION, Entry, Study, trained


def evidence(study: Study) -> Evidence:
    """Gather the evidence of one stage, whose runs must share their word list."""
    options = study.candidates(study.entries)
    tokens = study.tokens(study.best()) if study.trained else np.ones(1)
    if study.sweep.kind == SweepKind.TUNE:  # to a tuning, the rate is a setting like any other
        return Evidence(options, tokens, rate_is_fixed=True)

    grid = study.at("grid")
    candidates = at_own_rates(options)
    if study.stage != "grid":
        candidates = _with_rates_of(grid, candidates)
    not_choices = ("lr", FRACTION, *study.sizes)
    return Evidence(
        candidates,
        tokens,
        sizes=study.sizes,
        choices=[key for key in study.questions if key not in not_choices],
        earlier=[values for values, _ in grid.configurations],
        rate_is_fixed=study.sweep.rate_is_fixed and "lr" not in study.keys,
        limits=_limits(study),
    )


def _with_rates_of(grid: Study, candidates: list[Candidate]) -> list[Candidate]:
    """Give a later stage's candidates, which have one rate each, the rates that the grid tried."""
    on_grid = at_own_rates(grid.candidates(grid.entries))
    rates = {repr(candidate.values): candidate.rates for candidate in on_grid}
    return [replace(c, rates=rates.get(repr(c.values), {})) for c in candidates]


def _limits(study: Study) -> dict[str, int]:
    """Return the sizes' limits. In a list, a context beyond the longest word sees nothing more."""
    for audit in study.audits.values():
        if audit["kind"] == "list":
            return {"block_size": audit["lengths"]["max"]}
    return {}


def scored(candidate: Candidate) -> list[Entry]:
    """Return the candidate's entries, but for the seeds that only chose its rate."""
    seeds = {*candidate.losses, *candidate.diverged}
    return [e for e in candidate.entries if e.run and e.run.settings["seed"] in seeds]


def risen_runs(evidence: Evidence, eps: float) -> list[Run]:
    """Return the runs at their best rates that ended more than ε above their best, worst first."""
    runs = []
    for candidate in evidence.candidates:
        runs += [run for run in trained(candidate.entries) if run.rise > eps]
    return sorted(runs, key=lambda run: run.rise, reverse=True)
