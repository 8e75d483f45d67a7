"""What keeps a table's answer from being settled, beyond chance. Each doubt is a clause that names
its cause and what would remove it."""

import shlex
from collections.abc import Iterable, Sequence
from statistics import median_low

from lmexp.direction import may_be_a_percentage, same_as_percentage, word_set, words_of
from lmexp.stats import Candidate
from lmexp.stats.candidates import grouped_without
from lmexp.tables.cells import is_number
from lmexp.tables.confounders import Confounder, Pattern
from lmexp.tables.outcomes import State, state_of
from lmexp.tables.sheet import Role
from lmexp.tables.table import Table, configuration_of
from lmexp.wording import counted, label, listed, literal

MOST_NAMED = 3
ONLY_A_RANKING = "with one run a configuration, this is only a ranking"
COMPUTE_WORDS = word_set("flop flops compute tflops pflops")
TRAINING_WORDS = word_set("train training pretraining")


def of_columns(table: Table) -> list[str]:
    """Return the doubts on the columns that are not accounted for."""
    return _of_confounders(table, [c for c in table.confounders if not c.is_harmless])


def _of_confounders(table: Table, blocking: list[Confounder]) -> list[str]:
    other_doubts = _of_mixed_units(table) + _of_partial_seeds(table)
    for column in table.roles.columns(Role.STATE):
        other_doubts += _of_unknown_states(table, column)
    if not blocking:
        return other_doubts
    findings = [_finding(confounder) for confounder in blocking[:MOST_NAMED]]
    if others := [confounder.column for confounder in blocking[MOST_NAMED:]]:
        findings.append(f"the runs also differ in {listed(others)}")
    subject = "it" if len(blocking) == 1 else "each"
    remedy = "Choose one value with --where"
    if all(confounder.role in (Role.SETTING, Role.NAME) for confounder in blocking):
        remedy = f"Add {subject} to --keys, choose one value with --where"
    columns = shlex.quote(",".join(confounder.column for confounder in blocking))
    remedy += f", or add --ignore {columns} if {subject} has no part in the score"
    if all(confounder.role is Role.SCORE for confounder in blocking):
        remedy = f"Add --ignore {columns} if {subject} was measured, and was not set"
    return [f"{'; '.join(findings)}. {remedy}", *other_doubts]


def _finding(confounder: Confounder) -> str:
    column = confounder.column
    examples = " and ".join(map(_shown, confounder.examples))
    if confounder.role is Role.LENGTH:
        return f"the runs are of unequal length ({column} is {examples})"
    if confounder.pattern is Pattern.AMONG_REPEATS:
        return f"runs that count as repeats differ in {column} ({examples})"
    return f"{column} changes together with {confounder.key} ({examples})"


def _shown(value: object) -> str:
    if value is None:
        return "an empty cell"
    return f"{value:,}" if is_number(value) else literal(value)


def _of_mixed_units(table: Table) -> list[str]:
    """Find a score below 1 that, as a percentage, would lie near a score above 1."""
    name = table.metric.name
    if not may_be_a_percentage(name):
        return []
    scores = [score for each in table.configurations for score in each.scores.values()]
    fractions = [score for score in scores if 0 < score < 1]
    percentages = [score for score in scores if 1 < score <= 100]
    if not fractions or not percentages:
        return []
    fraction = max(fractions)
    percentage = min(percentages, key=lambda score: abs(score - 100 * fraction))
    if not same_as_percentage(fraction, percentage):
        return []
    return [
        f"{name} seems to mix fractions and percentages ({fraction:g} and {percentage:g}). Write "
        "all in one unit, or choose one kind with --where"
    ]


def _of_partial_seeds(table: Table) -> list[str]:
    """Where a seed has several rows, such as one for each fold, another row mends no failure."""
    usual_counts = [count for each in table.configurations for count in each.usual_counts]
    usual = median_low(usual_counts or [1])
    for configuration in table.configurations:
        fewest = min(configuration.retried_counts, default=usual)
        if fewest < usual:
            name = label(dict(zip(table.keys, configuration.values, strict=True)))
            return [
                f"a seed usually has {usual} scores, but one of {name} has a failure and only "
                f"{fewest}. Run the failed rows again"
            ]
    return []


def _of_unknown_states(table: Table, column: str) -> list[str]:
    if table.ignores(column) or column in table.keys:
        return []
    cells = table.sheet.columns[column]
    states = list(dict.fromkeys(cells[row] for row in table.scored_rows))
    unknown = [state for state in states if state_of(state) is State.UNKNOWN]
    if len(states) < 2 or not unknown:
        return []
    return [
        f"lmexp does not know whether a run with {label({column: unknown[0]})} has finished. "
        f"Leave it out with --where, or add --ignore {shlex.quote(column)} if it has"
    ]


def of_failures(table: Table, options: Sequence[Candidate], choice: Candidate) -> list[str]:
    """Return a doubt for each configuration that failed, and that might otherwise be the answer.

    The options are those of `Table.without_idle_failures`.
    """
    chosen = configuration_of(choice)
    contending = []
    for option in options:
        is_marked = option.diverged and option.losses
        if is_marked or (chosen.failed and configuration_of(option) is chosen):
            contending.append(option)
    doubts = []
    for option in sorted(contending, key=table.loss)[:MOST_NAMED]:
        mean = f"{table.score(option):.{table.band.decimals}f}"
        doubts.append(
            f"{failure_of(table, option)}, and its mean of {mean} is that of the survivors. "
            "Run the failed seeds again"
        )
    lost = [option for rates in grouped_without(options, "lr") for option in _lost(rates)]
    for option in lost[:MOST_NAMED]:
        doubts.append(f"{failure_of(table, option)}. Run it again, or leave it out with --where")
    return doubts + _of_unplaced_failures(table)


