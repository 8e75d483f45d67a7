"""Connect settle=true to a command's sweep."""

from lmexp.launch.compose import Jobs
from lmexp.launch.driver import Driver
from lmexp.search import settle as search
from lmexp.store.records import Stage
from lmexp.verdicts.advice import Evidence
from lmexp.verdicts.answers import evidence, overfitting
from lmexp.verdicts.study import Study


def settle(driver: Driver, grid: Jobs, eps: float) -> None:
    session = driver.session

    def look(stage: Stage) -> Evidence | None:
        study = Study.of(session.store, session.sweep).at(stage)
        return evidence(study) if study.trained and not overfitting(study, eps) else None

    driver.follow(search.settle(look, eps, lambda values: driver.job(values).settings), grid)
