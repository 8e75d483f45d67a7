"""Two configurations on the same validation words."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from difflib import unified_diff
from statistics import fmean

import numpy as np

from lmexp.errors import LmexpError
from lmexp.settings.fields import Value
from lmexp.stats.estimator import gain
from lmexp.store import datasets, sources
from lmexp.store.folder import WORDS, Store
from lmexp.store.records import Run
from lmexp.studies.study import candidate, names_data
from lmexp.terminal import listed, literal

SHOWN_WORDS = 8


@dataclass
class Comparison:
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

    def as_dict(self) -> dict[str, object]:
        return asdict(self)


def compare(store: Store, a: list[Run], b: list[Run]) -> Comparison:
    differences = _differences(a, b)
    _refuse_other_data(a[0], b[0], differences)
    tokens = store.tensors(a[0], WORDS)["tokens"]
    if len(tokens) < 2:
        raise LmexpError("One validation word is too few to compare on. Use a longer list.")
    before, after = (candidate(store, {}, runs).losses for runs in (a, b))
    found = gain(before, after, tokens)

    by_word: dict[str, float] = {}
    with suppress(LmexpError):  # the list has moved, and only the words themselves need it
        folds = datasets.reload(store, a[0]).folds
        if folds[0].is_text:
            raise LmexpError("A text's losses are kept by block.")
        words = [word for fold in folds for word in dict.fromkeys(fold.words("val"))]
        copies = tokens / [len(word) + 1 for word in words]
        totals = np.mean([*before.values()], 0) - np.mean([*after.values()], 0)
        by_word = dict(zip(words, (totals / copies).tolist(), strict=True))
    ranked = sorted(by_word.items(), key=lambda item: item[1])
    return Comparison(
        a=[run.id for run in a],
        b=[run.id for run in b],
        differences=differences,
        a_nll=fmean(run.val_nll for run in a),
        b_nll=fmean(run.val_nll for run in b),
        gain=found.value,
        gain_low=found.low,
        gain_high=found.high,
        a_better={word: -by for word, by in ranked[:SHOWN_WORDS] if by < 0},
        b_better={word: by for word, by in ranked[::-1][:SHOWN_WORDS] if by > 0},
        source_diff=source_diff(store, a[0], b[0]),
    )


def source_diff(store: Store, a: Run, b: Run) -> str:
    """Of each part whose files do something else, unless one is lmexp's own."""
    lines: list[str] = []
    for kind in a.sources.keys() & b.sources.keys():
        old, new = sources.kept(store, a, kind), sources.kept(store, b, kind)
        if not old or not new or old.version == new.version:
            continue
        if old.path != new.path and any(s.path.startswith("lmexp/") for s in (old, new)):
            continue
        ours, theirs = dict(old.imports), dict(new.imports)
        pairs = [(old.path, old.text, new.path, new.text)]
        pairs += [(file, ours.get(file, ""), file, theirs.get(file, "")) for file in ours | theirs]
        for before, was, after, now in pairs:
            names = f"{before} {a.provenance.source}", f"{after} {b.provenance.source}"
            lines += unified_diff(was.splitlines(), now.splitlines(), *names, n=1, lineterm="")
    return "\n".join(lines)


def _differences(a: list[Run], b: list[Run]) -> dict[str, tuple[Value, Value]]:
    ours, theirs = (s[0].settings | {"source": s[0].provenance.source} for s in (a, b))
    pairs = {key: (ours.get(key), theirs.get(key)) for key in ours | theirs}
    if len(a) + len(b) > 2:
        del pairs["seed"]
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _refuse_other_data(a: Run, b: Run, differences: dict[str, tuple[Value, Value]]) -> None:
    if a.scored_on == b.scored_on:
        return
    causes = [
        f"{key} is {literal(ours)} in one and {literal(theirs)} in the other"
        for key, (ours, theirs) in differences.items()
        if names_data(key)
    ]
    raise LmexpError(
        f"Runs {a.id} and {b.id} were scored on different data: "
        f"{listed(causes or ['the word list changed between them'])}. "
        "Train both on the same words and split."
    )
