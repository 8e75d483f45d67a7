"""One stage of a sweep as evidence for the statistics."""

from dataclasses import replace

import numpy as np

from lmexp.stats import Candidate, Evidence
from lmexp.stats.rates import at_own_rates
from lmexp.store import Run, SweepKind
from lmexp.studies.study import Entry, Study, trained


def scored(candidate: Candidate) -> list[Entry]:
    """Its entries, but for the seeds that only chose its rate."""
    seeds = {*candidate.losses, *candidate.diverged}
    return [e for e in candidate.entries if e.run and e.run.settings["seed"] in seeds]


def evidence(study: Study) -> Evidence:
    """Of one stage, on one word list."""
    options, sweep = study.candidates(study.entries), study.sweep
    tokens = study.tokens(study.best()) if study.trained else np.ones(1)
    if sweep.kind == SweepKind.TUNE:  # to which the rate is a setting like any other
        return Evidence(options, tokens, rate_is_fixed=True)
    grid = study.at("grid")
    candidates = at_own_rates(options)
    if study.stage != "grid":  # a later stage keeps the rates that the grid has found
        before = {repr(c.values): c.rates for c in at_own_rates(grid.candidates(grid.entries))}
        candidates = [replace(c, rates=before.get(repr(c.values), {})) for c in candidates]
    keys = [key for key in study.keys if not key.startswith("data.") and key not in ("lr", "task")]
    longest = [a["lengths"]["max"] for a in study.audits.values() if a["kind"] == "list"]
    return Evidence(
        candidates,
        tokens,
        sizes=study.sizes,
        choices=[key for key in keys if key not in study.sizes],
        earlier=[values for values, _ in grid.configurations],
        rate_is_fixed="lr" not in study.keys
        and any(word.startswith("lr=") for word in sweep.command),
        limits={"block_size": longest[0]} if longest else {},
    )


def overfitting(found: Evidence, eps: float) -> list[Run]:
    """The runs at their best rates that ended more than ε above their best, worst first."""
    runs = trained(entry for candidate in found.candidates for entry in candidate.entries)
    return sorted((run for run in runs if run.overfit > eps), key=lambda run: -run.overfit)
