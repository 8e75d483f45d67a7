"""A stored sweep's answer: the advice of its deciding stage, and what qualifies it."""

from dataclasses import dataclass

from lmexp.store.records import Run, Stage
from lmexp.verdicts.advice import Advice, Candidate, Evidence
from lmexp.verdicts.curves import check_eps
from lmexp.verdicts.study import Study, trained


def evidence(study: Study) -> Evidence:
    """Of one stage, on one word list. It needs a trained run."""
    tokens, candidates = study.tokens(study.best()), []
    for values, entries in study.configurations:
        runs = [entry.run for entry in entries if entry.run]
        if runs and runs[0].settings["task"] == "train":
            diverged = [run.settings["seed"] for run in runs if run.status == "diverged"]
            cost = runs[0].n_params, runs[0].flops
            candidates.append(Candidate(values, cost, study.losses(trained(entries)), diverged))
    sizes = [] if study.sweep.kind == "tune" else study.sizes
    return Evidence(candidates, tokens, sizes, [v for v, _ in study.at("grid").configurations])


def overfitting(study: Study, eps: float) -> list[Run]:
    """The runs that ended more than ε above their best, worst first."""
    return sorted((run for run in study.trained if run.overfit > eps), key=lambda r: -r.overfit)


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
    advice: Advice
    runs: list[Run]  # the recommended configuration's, in that stage
    run: Run  # the one to use
    overfitting: list[Run]
    whole: bool
    longer: Advice | None  # the same question at four times the steps

    @property
    def settled(self) -> bool:
        unfinished = self.study.sweep.stopped or not self.whole
        return self.advice.settled and not self.overfitting and not unfinished


def answer(study: Study, eps: float | None = None) -> Answer:
    eps = check_eps(study.sweep.eps if eps is None else eps)
    last = deciding(study)
    advice = Advice(evidence(last), eps)

    def chosen(stage: Study) -> list[Run]:
        """The first seed comes first: the best one would be the luckiest."""
        same = (some for values, some in stage.configurations if values == advice.choice.values)
        return trained(next(same, []))

    # Cross-validation rates a configuration, and a run on the usual split is the model to use.
    usual = chosen(study.at("model")) or (chosen(study) if last.stage == "folds" else [])
    check = study.at("check")
    return Answer(
        study=last,
        advice=advice,
        runs=chosen(last),
        run=(usual or chosen(last))[0],
        overfitting=overfitting(last, eps),
        whole=_whole(last),
        longer=Advice(evidence(check), eps) if _whole(check) else None,
    )
