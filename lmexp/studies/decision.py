"""A stored sweep's answer: the ranking of its deciding stage, and what qualifies it."""

from dataclasses import dataclass, replace

import numpy as np

from lmexp.stats.candidates import Candidate, Evidence, at_own_rates
from lmexp.stats.estimator import Band
from lmexp.stats.recommendation import Ranking
from lmexp.store.records import Run, Stage
from lmexp.studies.study import Study, trained


def evidence(study: Study) -> Evidence:
    """Of one stage, on one word list."""
    options, sweep = study.candidates(study.entries), study.sweep
    tokens = study.tokens(study.best()) if study.trained else np.ones(1)
    if sweep.kind == "tune":  # to which the rate is a setting like any other
        return Evidence(options, tokens, held=True)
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
        held="lr" not in study.keys and any(word.startswith("lr=") for word in sweep.command),
        limits={"block_size": longest[0]} if longest else {},
    )


def overfitting(study: Study, found: Evidence, eps: float) -> list[Run]:
    """The runs at their best rates that ended more than ε above their best, worst first."""
    best = {repr(candidate.values) for candidate in found.candidates}
    runs = trained(e for values, some in study.configurations if repr(values) in best for e in some)
    return sorted((run for run in runs if run.overfit > eps), key=lambda run: -run.overfit)


def _whole(study: Study) -> bool:
    """Whether each of the stage's configurations has a result."""
    results = (
        any(entry.status in ("finished", "diverged") for entry in entries)
        for _, entries in study.configurations
    )
    return bool(study.trained) and all(results)


def deciding(study: Study) -> Study:
    """The latest stage that can be judged."""
    later: tuple[Stage, ...] = ("final", "longer", "folds")
    return next((study.at(stage) for stage in later if _whole(study.at(stage))), study)


@dataclass
class Answer:
    study: Study  # at the stage that decides
    ranking: Ranking
    runs: list[Run]  # the recommended configuration's, in that stage
    run: Run  # the one to use
    overfitting: list[Run]
    whole: bool
    longer: Ranking | None  # the same question at four times the steps

    @property
    def settled(self) -> bool:
        unfinished = self.study.sweep.stopped or not self.whole
        return self.ranking.settled and not self.overfitting and not unfinished


def answer(study: Study, eps: float | None = None) -> Answer:
    band = Band(study.sweep.eps if eps is None else eps)
    last = deciding(study)
    ranking = Ranking(evidence(last), band)

    def chosen(stage: Study) -> list[Run]:
        """The first seed comes first: the best one would be the luckiest."""
        same = (some for values, some in stage.configurations if values == ranking.choice.values)
        return trained(next(same, []))

    # Cross-validation rates a configuration, and a run on the usual split is the model to use.
    usual = chosen(study.at("model")) or (chosen(study) if last.stage == "folds" else [])
    check = study.at("check")
    return Answer(
        study=last,
        ranking=ranking,
        runs=chosen(last),
        run=(usual or chosen(last))[0],
        overfitting=overfitting(last, ranking.evidence, band.eps),
        whole=_whole(last),
        longer=Ranking(evidence(check), band) if _whole(check) else None,
    )


def holds_longer(found: Answer) -> tuple[Candidate | None, Candidate | None]:
    """The choice in the longer check, unless it diverges there, and what should replace it."""
    longer = found.longer
    ours = longer and next(
        (c for c in longer.field if c.values == found.ranking.choice.values), None
    )
    if not longer or not ours:
        return None, None
    theirs, band = longer.choice, longer.band
    cheaper_will_do = theirs.cost < ours.cost and longer.loss[theirs] < band.lower
    return ours, theirs if cheaper_will_do or longer.loss[ours] > band.upper else None


def importances(study: Study) -> dict[str, float]:
    """From a tuning's probes: how much each setting alone can add to the best trial's loss."""
    entries = study.at("probe").entries
    if not entries or not (base := entries[0].run):
        return {}
    found: dict[str, float] = {}
    for entry in entries[1:]:
        ours = entries[0].values
        moved = [k for k in study.keys if k in ours and entry.values.get(k, ours[k]) != ours[k]]
        if entry.run and moved:
            # The steps follow the other settings where trials get equal compute.
            key = "model" if "model" in moved else min(moved, key=lambda key: key == "steps")
            found[key] = max(found.get(key, 0.0), entry.run.val_nll - base.val_nll)
    return dict(sorted(found.items(), key=lambda item: -item[1]))