def _lost(rates: Sequence[Candidate]) -> list[Candidate]:
    """Return one configuration's rates that have no score, less those that were just too high."""
    scored = [option.rate or 0 for option in rates if option.losses]
    if not scored:
        return [rates[0]]
    highest = max(scored)
    return [option for option in rates if not option.losses and (option.rate or 0) <= highest]


def _of_unplaced_failures(table: Table) -> list[str]:
    """A run that failed before its settings were written down may be any configuration's."""
    failed_rows = [row for row, outcome in enumerate(table.outcomes) if outcome.failed]
    failed = table.sheet.take(failed_rows)
    count = 0
    for sheet in (failed, table.selection.screened):
        for values, state in zip(sheet.rows(table.keys), table.states_in(sheet), strict=True):
            is_blank = all(value is None for value in values)
            # An upload of data finishes, and has no score.
            if is_blank and state_of(state) not in (State.FINISHED, State.RUNNING):
                count += 1
    is_a_configuration = any(set(each.values) == {None} for each in table.configurations)
    if not count or is_a_configuration:
        return []
    key = table.keys[0]
    return [
        f"{counted(count, 'run')} failed with no {key}, and may belong to any configuration. "
        f"Add --where {shlex.quote(f'{key}!=null')} if that has no part in the comparison"
    ]


def of_running(table: Table) -> list[str]:
    """A configuration whose runs are all still running has not failed, and may yet be the best."""
    ended = {configuration.values for configuration in table.configurations}
    for values, outcome in zip(table.sheet.rows(table.keys), table.outcomes, strict=True):
        is_running = outcome.score is None and not outcome.failed
        if is_running and values not in ended and set(values) != {None}:
            name = label(dict(zip(table.keys, values, strict=True)))
            return [f"no run of {name} has ended yet. Wait for it, or leave it out with --where"]
    return []


def of_idle_seeds(table: Table) -> list[str]:
    """Repeats that never differ show nothing of chance, as when a script does not use its seed."""
    spreads = (len(set(each.scores.values())) > 1 for each in table.configurations)
    if not table.has_repeats or any(spreads):
        return []
    return [
        "all seeds of a configuration have the very same score, so they count for one run. Check "
        "that the seed is used, and that the scores have enough digits"
    ]


def failure_of(table: Table, option: Candidate) -> str:
    configuration = configuration_of(option)
    name = label(table.named(option.values))
    if configuration.runs == 1:
        return f"{name} has no score on its only run"
    runs = counted(configuration.runs, "seed" if table.paired else "run")
    return f"{name} has no score on {len(configuration.failed):,} of {runs}"


def of_shared_rate(table: Table) -> list[str]:
    """Choices at one rate are settled only if the user asks for the answer at that rate."""
    shared = table.shared_rate
    if not shared or any(name in table.question.filtered for name in shared):
        return []
    name, rate = next(iter(shared.items()))
    return [
        f"every run has {label(shared)}, and the rate alone can turn this round. For the answer "
        f"at that rate, add --where {shlex.quote(label({name: rate}))}"
    ]


def of_unequal_rates(table: Table) -> list[str]:
    """Sizes may be compared at one rate, but not if one of them ran only at a rate of its own."""
    if len({option.rate for option in table.options}) < 2:
        return []
    for candidate in table.ranking.contenders:
        if len(candidate.rates) == 1:
            name = label(table.named(candidate.values))
            return [f"{name} ran at no other rate, while the rates differ between configurations"]
    return []


def of_data(table: Table, keys: Iterable[str]) -> list[str]:
    """Scores on different data do not compare, unless it is only the training data that differs."""
    doubts = []
    for key in keys:
        is_for_training = not TRAINING_WORDS.isdisjoint(words_of(key))
        if table.roles[key] is not Role.DATA or is_for_training or table.ignores(key):
            continue
        if len({table.sheet.columns[key][row] for row in table.scored_rows}) > 1:
            doubts.append(
                f"scores on one {key} do not compare with those on another. Choose one with "
                f"--where, or add --ignore {shlex.quote(key)} if all were scored on the same data"
            )
    return doubts


def of_recommendation(table: Table) -> list[str]:
    """Return every doubt that the ranking itself does not know of, the gravest first."""
    ranking = table.ranking
    doubts = of_data(table, table.keys)
    doubts += of_failures(table, table.ranked_options, ranking.choice)
    doubts += of_columns(table)
    doubts += of_idle_seeds(table) + of_running(table)
    if len(ranking.evidence.candidates) < 2:
        doubts.append("there is only one configuration, so nothing is compared")
    elif not table.has_repeats:
        doubts.insert(0, ONLY_A_RANKING)
    elif _compares_choices(table):
        doubts += of_shared_rate(table)
    elif len(grouped_without(table.options, "lr")) > 1:
        doubts += of_unequal_rates(table)
    return doubts


def of_forecast(table: Table) -> list[str]:
    """Return the doubts that leave nothing to forecast from."""
    doubts = of_data(table, table.keys)
    doubts += _of_confounders(table, [c for c in table.confounders if not c.is_scaled])
    # A forecast takes every size to help. At a fixed compute, a larger model sees fewer tokens.
    for size in table.sizes:
        if len(table.sizes) > 1 and not COMPUTE_WORDS.isdisjoint(words_of(size)):
            doubts.append(
                f"{size} is shared between the model and its training, so more of another size "
                f"can be worse. Give the tokens in its place, which are about {size} / (6 × "
                "parameters)"
            )
    return doubts


def _compares_choices(table: Table) -> bool:
    """Say whether a key varies that is neither a size nor the rate."""
    choices = table.ranking.evidence.choices
    return any(len({option.values[key] for option in table.options}) > 1 for key in choices)
