"""A sweep's answer, from the stage that decides it."""

from dataclasses import dataclass

from lmexp.stats import Band, Candidate, Ranking
from lmexp.store import Run, Stage
from lmexp.studies.evidence import evidence, overfitting
from lmexp.studies.study import Study, trained


def _whole(study: Study) -> bool:
    """Whether each of the stage's configurations has a result."""
    done = ("finished", "diverged")
    results = (any(entry.status in done for entry in some) for _, some in study.configurations)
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
    complete: bool
    longer: Ranking | None  # the same question at four times the steps

    @property
    def settled(self) -> bool:
        unfinished = self.study.sweep.stopped or not self.complete
        return self.ranking.settled and not self.overfitting and not unfinished


def answer(study: Study, eps: float | None = None) -> Answer:
    band = Band.of(eps, study.sweep.eps)
    last = deciding(study)
    ranking = Ranking(evidence(last), band)
    # Cross-validation rates a configuration, and a run on the usual split is the model to use.
    usual = study.at("model").configurations + study.configurations * (last.stage == "folds")
    runs = trained(ranking.choice.entries)  # the first seed first: the best would be the luckiest
    models = trained(e for values, some in usual if values == ranking.choice.values for e in some)
    check = study.at("check")
    longer = Ranking(evidence(check), band) if _whole(check) else None
    overfit = overfitting(ranking.evidence, band.eps)
    return Answer(last, ranking, runs, (models or runs)[0], overfit, _whole(last), longer)


def holds_longer(found: Answer) -> tuple[Candidate | None, Candidate | None]:
    """The choice in the longer check, unless it diverges there, and what should replace it."""
    longer = found.longer
    values = found.ranking.choice.values
    ours = longer and next((c for c in longer.contenders if c.values == values), None)
    if not longer or not ours:
        return None, None
    theirs, band = longer.choice, longer.band
    cheaper_will_do = theirs.cost < ours.cost and longer.gives_up[theirs] < band.lower
    return ours, theirs if cheaper_will_do or longer.gives_up[ours] > band.upper else None
