"""Checks that each claim in an answer's words follows from its figures.

They read the text as a user would, and work out every figure again from the ranking or the
curve, so they serve for sweeps and for tables alike. A sentence that no rule here knows fails:
a new sentence needs a rule that says what makes it true.
"""

import re

import numpy as np
from hypothesis import strategies as st

from lmexp.stats import Candidate
from lmexp.stats.estimator import ALPHA
from lmexp.wording import literal

NUMBER = r"-?\d+(?:\.\d+)?"
BOUNDED = rf"({NUMBER}) \((?:interval )?({NUMBER}) to ({NUMBER})\)"
VALUES = r"\w+(?:(?:, | and )\w+)*"


@st.composite
def configurations(draw, eps, words):
    """Draw the candidates of a key `n`: close to each other, noisy, and some with failed seeds."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    count = draw(st.integers(2, 5))
    noise = eps * draw(st.sampled_from([0.01, 0.2, 1, 3]))
    spread = eps * draw(st.sampled_from([0, 1, 3, 10]))
    candidates = []
    for n in range(1, count + 1):
        seeds = int(rng.choice([0, 1, 2, 3, 6], p=[0.07, 0.08, 0.15, 0.35, 0.35]))
        by_word = 200 * eps + rng.uniform(0, spread) + rng.normal(0, noise, words)
        losses = {seed: by_word + rng.normal(0, noise) for seed in range(seeds)}
        diverged = [seeds] if rng.random() < 0.12 else []
        candidates.append(Candidate({"n": n}, (n, 1), losses, diverged))
    return candidates


def shows(text, value):
    """Say whether the text is this value, rounded to the digits that the text has."""
    decimals = len(text.partition(".")[2])
    return abs(float(text) - value) <= 0.5001 * 10**-decimals


def _shows_all(texts, values):
    return all(shows(text, value) for text, value in zip(texts, values, strict=True))


def _split(values):
    return re.split(r", | and | or ", values)


def _check(text, rules):
    """Find the rule whose pattern is the whole text, and require what it says of the groups."""
    for pattern, is_true in rules.items():
        match = re.fullmatch(pattern, text)
        if match:
            assert is_true(*match.groups()), f"The figures do not show: {text}"
            return
    raise AssertionError(f"No rule checks: {text}")


def _sentences(text):
    return re.split(r"(?<=\.) ", text)


def check_summary(text, ranking, more_rules=None):
    """Check "Use ..." and what follows it. `more_rules` is for a view's own sentences."""
    band = ranking.band
    choice = ranking.choice
    best = ranking.best
    gap = ranking.gain(choice, best)
    tokens = ranking.evidence.tokens.sum()
    scores = [c.total() / tokens for c in ranking.evidence.candidates if c.losses]
    is_lowest = ranking.mean_loss[choice] <= min(scores) + 1e-9 * band.eps

    def costs(clause):
        return clause is None or best.cost > choice.cost

    extra = r"(, which (?:costs more|needs \d+\.\d times the \w+|needs [1-9]\d*% more \w+))?\."
    rules = {
        r"Use .*, the best tried\.": lambda: is_lowest,
        r"Use .*, the best of those that finished on every seed\.": lambda: (
            choice is best and not choice.diverged
        ),
        r"Use .*\.": lambda: True,
        rf"It gives up ({NUMBER}) to [^,]*{extra}": lambda amount, clause: (
            shows(amount, gap.value) and float(amount) > 0 and costs(clause)
        ),
        rf"It is as good as [^,]*{extra}": lambda clause: (
            gap.value < band.lower and gap.high < band.upper and costs(clause)
        ),
        rf"It has scored the same as [^,]*{extra}": lambda clause: (
            gap.value < band.lower and costs(clause)
        ),
        r"It is a close call between (.*) and (.*)\.": lambda one, other: (
            one != other and ranking.gives_up[ranking.close_call] < band.upper
        ),
    }
    for sentence in _sentences(text):
        _check(sentence, (more_rules or {}) | rules)


