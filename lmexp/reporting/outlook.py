"""What lies beyond a sweep's answer: the count models, and the largest gain in sight."""

import math
from typing import NamedTuple

from lmexp.reporting import command_lines
from lmexp.reporting.amounts import amount
from lmexp.studies import Answer, trained
from lmexp.studies.answers import holds_longer


class Baseline(NamedTuple):
    """A model that only counts, and its validation loss."""

    name: str
    loss: float


class Prospect(NamedTuple):
    """A gain that the runs or the counts show to be there, and the way to it."""

    gain: float
    way: str
    command: str

    @property
    def sentence(self) -> str:
        return f"To gain the most from here, {self.way}:"


def against_counting(answer: Answer) -> str:
    """Say how the choice stands against the better of the count models."""
    baseline = _best_baseline(answer)
    if baseline is None:
        return ""
    band = answer.ranking.band
    loss = _loss_of_choice(answer)
    verb = "beats" if loss <= baseline.loss else "trails"
    text = f"This model {verb} the {baseline.name} by {amount(abs(baseline.loss - loss), band)}."
    uniform_loss = math.log(len(answer.run.alphabet) + 1)  # the boundary is a token too
    if loss > uniform_loss:
        text += f" Even uniform guessing does better, at {amount(uniform_loss, band)}."
    return text


def largest_prospect(answer: Answer) -> Prospect | None:
    """Return the better of training longer and tuning, if that gains at least ε."""
    prospects = [_from_training_longer(answer), _from_tuning(answer)]
    eps = answer.ranking.band.eps
    worthwhile = [prospect for prospect in prospects if prospect and prospect.gain >= eps]
    return max(worthwhile, key=lambda prospect: prospect.gain, default=None)


def _from_training_longer(answer: Answer) -> Prospect | None:
    # The longer check is scored on the usual split, so it cannot be set against the folds.
    if answer.longer is None or answer.study.stage != "grid":
        return None
    trained_longer, _ = holds_longer(answer)
    if trained_longer is None or trained_longer.diverged:
        return None
    gain = _loss_of_choice(answer) - answer.longer.mean_loss[trained_longer]
    way = f"train longer, which gains {amount(gain, answer.ranking.band)}"
    run = trained(trained_longer.entries)[0]
    return Prospect(gain, way, command_lines.of_run(answer.study.store, run))


def _from_tuning(answer: Answer) -> Prospect | None:
    baseline = _best_baseline(answer)
    if baseline is None:
        return None
    gain = _loss_of_choice(answer) - baseline.loss
    command = command_lines.of_tuning(answer.study.store, answer.run)
    return Prospect(gain, "close that gap by tuning all the settings", command)


def _best_baseline(answer: Answer) -> Baseline | None:
    audit = answer.study.audits.get(answer.runs[0].scored_on)
    if not audit:
        return None
    ngram = Baseline("n-gram", audit["baselines"]["ngram"])
    bigram = Baseline("bigram", audit["baselines"]["bigram"])
    return min(ngram, bigram, key=lambda baseline: baseline.loss)


def _loss_of_choice(answer: Answer) -> float:
    return answer.ranking.mean_loss[answer.ranking.choice]
