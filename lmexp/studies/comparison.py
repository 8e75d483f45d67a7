"""Which sweep or run a name means, and how two configurations compare on the same words."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from lmexp.answer import Record
from lmexp.data.dataset import Split
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.settings.values import Value
from lmexp.stats import Band, Gain, best_of
from lmexp.stats.estimator import gain
from lmexp.store import WORDS, Run, Series, Store, word_lists
from lmexp.studies.differences import differences, refuse_other_data, source_diff
from lmexp.studies.study import Study, candidate, trained
from lmexp.wording import listed

SHOWN_WORDS = 8


@dataclass
class Comparison(Record):
    """`gain` is A's validation NLL minus B's, so B is better when it is above zero."""

    a: list[str]  # run ids
    b: list[str]
    differences: dict[str, tuple[Value, Value]]  # settings, and "source" if the code differs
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

    @property
    def lines(self) -> list[str]:
        verdict = "Neither is surely better"
        if self.gain_low > 0 or self.gain_high < 0:
            verdict = f"{'B' if self.gain > 0 else 'A'} is better"
        words = " on the test words" if self.split == "test" else ""
        lines = [
            f"{verdict}{words}: A's loss minus B's is {self.gain:.3f} nats "
            f"(96% interval {self.gain_low:.3f} to {self.gain_high:.3f})."
        ]
        unfound = [side for side, found in zip("AB", self.rates_found, strict=True) if not found]
        if unfound and self.differences.keys() - {"lr", "seed"}:
            lines.append(
                f"The best lr of {listed(unfound)} has not been found, and the rate alone can turn "
                "this round. settle=true or lmexp.challenge finds it."
            )
        if len(self.a) == len(self.b) == 1:
            lines.append("That is for these two models. To count seeds' luck, compare two sweeps.")
        for side, leads in (("A", self.a_better), ("B", self.b_better)):
            ahead = [f"{word} ({lead:.1f})" for word, lead in leads.items()]
            lines += [f"{side} is ahead most on {listed(ahead)}."] if ahead else []
        return lines


def compare(store: Store, a: list[Run], b: list[Run], split: Split = "val") -> Comparison:
    changed = differences(a[0], b[0])
    if len(a) + len(b) > 2:
        changed.pop("seed", None)
    refuse_other_data(a[0], b[0].scored_on, changed)
    data = None
    with suppress(*[LmexpError] * (split == "val")):  # which needs the list only to name words
        data = word_lists.reload(store, a[0])
    folds = data.folds if data else ()
    if data and split == "test":
        folds = (replace(data, spans={"val": data.spans["test"]}),)
        models = ({run.settings["seed"]: Model(store, run) for run in runs} for runs in (a, b))
        by_word = folds[0].by_word
        before, after = ({s: by_word(m.example_nll("test")) for s, m in o.items()} for o in models)
        tokens = folds[0].word_tokens
    else:
        before, after = (dict(candidate(store, {}, runs).losses) for runs in (a, b))
        tokens = store.tensors(a[0], WORDS)["tokens"]
    if len(tokens) < 2:
        raise LmexpError("One word is too few to compare on. Use a longer list.")
    means = [np.mean([*side.values()], 0, float) for side in (before, after)]
    a_nll, b_nll = (float(mean.sum() / tokens.sum()) for mean in means)
    ranked = []
    if data and not data.is_text:
        words = [word for fold in folds for word in dict.fromkeys(fold.words("val"))]
        leads = (means[0] - means[1]) / tokens * [len(word) + 1 for word in words]
        ranked = sorted(zip(leads.tolist(), words, strict=True))
    return Comparison(
        [run.id for run in a],
        [run.id for run in b],
        changed,
        a_nll,
        b_nll,
        *gain(before, after, tokens, Band.of(None)),
        a_better={word: -lead for lead, word in ranked[:SHOWN_WORDS] if lead < 0},
        b_better={word: lead for lead, word in ranked[::-1][:SHOWN_WORDS] if lead > 0},
        source_diff=source_diff(store, a[0], b[0]),
        split=split,
        rates_found=(_rate_found(store, a[0]), _rate_found(store, b[0])),
    )


def _rate_found(store: Store, run: Run) -> bool:
    """Whether some sweep shows its rate to be its best."""
    for study in (Study.of(store, sweep) for sweep in store.sweeps() if run.id in sweep.runs):
        alike = [e for e in study.entries if e.run and not differences(e.run, run, "lr", "seed")]
        best = best_of(study.candidates(alike)) if trained(alike) else None
        if best and best.rate == run.settings["lr"] and best.rate_found:
            return True
    return run.settings["lr"] == "auto"


def since_the_first(store: Store, series: Series) -> Gain:
    """The last champion's gain. Each is scored as it has defended its title, if it has."""
    first, *_, last = (found for found in series.challenges if found.crowned)
    losses = []
    for side in (first, last):
        defences = [c.champion_scored for c in series.challenges if c.champion == side.run]
        ids = max(defences or [[]], key=len)
        runs = [*filter(None, map(store.intact, ids or side.scored))]
        losses.append(candidate(store, {}, runs or [store.find(side.run)]).losses)
    return gain(
        losses[0], losses[1], store.tensors(store.find(last.run), WORDS)["tokens"], Band.of(None)
    )