def check_certainty(text, ranking):
    """Check the sentence of a settled answer."""
    assert ranking.settled
    choice = ranking.choice
    others = [c for c in ranking.evidence.candidates if c.losses and c is not choice]

    def is_true(scope, limit, cheaper):
        rivals = others if scope == "tried" else [c for c in others if not c.diverged]
        if not all(rival in ranking.contenders for rival in rivals):
            return False
        at_most = max(0, *(ranking.gain(choice, rival).high for rival in rivals))
        is_bound = shows(limit, at_most) if limit else at_most < ranking.band.eps / 10
        reference = [choice] if cheaper == "worse" else ranking.contenders
        is_worse = (any(ranking.gain(c, r).low > 0 for r in reference) for c in ranking.cheaper)
        return is_bound and all(is_worse) and bool(cheaper) == bool(ranking.cheaper)

    settled = (
        r"Settled(?: at [^:]*)?: nothing (tried|that finished on every seed) is better"
        rf"(?: by more than ({NUMBER}))?"
        r"(?:, and everything cheaper is (worse|worse than the best))?\."
    )
    alone = r"No other configuration trained on all its seeds, so there is none to compare\."
    _check(text, {settled: is_true, alone: lambda: all(other.diverged for other in others)})


def check_doubt(clause, ranking):
    """Check the reason that an answer is not settled."""
    assert not ranking.settled
    band = ranking.band
    choice = ranking.choice
    scored = [c for c in ranking.evidence.candidates if c.losses]

    def words_are_the_limit(said):
        has_words = len(ranking.evidence.tokens) > 1
        return not said or (has_words and not all(d.seeds_would_help for d in ranking.doubts))

    words = "(, and there are too few validation words to tell)?"
    rules = {
        "every configuration diverges on some seeds": lambda: all(c.diverged for c in scored),
        "the best lr.* is at the edge of those tried": lambda: ranking.unfair[0].at_edge,
        "the best lr.* has not been found, .*": lambda: not ranking.unfair[0].rate_found,
        ".* may do as well at a rate that diverges on some seeds": lambda: ranking.unlucky,
        ".* may be as good, and may have diverged by bad luck": lambda: (
            ranking.set_aside[0].diverged
        ),
        ".* may gain more beyond the largest value tried": lambda: ranking.gaining,
        "one seed cannot show how much of this is chance": lambda: len(choice.losses) == 1,
        rf"it may give up as much as ({NUMBER}){words}": lambda amount, said: (
            shows(amount, ranking.gives_up_at_most(choice))
            and ranking.gives_up_at_most(choice) >= band.upper
            and words_are_the_limit(said)
        ),
        f"the cheaper .* may be as good{words}": lambda said: (
            any(ranking.gives_up_at_least(c).amount <= band.lower for c in ranking.cheaper)
            and words_are_the_limit(said)
        ),
    }
    _check(clause, rules)


