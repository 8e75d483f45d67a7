"""How two configurations compare on the same words."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lmexp.answer import Record
from lmexp.commands.seeds import seeds_without_effect
from lmexp.data.dataset import Dataset, Split
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.stats import Band, Gain, best_of
from lmexp.stats.estimator import Array, Losses, gain
from lmexp.stats.metric import DEFAULT_EPS
from lmexp.store import Challenge, Run, Series, Store, word_lists
from lmexp.studies.differences import (
    Differences,
    differences,
    refuse_other_data,
    refuse_other_scores,
    source_diff,
)
from lmexp.studies.script_scores import metric_of
from lmexp.studies.study import Study, candidate, tokens_of, trained
from lmexp.wording import listed

SHOWN_WORDS = 8
BAND = Band(DEFAULT_EPS)  # a comparison has no ε of its own, and gives no verdict that needs one


@dataclass
class Comparison(Record):
    """Two configurations side by side.

    `gain` is A's NLL minus B's, so B is better when it is above zero.
    """

    a: list[str]  # run ids
    b: list[str]
    differences: Differences  # settings, and "source" if the code differs
    a_nll: float
    b_nll: float
    gain: float
    gain_low: float
    gain_high: float
    a_better: dict[str, float]  # words, and by how much over the whole word
    b_better: dict[str, float]
    source_diff: str  # from A's files to B's
    split: Split
    rates_found: tuple[bool, bool]  # whether a lower and a higher lr did worse
    metric: str | None = None  # a script's; `a_nll` and `b_nll` then hold its scores

    @property
    def lines(self) -> list[str]:
        lines = [self._verdict()]
        unfound = [side for side, found in zip("AB", self.rates_found, strict=True) if not found]
        if unfound and self.differences.keys() - {"lr", "seed"}:
            lines.append(
                f"The best lr of {listed(unfound)} has not been found, and the rate alone can turn "
                "this round. settle=true or lmexp.challenge finds it."
            )
        if self.metric:
            lines.append("The interval counts seeds only, and not the luck of the evaluation data.")
        elif len(self.a) == len(self.b) == 1:
            lines.append("That is for these two models. To count seeds' luck, compare two sweeps.")
        for side, leads in (("A", self.a_better), ("B", self.b_better)):
            if leads:
                words = [f"{word} ({lead:.1f})" for word, lead in leads.items()]
                lines.append(f"{side} is ahead most, in nats, on {listed(words)}.")
        return lines

    def _verdict(self) -> str:
        if self.gain_low > 0:
            verdict = "B is better"
        elif self.gain_high < 0:
            verdict = "A is better"
        else:
            verdict = "Neither is surely better"
        if self.metric:
            return (
                f"{verdict}: B gains {self.gain:.3g} in {self.metric} "
                f"(96% interval {self.gain_low:.3g} to {self.gain_high:.3g})."
            )
        if self.split == "test":
            verdict += " on the test words"
        return (
            f"{verdict}: A's loss minus B's is {self.gain:.3f} nats "
            f"(96% interval {self.gain_low:.3f} to {self.gain_high:.3f})."
        )


class _Scores(NamedTuple):
    """The losses of both sides on the same words."""

    a: Losses
    b: Losses
    tokens: Array  # the number in each word
    words: list[str]  # empty for a text, and for a list that can no longer be read


def compare(store: Store, a: list[Run], b: list[Run], split: Split = "val") -> Comparison:
    """Compare two configurations, each given as the runs of its seeds."""
    changed = differences(a[0], b[0])
    if len(a) > 1 or len(b) > 1:
        changed.pop("seed", None)
    refuse_other_scores(store, a[0], b[0])
    refuse_other_data(a[0], b[0].scored_on, changed)
    if a[0].script:
        _refuse_what_a_script_cannot_show(a, b, split)

    scores = _on_test(store, a, b) if split == "test" else _on_validation(store, a, b)
    if len(scores.tokens) < 2 and not a[0].script:
        raise LmexpError("One word is too few to compare on. Use a longer list.")
    a_by_word = _mean_over_seeds(scores.a)
    b_by_word = _mean_over_seeds(scores.b)
    metric = metric_of(a[0].script, [*a, *b])
    b_gain = gain(scores.a, scores.b, scores.tokens, replace(BAND, metric=metric))
    b_leads = _leads(a_by_word - b_by_word, scores)
    return Comparison(
        a=[run.id for run in a],
        b=[run.id for run in b],
        differences=changed,
        a_nll=metric.to_score(float(a_by_word.sum() / scores.tokens.sum())),
        b_nll=metric.to_score(float(b_by_word.sum() / scores.tokens.sum())),
        gain=b_gain.value,
        gain_low=b_gain.low,
        gain_high=b_gain.high,
        a_better={word: -lead for lead, word in b_leads[:SHOWN_WORDS] if lead < 0},
        b_better={word: lead for lead, word in reversed(b_leads[-SHOWN_WORDS:]) if lead > 0},
        source_diff=source_diff(store, a[0], b[0]),
        split=split,
        rates_found=(_rate_found(store, a[0]), _rate_found(store, b[0])),
        metric=metric.name if a[0].script else None,
    )


def _refuse_what_a_script_cannot_show(a: list[Run], b: list[Run], split: Split) -> None:
    if split == "test":
        raise LmexpError("lmexp has no test split of a script. Sweep its test metric instead.")
    if min(len(a), len(b)) < 2 or seeds_without_effect([*a, *b]):
        raise LmexpError(
            "One seed of a script cannot show what is chance, and nor can seeds that all score "
            "the same. Compare sweeps or champions, as in `lmexp compare champion latest`."
        )


def _on_validation(store: Store, a: list[Run], b: list[Run]) -> _Scores:
    """Read the losses that the runs stored."""
    try:
        words = [] if a[0].script else _validation_words(word_lists.reload(store, a[0]))
    except LmexpError:
        words = []  # on validation, the list only supplies example words
    tokens = tokens_of(store, a[0])
    return _Scores(_stored_losses(store, a), _stored_losses(store, b), tokens, words)


def _on_test(store: Store, a: list[Run], b: list[Run]) -> _Scores:
    """Score the runs' models on the test words, which training never does."""
    data = word_lists.reload(store, a[0])
    # A dataset sums losses by word only for validation, so the test words take its place.
    test_data = replace(data, spans={"val": data.spans["test"]})

    def losses(runs: list[Run]) -> Losses:
        by_seed = {}
        for run in runs:
            by_example = Model(store, run).example_nll("test")
            by_seed[run.settings["seed"]] = test_data.by_word(by_example)
        return by_seed

    words = [] if data.is_text else list(dict.fromkeys(test_data.words("val")))
    return _Scores(losses(a), losses(b), test_data.word_tokens, words)


