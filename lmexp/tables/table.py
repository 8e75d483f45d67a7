"""A table of runs as evidence: its configurations as candidates, and the ranking of those."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np

from lmexp.direction import higher_is_better
from lmexp.errors import LmexpError
from lmexp.settings.values import Flat, Value
from lmexp.stats import Band, Candidate, Evidence, Metric, Ranking
from lmexp.stats.rates import at_own_rates, best_by_seeds
from lmexp.tables.cells import is_number
from lmexp.tables.configurations import Cells, Configuration, configurations_of, seeds_pair_runs
from lmexp.tables.confounders import Confounder, Design, Pattern
from lmexp.tables.keys import default_keys, suggestion
from lmexp.tables.outcomes import Outcome, State, gravest, outcomes_of, state_of
from lmexp.tables.question import Question
from lmexp.tables.roles import Column, is_length, is_rate
from lmexp.tables.selection import select
from lmexp.tables.sheet import Role, Sheet
from lmexp.tracking.logged import History

LEADERS = 20  # the configurations for which more runs are asked
ONE_WORD = np.ones(1)  # to the estimator, a run that has only a score has a single word


class Table:
    """The runs that a question is about.

    An *option* is a configuration as a `Candidate`, whose losses are the scores, negated if higher
    is better. In an option's values the rate is called `lr`, whatever its column is called.
    """

    def __init__(self, question: Question) -> None:
        self.question = question
        self.selection = select(question)
        self.sheet = self.selection.sheet
        self.roles = self.selection.roles
        if not question.metric:
            raise suggestion(self.sheet, self.roles, question)
        if not (question.keys or question.asked or self.selection.wandb):
            raise suggestion(self.sheet, self.roles, question)

        if cell := self.sheet.grouped.get(question.metric):
            raise LmexpError(
                f"{question.metric} has {cell}, whose mark may part thousands or decimals. Save "
                "the file with commas between cells, decimal points and no marks for thousands."
            )

        how_to_say = "Add --maximize or --minimize."
        higher = higher_is_better(question.metric, question.maximize, how_to_say)
        scores = self.sheet.columns[question.metric]
        states = self.states_in(self.sheet)
        self.outcomes = outcomes_of(question.metric, scores, states, higher, question.unfinished)
        self.scored_rows = [row for row, run in enumerate(self.outcomes) if run.score is not None]
        self.metric = self._metric(question.metric, higher)

        self.keys = self._keys()
        self.rate = min(filter(is_rate, self.keys), key=len, default=None)
        seed_columns = [name for name in self.roles.columns(Role.SEED) if not self.ignores(name)]
        values = self.sheet.rows(self.keys)
        seeds = self.sheet.rows(seed_columns)
        self.paired = seeds_pair_runs(values, seeds)
        self.screened_failures = self._screened_failures(values)
        values += self.screened_failures.rows(self.keys)
        seeds += self.screened_failures.rows(seed_columns)
        failures = [Outcome(None, failed=True)] * len(self.screened_failures)
        configurations = configurations_of(values, seeds, self.outcomes + failures, self.paired)
        # A run with no score and none of the keys is in no configuration.
        no_keys = (None,) * len(self.keys)
        self.configurations = [c for c in configurations if c.scores or c.values != no_keys]

    def ignores(self, column: str) -> bool:
        return column in self.question.ignore

    def states_in(self, sheet: Sheet) -> list[Value]:
        return list(map(gravest, sheet.rows(self.roles.columns(Role.STATE))))

    def _screened_failures(self, values: list[Cells]) -> Sheet:
        """Return the runs that --where drops for their results, from configurations that it keeps.

        Without them, `--where state=finished` would leave only the survivors. A sound run of
        another length is no failure.
        """
        screened = self.selection.screened
        kept = {values[row] for row in self.scored_rows}
        tests = [test for test in self.question.where if self.roles[test.column] is not Role.LENGTH]
        of_another_length = set(screened.meeting(tests))
        states = self.states_in(screened)
        scores = screened.columns[self.metric.name]
        rows = []
        for row, key_values in enumerate(screened.rows(self.keys)):
            state = state_of(states[row])
            has_failed = state is State.FAILED or not is_number(scores[row])
            is_sound = row in of_another_length and not has_failed
            if key_values in kept and state is not State.RUNNING and not is_sound:
                rows.append(row)
        return screened.take(rows)

    @property
    def left_out(self) -> Counter[str]:
        """The number of rows that give no score, for each reason."""
        reasons = Counter(outcome.reason for outcome in self.outcomes if outcome.score is None)
        return reasons + self.selection.strays

    def _metric(self, name: str, higher: bool) -> Metric:
        scores = [outcome.score for outcome in self.outcomes if outcome.score is not None]
        if not scores:
            reasons = "; ".join(f"{count:,} {why}" for why, count in self.left_out.items())
            can_keep = any(outcome.had_a_number for outcome in self.outcomes)
            advice = "--unfinished keeps them" if can_keep else "Check --where and --metric"
            raise LmexpError(f"No row is left with a score: {reasons}. {advice}.")
        return Metric.of(name, higher, scores)

    def _keys(self) -> list[str]:
        question = self.question
        if question.keys:
            keys = [*question.keys, *question.asked]
        elif self.selection.wandb:
            keys = [*question.asked, *default_keys(self._training_runs(), self.roles, question)]
        else:
            keys = list(question.asked)
        if question.asked and not question.keys and not any(map(is_rate, keys)):
            keys += self._rate_columns[:1]
        keys = [key for key in dict.fromkeys(keys) if self.roles[key] is not Role.SEED]
        if self.metric.name in keys:
            raise LmexpError(f"{self.metric.name} is the metric, so it cannot also be a key.")
        if not keys or not set(question.asked) <= set(keys):
            raise LmexpError(
                "There is no setting to compare: runs that differ only in their seed are repeats. "
                "Name a column of settings, or loosen --where."
            )
        for column in [*keys, *question.filtered]:
            if cell := self.sheet.unclear.get(column):
                raise LmexpError(
                    f"{column} has {cell} among whole numbers, so its point may mark thousands. "
                    f"Write {cell.replace('.', '')} if it does, or else {cell}0."
                )
        return keys

    @property
    def _rate_columns(self) -> list[str]:
        settings = self.roles.columns(Role.SETTING)
        return [name for name in settings if is_rate(name) and not self.ignores(name)]

    def _training_runs(self) -> Sheet:
        """Return the runs that have a score, and the failed runs that share a setting with them."""
        rows = set(self.scored_rows)
        failed_rows = [row for row, outcome in enumerate(self.outcomes) if outcome.failed]
        for name in self.roles.columns(Role.SETTING):
            cells = self.sheet.columns[name]
            if any(cells[row] is not None for row in self.scored_rows):
                rows.update(row for row in failed_rows if cells[row] is not None)
        return self.sheet.take(sorted(rows))

    @cached_property
    def has_repeats(self) -> bool:
        return any(len(configuration.scores) > 1 for configuration in self.configurations)

    def named(self, values: Flat) -> Flat:
        """Give the rate in an option's values its column's name again."""
        return {self.column_of(key): value for key, value in values.items()}

    def column_of(self, key: str) -> str:
        return self.rate if key == "lr" and self.rate else key

    def key_of(self, column: str) -> str:
        return "lr" if column == self.rate else column

    @cached_property
    def option_keys(self) -> list[str]:
        return [self.key_of(column) for column in self.keys]

    @cached_property
    def sizes(self) -> list[str]:
        """The keys whose larger values are taken to cost more: numbers that are never below 1."""
        return [key for key in self.keys if key != self.rate and self._varies_above(key, 1)]

    def _varies_above(self, key: str, least: float) -> bool:
        place = self.keys.index(key)
        values = {configuration.values[place] for configuration in self.configurations}
        return len(values) > 1 and all(is_number(value) and value >= least for value in values)

    @cached_property
    def shared_rate(self) -> Flat:
        """The rate of all the runs, if they have the same one and it is no key."""
        if self.rate:
            return {}
        shared = {}
        for name in self._rate_columns:
            rates = {self.sheet.columns[name][row] for row in self.scored_rows}
            if len(rates) == 1 and None not in rates:
                shared[name] = rates.pop()
        return shared

    @cached_property
    def confounders(self) -> list[Confounder]:
        """The other columns that could be settings, and that vary among the runs with a score."""
        followed = list(self.sizes)
        if self.rate and self._varies_above(self.rate, 0):
            followed.append(self.rate)  # as a schedule's last rate follows its first
        design = Design(self.configurations, self.keys, followed, self.paired)
        accounted_for = {*self.keys, *self.question.ignore}
        columns = self.roles.columns(Role.SETTING, Role.DATA, Role.LENGTH, Role.NAME, Role.SEED)
        if self.has_repeats:  # without them, nothing tells a score from a setting
            columns += self.roles.by_values_alone + self.roles.by_name_alone
        examined = [
            design.examine(name, self._examined_as(name), self.sheet.columns[name])
            for name in columns
            if name not in accounted_for
        ]
        return [each for each in examined if each and not self._is_explained(each)]

    def _examined_as(self, column: str) -> Role:
        return Role.SCORE if column in self.roles.by_name_alone else self.roles[column]

    def _is_explained(self, confounder: Confounder) -> bool:
        """Say whether the column varies only as a score, a cost or wandb's group is meant to."""
        column = confounder.column
        among_repeats = confounder.pattern is Pattern.AMONG_REPEATS
        if column in self.roles.by_name_alone and among_repeats:
            return True
        if column == self.question.cost:
            if confounder.role is Role.LENGTH or is_length(column):
                return False
            return not among_repeats or Column(column, self.sheet.columns[column]).has_many_values
        return self.sheet.declared.get(column) is Role.NAME and not among_repeats

    @cached_property
    def options(self) -> list[Candidate]:
        options = []
        for configuration in self.configurations:
            values = dict(zip(self.option_keys, configuration.values, strict=True))
            losses = {
                seed: np.array([self.metric.to_loss(score)])
                for seed, score in configuration.scores.items()
            }
            rate = values.get("lr")
            option = Candidate(
                values,
                cost=(self._cost(configuration, values), 0),
                losses=losses,
                diverged=list(configuration.failed),
                rate=rate if is_number(rate) else None,
                entries=(configuration,),
            )
            options.append(option)
        return options

    def _cost(self, configuration: Configuration, values: Flat) -> float:
        column = self.question.cost
        if column is None:
            sizes: list[Any] = [values[key] for key in self.sizes]
            return math.prod(map(float, sizes))
        costs: list[Any] = [self.sheet.columns[column][row] for row in configuration.rows]
        if not all(is_number(cost) and cost >= 0 for cost in costs):
            raise LmexpError(
                f"{column} is not a number of 0 or more in every row. Choose another --cost."
            )
        return fmean(costs) if costs else math.inf

    def score(self, candidate: Candidate) -> float:
        """Return the plain mean of the metric over the candidate's runs."""
        return fmean(configuration_of(candidate).scores.values())

    def loss(self, candidate: Candidate) -> float:
        return self.metric.to_loss(self.score(candidate))

    @cached_property
    def band(self) -> Band:
        if self.question.eps is not None:
            return Band(self.question.eps, self.metric)
        scores = [self.score(option) for option in self.options if option.losses]
        return Band(self.metric.default_eps(scores), self.metric)

    def without_idle_failures(self, options: Sequence[Candidate]) -> list[Candidate]:
        """Unmark the failures of the options whose other runs are more than ε behind anyway.

        Survivors can only flatter an option, so one that loses on them may be ranked by them. The
        rest stay marked as diverged, which keeps them from being chosen.
        """
        sound = [self.loss(option) for option in options if option.losses and not option.diverged]
        beaten_from = min(sound, default=math.inf) + self.band.eps
        ranked = []
        for option in options:
            is_beaten = option.diverged and option.losses and self.loss(option) > beaten_from
            ranked.append(replace(option, diverged=[]) if is_beaten else option)
        return ranked

    def at_best_rate(self, options: Sequence[Candidate]) -> Candidate:
        """Choose among one configuration's rates, and take one that failed only if all did."""
        best = best_by_seeds(options)
        if not self.paired:  # the second runs of two configurations share no luck
            owner = configuration_of(best)
            best.losses = {(owner, turn): loss for turn, loss in best.losses.items()}
        return best

    def evidence_of(self, options: Sequence[Candidate]) -> Evidence:
        candidates = at_own_rates(options, self.at_best_rate)
        choices = [key for key in self.keys if key != self.rate and key not in self.sizes]
        return Evidence(candidates, ONE_WORD, self.sizes, choices, rate_is_fixed=not self.rate)

    @cached_property
    def ranked_options(self) -> list[Candidate]:
        return self.without_idle_failures(self.options)

    @cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.evidence_of(self.ranked_options), self.band)

    @property
    def leading_evidence(self) -> Evidence:
        """The evidence without the candidates far down a long ranking, for advice on more runs."""
        ranking = self.ranking
        evidence = ranking.evidence
        if len(evidence.candidates) <= LEADERS:
            return evidence
        leaders = sorted(ranking.contenders, key=ranking.mean_loss.__getitem__)[:LEADERS]
        candidates = list(dict.fromkeys([*leaders, ranking.choice]))
        return replace(evidence, candidates=candidates, earlier=evidence.tried)

    def histories(
        self, candidates: Sequence[Candidate], most_runs: int
    ) -> dict[Candidate, list[History]]:
        """Return the metric's course in each candidate's runs, which only wandb's runs have."""
        wandb = self.selection.wandb
        if wandb is None:
            return {}
        rows = {candidate: configuration_of(candidate).rows[:most_runs] for candidate in candidates}
        runs = [self.selection.logged[row] for row in chain.from_iterable(rows.values())]
        histories = iter(wandb.histories(runs, self.metric.name))
        return {candidate: list(islice(histories, len(rows[candidate]))) for candidate in rows}


def configuration_of(candidate: Candidate) -> Configuration:
    return candidate.entries[0]