def check_clauses(clauses, ranking, key):
    """Check what a recommendation says of the other values of a size or an option."""
    band = ranking.band
    choice = ranking.choice
    line = {literal(other.values[key]): other for other in ranking.line(key)}
    candidates = ranking.evidence.candidates

    def lead_over(value):
        return ranking.gain(line[value], choice, ALPHA)

    def most_added(values, end):
        return max(getattr(lead_over(value).reversed, end) for value in _split(values))

    def are_worse(values, amounts):
        leads = [lead_over(value) for value in _split(values)]
        are_sure = all(lead.low > 0 and lead.value > band.eps for lead in leads)
        return are_sure and _shows_all(_split(amounts), [lead.value for lead in leads])

    def diverged(value):
        return any(c.diverged and literal(c.values[key]) == value for c in candidates)

    step = r"going from (\w+) to \w+"
    rules = {
        rf"{step} (?:gains|lowers the loss by) ({NUMBER})(?: \(\d+% in perplexity\))?": (
            lambda value, amount: lead_over(value).low > 0 and shows(amount, lead_over(value).value)
        ),
        rf"{step} gains {BOUNDED}, which may be chance": lambda value, *figures: (
            _shows_all(figures, lead_over(value)) and lead_over(value).low <= 0
        ),
        rf"{step} loses {BOUNDED}": lambda value, *figures: _shows_all(
            figures, lead_over(value).reversed
        ),
        "larger values may gain more": lambda: all(
            other.values[key] < choice.values[key] for other in line.values()
        ),
        rf"({VALUES}) adds? nothing": lambda values: (
            most_added(values, "value") < band.eps / 10 and most_added(values, "high") < band.upper
        ),
        rf"({VALUES}) adds? only ({NUMBER})": lambda values, amount: (
            shows(amount, most_added(values, "value")) and most_added(values, "high") < band.upper
        ),
        rf"({VALUES}) may add as much as ({NUMBER})": lambda values, amount: shows(
            amount, most_added(values, "high")
        ),
        rf"(?:larger hurts: )?({VALUES}) (?:is|are) worse by (.*?)(?:, like .*)?": are_worse,
        rf"(\w+) is behind by {BOUNDED}": lambda value, *figures: (
            _shows_all(figures, lead_over(value)) and lead_over(value).value >= 0
        ),
        rf"(\w+) is ahead by {BOUNDED}": lambda value, *figures: (
            _shows_all(figures, lead_over(value).reversed) and lead_over(value).value < 0
        ),
        r"(\d+) others? may be close too": lambda count: int(count) + 3 <= len(line),
        r"(\w+) (?:diverged|failed)(?: on \d+ of \d+ seeds)?": diverged,
        "it has no effect, since every value gave the very same results": lambda: all(
            not c.diverged and c.total() == choice.total() for c in candidates
        ),
    }
    for clause in clauses:
        _check(clause, rules)


