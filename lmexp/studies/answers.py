"""A sweep's answer, from the stage that decides it."""

from dataclasses import dataclass
from typing import NamedTuple

from lmexp.stats import Candidate, Ranking
from lmexp.store import Run, Stage
from lmexp.studies.evidence import evidence, risen_runs
from lmexp.studies.study import Entry, Study, trained

LATER_STAGES: tuple[Stage, ...] = ("final", "longer", "folds")  # that can decide, latest first


@dataclass
class Answer:
    """What a sweep recommends, and what that rests on."""

    study: Study  # at the stage that decides
    ranking: Ranking
    runs: list[Run]  # the recommended configuration's, in that stage
    run: Run  # the one to use
    risen: list[Run]  # those that ended more than ε above their best, worst first
    complete: bool  # whether every configuration of that stage has a result
    longer: Ranking | None  # the same question at four times the steps

    @property
    def failed(self) -> list[Entry]:
        """The choice's seeds that crashed. Those that finished may only be its lucky ones."""
        return [entry for entry in self.ranking.choice.entries if entry.status == "failed"]

    @property
    def settled(self) -> bool:
        if self.study.sweep.stopped or not self.complete or self.risen or self.failed:
            return False
        return self.ranking.settled


class LongerCheck(NamedTuple):
    """How the recommendation did at four times the steps."""

    choice: Candidate | None  # None if there was no check, or it diverged there
    replacement: Candidate | None  # what to use at that length, if the choice does not hold


def answer(study: Study, eps: float | None = None) -> Answer:
    """Answer a study of one word list. By default, ε is the one that the sweep was run with."""
    band = study.band(eps)
    decisive = deciding(study)
    decisive.best()  # which explains a sweep that has no trained model
    ranking = Ranking(evidence(decisive), band)
    runs = trained(ranking.choice.entries)
    models = _on_the_usual_split(study, decisive.stage, ranking.choice) or runs

    check = study.at("check")
    longer = Ranking(evidence(check), band) if check.is_complete else None
    return Answer(
        study=decisive,
        ranking=ranking,
        runs=runs,
        run=models[0],  # the first seed, because the best would be the luckiest
        risen=risen_runs(ranking.evidence, band.eps),
        complete=decisive.is_complete,
        longer=longer,
    )


def deciding(study: Study) -> Study:
    """Return the latest stage that can be judged."""
    for stage in LATER_STAGES:
        later = study.at(stage)
        if later.is_complete:
            return later
    return study


def _on_the_usual_split(study: Study, decisive_stage: Stage, choice: Candidate) -> list[Run]:
    """Find the runs to use when cross-validation, which only rates a configuration, has chosen."""
    configurations = list(study.at("model").configurations)
    if decisive_stage == "folds":
        configurations += study.configurations
    runs = []
    for values, entries in configurations:
        if values == choice.values:
            runs += trained(entries)
    return runs


def holds_longer(answer: Answer) -> LongerCheck:
    """Find the recommendation in the longer check, and whether another should replace it there."""
    longer = answer.longer
    if longer is None:
        return LongerCheck(None, None)
    matching = [c for c in longer.contenders if c.values == answer.ranking.choice.values]
    if not matching:
        return LongerCheck(None, None)
    choice = matching[0]
    gives_up_too_much = longer.gives_up[choice] > longer.band.upper
    is_cheaper = longer.choice.cost < choice.cost
    cheaper_will_do = is_cheaper and longer.gives_up[longer.choice] < longer.band.lower
    if gives_up_too_much or cheaper_will_do:
        return LongerCheck(choice, longer.choice)
    return LongerCheck(choice, None)
