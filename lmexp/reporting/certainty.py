"""How sure a ranking is, in plain words: what is settled, or what is in doubt."""

from lmexp.stats import Candidate, Ranking, without
from lmexp.studies.study import names_data
from lmexp.wording import label, listed


def name_of(candidate: Candidate, beside: Candidate | None = None) -> str:
    """Beside another, only where the two differ."""
    same = beside.values.items() if beside else ()
    own = {k: v for k, v in candidate.values.items() if (k, v) not in same and not names_data(k)}
    return label(without(own, "lr") or own) or "this model"


def doubt_of(ranking: Ranking, limit: bool = False) -> str:
    """With `limit`, more seeds have been tried."""
    for first in ranking.unfair[:1]:
        name = "the best lr" + f" of {name_of(first)}" * (first.values.keys() != {"lr"})
        if first.at_edge:
            return f"{name}, {first.rate:g}, is at the edge of those tried"
        return f"{name} has not been found, and the rate alone can turn such a comparison round"
    if ranking.unlucky:
        return f"{name_of(ranking.unlucky[0])} does as well at a rate that diverges on some seeds"
    if ranking.gaining:
        return f"{listed(ranking.gaining)} may gain more beyond the largest value tried"
    if ranking.one_seed:
        return "one seed cannot show how much of this is chance"
    if (ours := ranking.doubts[0].subject) is ranking.choice:
        text = f"it may give up as much as {ranking.gives_up_at_most(ours):.3f}"
    else:
        text = f"the cheaper {name_of(ours, ranking.choice)} may be as good"
    return f"{text}, and there are too few validation words to tell" if limit else text


def certainty_of(ranking: Ranking) -> str:
    if len(ranking.contenders) == 1:
        return "No other configuration trained on all its seeds, so there is none to compare."
    rates = {rate for candidate in ranking.contenders for rate in candidate.rates}
    text = f"Settled at lr={min(rates):g}" if len(rates) == 1 else "Settled"
    text += ": nothing tried is better"
    if (high := ranking.gives_up_at_most(ranking.choice)) >= 0.0005:
        text += f" by more than {high:.3f}"
    return text + (", and everything cheaper is worse." if ranking.cheaper else ".")
