"""How sure a ranking is, in plain words: what is settled, or what is in doubt."""

from lmexp.reporting.amounts import amount, shows_above_zero
from lmexp.stats import Candidate, Ranking, without
from lmexp.stats.ranking import Doubt
from lmexp.studies.study import names_data
from lmexp.wording import label, listed

COUNTLESS_SEEDS = 1000  # with so many, only the validation words are left to widen an interval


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


def against_the_best(ranking: Ranking, best_name: str, extra_cost: str | None = None) -> str:
    """Say what a choice that is not the best gives up to the best, and what the best costs.

    The gap is printed, because it can be well above ε: the ranking puts part of it down to luck.
    """
    band = ranking.band
    gap = ranking.gain(ranking.choice, ranking.best)
    if shows_above_zero(gap.value, band):
        relation = f"gives up {amount(gap.value, band)} to"
    elif gap.high < band.upper:
        relation = "is as good as"
    else:
        relation = "has scored the same as"
    if extra_cost:
        return f"It {relation} {best_name}, which needs {extra_cost}."
    if ranking.best.cost > ranking.choice.cost:
        return f"It {relation} {best_name}, which costs more."
    return f"It {relation} {best_name}."


def has_unranked_scores(ranking: Ranking) -> bool:
    """Say whether some configuration has scores, but is not ranked because a seed diverged."""
    scored = [candidate for candidate in ranking.evidence.candidates if candidate.losses]
    return len(scored) > len(ranking.contenders)


def certainty_of(ranking: Ranking) -> str:
    """Say what a settled ranking has shown."""
    if len(ranking.contenders) == 1:
        return "No other configuration trained on all its seeds, so there is none to compare."
    rates = {rate for candidate in ranking.contenders for rate in candidate.rates}
    text = f"Settled at lr={min(rates):g}" if len(rates) == 1 else "Settled"
    if has_unranked_scores(ranking):
        text += ": nothing that finished on every seed is better"
    else:
        text += ": nothing tried is better"
    at_most = ranking.gives_up_at_most(ranking.choice)
    if shows_above_zero(at_most, ranking.band):
        text += f" by more than {amount(at_most, ranking.band)}"
    if ranking.cheaper:
        text += f", and everything cheaper is {_how_cheaper_is_worse(ranking)}"
    return f"{text}."


def _how_cheaper_is_worse(ranking: Ranking) -> str:
    """Say whether the cheaper ones are surely worse than the choice, or only than the best.

    To be settled, they need only be worse than the best. The choice may be close to them.
    """
    if all(ranking.gain(cheaper, ranking.choice).low > 0 for cheaper in ranking.cheaper):
        return "worse"
    return "worse than the best"


def doubt_of(ranking: Ranking, limit: bool = False) -> str:
    """Return a clause that says why the ranking is not settled.

    With `limit`, it also says so if no number of seeds would remove the doubt.
    """
    if ranking.choice.diverged:
        return "every configuration diverges on some seeds"
    if ranking.unfair:
        return doubt_of_rate(ranking.unfair[0])
    if ranking.unlucky:
        name = name_of(ranking.unlucky[0])
        return f"{name} may do as well at a rate that diverges on some seeds"
    if ranking.set_aside and not ranking.one_seed:
        return doubt_of_divergence(ranking.set_aside[0])
    if ranking.gaining:
        return f"{listed(ranking.gaining)} may gain more beyond the largest value tried"
    if ranking.one_seed:
        return "one seed cannot show how much of this is chance"
    doubt = ranking.doubts[0]
    if doubt.subject is ranking.choice:
        at_most = amount(ranking.gives_up_at_most(ranking.choice), ranking.band)
        text = f"it may give up as much as {at_most}"
    else:
        text = f"the cheaper {name_of(doubt.subject, ranking.choice)} may be as good"
    if limit and _needs_more_words(ranking, doubt):
        text += ", and there are too few validation words to tell"
    return text


def _needs_more_words(ranking: Ranking, doubt: Doubt) -> bool:
    """Say whether the words alone keep the interval too wide, however many seeds are added."""
    if doubt.seeds_would_help or len(ranking.evidence.tokens) == 1:
        return False
    gain = ranking.gain(doubt.subject, doubt.rival, seeds=COUNTLESS_SEEDS)
    # An interval that is narrower than the band can always be put on one side of it.
    return gain.high - gain.low > ranking.band.upper - ranking.band.lower


def doubt_of_divergence(candidate: Candidate) -> str:
    return f"{name_of(candidate)} may be as good, and may have diverged by bad luck"


def doubt_of_rate(candidate: Candidate) -> str:
    best_rate = "the best lr"
    if candidate.values.keys() != {"lr"}:
        best_rate += f" of {name_of(candidate)}"
    if candidate.at_edge:
        return f"{best_rate}, {candidate.rate:g}, is at the edge of those tried"
    return f"{best_rate} has not been found, and the rate alone can turn such a comparison round"