def _validation_words(data: Dataset) -> list[str]:
    """Return each fold's distinct validation words, in the order of the stored losses."""
    if data.is_text:
        return []
    return [word for fold in data.folds for word in dict.fromkeys(fold.words("val"))]


def _stored_losses(store: Store, runs: list[Run]) -> Losses:
    return candidate(store, {}, runs).losses


def _mean_over_seeds(losses: Losses) -> Array:
    return np.mean(list(losses.values()), axis=0, dtype=float)


def _leads(gain_by_word: Array, scores: _Scores) -> list[tuple[float, str]]:
    """Return the gain on one copy of each word, with that word, in ascending order."""
    if not scores.words:
        return []
    tokens_in_one_copy = [len(word) + 1 for word in scores.words]  # with the end of the word
    leads = gain_by_word / scores.tokens * tokens_in_one_copy
    return sorted(zip(leads.tolist(), scores.words, strict=True))


def _rate_found(store: Store, run: Run) -> bool:
    """Say whether the run found its own rate, or some sweep shows its rate to be its best."""
    if run.settings.get("lr", "auto") == "auto":
        return True
    for series in store.all_series():
        # A challenge may end between two rates that it tried, which no sweep would call found.
        if any(run.id in c.scored and c.bend is not None for c in series.challenges):
            return True
    for sweep in store.sweeps():
        if run.id not in sweep.runs:
            continue
        study = Study.of(store, sweep)
        alike = [e for e in study.entries if e.run and not differences(e.run, run, "lr", "seed")]
        if not trained(alike):
            continue
        best = best_of(study.candidates(alike))
        if best.rate == run.settings["lr"] and best.rate_found:
            return True
    return False


def since_the_first(store: Store, series: Series) -> Gain:
    """Return the gain of a series' last champion over its first."""
    first, last = champions_runs(store, series)
    band = replace(BAND, metric=metric_of(last[0].script, [*first, *last]))
    tokens = tokens_of(store, last[0])
    return gain(_stored_losses(store, first), _stored_losses(store, last), tokens, band)


def champions_runs(store: Store, series: Series) -> tuple[list[Run], list[Run]]:
    """Return the runs that score a series' first champion, and those that score its last."""
    first = _scoring_runs(store, series, series.crownings[0])
    return first, _scoring_runs(store, series, series.crownings[-1])


def _scoring_runs(store: Store, series: Series, crowning: Challenge) -> list[Run]:
    """Score a champion by its longest defence, if it has one, since its crowning flatters it."""
    defences = [c.champion_scored for c in series.challenges if c.champion == crowning.run]
    run_ids = max(defences, key=len, default=[]) or crowning.scored
    stored = [store.intact(run_id) for run_id in run_ids]
    return [run for run in stored if run] or [store.find(crowning.run)]
