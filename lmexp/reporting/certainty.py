"""How sure a ranking is, in plain words: what is settled, or what is in doubt."""

from lmexp.reporting.amounts import amount, shows_above_zero
from lmexp.stats import Candidate, Ranking, without
from lmexp.studies.study import names_data
from lmexp.wording import label, listed


def name_of(candidate: Candidate, beside: Candidate | None = None) -> str:
    """Name a configuration by its values. Beside another, give only those that differ.

    The rate is left out, unless there is nothing else to name it by.
    """
    shared = beside.values.items() if beside else ()
    values = {
        key: value
        for key, value in candidate.values.items()
        if (key, value) not in shared and not names_data(key)
    }
    return label(without(values, "lr")) or label(values) or "this model"


def certainty_of(ranking: Ranking) -> str:
    """Say what a settled ranking has shown."""
    if len(ranking.contenders) == 1:
        return "No other configuration trained on all its seeds, so there is none to compare."
    rates = {rate for candidate in ranking.contenders for rate in candidate.rates}
    text = f"Settled at lr={min(rates):g}" if len(rates) == 1 else "Settled"
    text += ": nothing tried is better"
    at_most = ranking.gives_up_at_most(ranking.choice)
    if shows_above_zero(at_most, ranking.band):
        text += f" by more than {amount(at_most, ranking.band)}"
    if ranking.cheaper:
        text += ", and everything cheaper is worse"
    return f"{text}."


def doubt_of(ranking: Ranking, limit: bool = False) -> str:
    """Return a clause that says why the ranking is not settled.

    `limit` says that a search has already added all the seeds that would help.
    """
    if ranking.unfair:
        return _doubt_of_rate(ranking.unfair[0])
    if ranking.unlucky:
        return f"{name_of(ranking.unlucky[0])} does as well at a rate that diverges on some seeds"
    if ranking.gaining:
        return f"{listed(ranking.gaining)} may gain more beyond the largest value tried"
    if ranking.one_seed:
        return "one seed cannot show how much of this is chance"
    subject = ranking.doubts[0].subject
    if subject is ranking.choice:
        at_most = amount(ranking.gives_up_at_most(subject), ranking.band)
        text = f"it may give up as much as {at_most}"
    else:
        text = f"the cheaper {name_of(subject, ranking.choice)} may be as good"
    return f"{text}, and there are too few validation words to tell" if limit else text


def _doubt_of_rate(candidate: Candidate) -> str:
    best_rate = "the best lr"
    if candidate.values.keys() != {"lr"}:
        best_rate += f" of {name_of(candidate)}"
    if candidate.at_edge:
        return f"{best_rate}, {candidate.rate:g}, is at the edge of those tried"
    return f"{best_rate} has not been found, and the rate alone can turn such a comparison round"