def check_curve(curve, more_rules=None):
    """Check a plateau's sentences against its own table. `more_rules` is for a view's own."""
    points = {literal(point.value): point for point in curve.values}
    verdicts = [point.verdict for point in curve.values]
    answer = curve.plateau if curve.ordered else curve.winner
    has_answer = False

    def larger_than(value):
        return [point for point in curve.values if point.value > points[value].value]

    def gain_is(value, *figures):
        point = points[value]
        return _shows_all(figures, [point.gain, point.gain_low, point.gain_high])

    def leads_are(leads):
        return all(gain_is(*lead) for lead in re.findall(rf"(\S+) by {BOUNDED}", leads))

    def diminish(value, scope, limit):
        point = points[value]
        is_bound = shows(limit, point.gain_high) if limit else point.gain_high <= 0
        covers_all = scope or all(larger.seeds for larger in larger_than(value))
        is_marked = point.verdict in ("enough", "close call") and not point.diverged
        return point.value == answer and is_marked and is_bound and covers_all

    def wins(value):
        others = [point for point in curve.values if point is not points[value]]
        are_worse = all(point.verdict == "worse" for point in others)
        is_marked = points[value].verdict == "best" and not points[value].diverged
        return points[value].value == answer and is_marked and are_worse

    def last_gain(value, *figures):
        is_below_the_plateau = answer is None or points[value].value < answer
        is_sure = points[value].gain_low > curve.eps
        return is_sure and is_below_the_plateau and gain_is(value, *figures)

    def hurts(values, amounts):
        harms = [points[value].harm for value in _split(values)]
        return min(harms) > curve.eps and _shows_all(_split(amounts), harms)

    def have_unfinished_runs(values):
        return all(points[value].diverged or not points[value].seeds for value in _split(values))

    def have_no_result(values):
        return not any(points[value].diverged or points[value].seeds for value in _split(values))

    key = re.escape(curve.key)
    answers = {
        rf"Returns diminish at {key}=(\S+): no larger value( that finished on every seed)? gains "
        rf"(?:anything|more than ({NUMBER})) \(ε = .*\)\.": diminish,
        rf"Returns diminish at {key}=(\S+): no larger value finished on every seed\.": (
            lambda value: not any(point.seeds for point in larger_than(value))
        ),
        rf"{key}=(\S+) wins: it beats (.*)\.": lambda value, leads: (
            wins(value) and leads_are(leads)
        ),
        rf"{key}=(\S+) wins: it alone never diverged\.": lambda value: (
            wins(value) and sum(not point.diverged for point in curve.values) == 1
        ),
    }
    rules = {
        r"Provisional.*, on one seed\.": lambda: any(point.seeds == 1 for point in curve.values),
        rf"No verdict on {key}: .*\.": lambda: set(verdicts) == {"undecided"},
        rf"Still gaining at {key}=(\S+), the largest tested .*": lambda value: (
            not larger_than(value) and set(verdicts[:-1]) == {"gaining"}
        ),
        rf"{key}=(\S+) would do alone, but the sweep needs the largest\.": lambda value: (
            points[value].verdict == "enough"
        ),
        rf"Undecided from {key}=\S+: not every run finished at (.*)\.": have_unfinished_runs,
        rf"Undecided from {key}=(\S+): {key} \S+ → \S+ gains {BOUNDED}; ε is .*": (
            lambda value, *figures: (
                points[value].verdict == "undecided" and gain_is(value, *figures)
            )
        ),
        rf"Last worthwhile gain: {key} (\S+) → \S+ gains {BOUNDED}\.": last_gain,
        rf"No clear winner for {key}: \S+ leads (.*)\.": lambda leads: (
            "best" not in verdicts and leads_are(leads)
        ),
        rf"No comparison: only one value of {key} can be ranked\.": lambda: (
            "best" not in verdicts and sum(point.seeds > 0 for point in curve.values) == 1
        ),
        r"There is no result for (.*)\.": have_no_result,
        r"Larger hurts: (.*) (?:is|are) worse than a smaller one, by (.*)\.": hurts,
        rf"{key}=(\S+) (?:diverged|failed) on (\d+) seeds?\.": lambda value, count: (
            points[value].diverged == int(count)
        ),
    }
    for sentence in _sentences(curve.summary):
        _check(sentence, (more_rules or {}) | answers | rules)
        has_answer |= any(re.fullmatch(pattern, sentence) for pattern in answers)
    assert has_answer == (answer is not None or "best" in verdicts), curve.summary


def check_forecast(forecast, more_rules=None):
    """Check a forecast's summary against its fields."""
    figures = [forecast.value, forecast.low, forecast.high]
    if forecast.value is None:
        assert forecast.summary.startswith("No forecast: ") and figures == [None] * 3
        for miss in re.findall(rf"missed the largest by ({NUMBER})", forecast.summary):
            assert shows(miss, forecast.backtest_error)
        return
    rules = {
        rf".* would reach about {BOUNDED}\.": lambda *shown: (
            _shows_all(shown, figures) and forecast.low <= forecast.value <= forecast.high
        ),
        rf"The same method missed the largest run tried by ({NUMBER})\.": lambda miss: shows(
            miss, forecast.backtest_error
        ),
    }
    for sentence in _sentences(forecast.summary):
        _check(sentence, (more_rules or {}) | rules)


def check_comparison(comparison):
    """Check the verdict of a comparison against its interval."""
    low = comparison.gain_low
    high = comparison.gain_high
    truths = {
        "A is better": high < 0,
        "B is better": low > 0,
        "Neither is surely better": low <= 0 <= high,
    }
    pattern = (
        r"(.*?)(?: on the test words)?: A's loss minus B's is "
        rf"({NUMBER}) nats \((\d+)% interval ({NUMBER}) to ({NUMBER})\)\."
    )

    def is_true(verdict, gain, level, *ends):
        is_shown = _shows_all([gain, *ends], [comparison.a_nll - comparison.b_nll, low, high])
        return truths[verdict] and is_shown and int(level) == round(100 * (1 - 2 * ALPHA))

    _check(comparison.lines[0], {pattern: is_true})
