"""All that one sweep found, worked out once for every part of the page that tells of it."""

from lmexp.reporting.curve import Curve
from lmexp.reporting.plateau import every_curve
from lmexp.reporting.recommendation import recommend
from lmexp.reporting.remarks import finder_lines, rise_warning
from lmexp.store import Challenge
from lmexp.studies import Study, answer
from lmexp.studies.answers import deciding


class Findings:
    def __init__(self, study: Study, eps: float | None) -> None:
        self.study = study
        self.eps = study.sweep.eps if eps is None else eps
        # Runs on different words cannot be compared, so each word list has its own answer.
        self.word_lists = [part for part in study.by_data() if part.trained]
        self.recommendations = [recommend(part, self.eps) for part in self.word_lists]
        self.curves_by_key = every_curve(study, self.eps)
        self.finder_lines = finder_lines(study, every=True)
        risen = []
        for part in self.word_lists:
            risen += answer(part, self.eps).risen
        self.rise_warning = rise_warning(deciding(study), risen)

    @property
    def curves(self) -> list[Curve]:
        return [curve for curves in self.curves_by_key.values() for curve in curves]

    @property
    def challenge(self) -> Challenge | None:
        """The latest verdict on this sweep, if it is a challenge that has one."""
        if not self.study.series:
            return None
        for challenge in reversed(self.study.series.challenges):
            if challenge.sweep == self.study.sweep.id:
                return challenge
        return None
