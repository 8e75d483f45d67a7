"""The keys of a question that names none: those that are taken, and those that are suggested."""

import shlex
from dataclasses import replace

from lmexp.direction import direction_of, words_of
from lmexp.errors import LmexpError
from lmexp.tables.conditions import Condition
from lmexp.tables.confounders import is_function
from lmexp.tables.question import Question
from lmexp.tables.roles import (
    COMMAND_WORDS,
    NOTE_NAMES,
    SCORE_WORDS,
    SETTING_WORDS,
    SIZE_WORDS,
    TIME_WORDS,
    VALIDATION_WORDS,
    Column,
    Roles,
    is_rate,
)
from lmexp.tables.sheet import Role, Sheet
from lmexp.wording import listed, literal

MOST_SUGGESTED = 12
MOST_LISTED = 60  # columns, in a message


def _varying(sheet: Sheet, roles: Roles, question: Question, *wanted: Role) -> list[str]:
    columns = [name for name in roles.columns(*wanted) if name not in question.ignore]
    return [name for name in columns if len(set(sheet.columns[name])) > 1]


def default_keys(sheet: Sheet, roles: Roles, question: Question) -> list[str]:
    """Return the settings of wandb's runs that vary, less those that differ on every run."""
    data = [key for key in _varying(sheet, roles, question, Role.DATA) if key not in question.asked]
    if data and not question.asked:
        values = listed(list(dict.fromkeys(sheet.columns[data[0]]))[:5])
        lead = f"The runs differ in {data[0]} ({values}), and their scores do not compare."
        raise suggestion(sheet, roles, question, lead)
    settings = [*data, *_varying(sheet, roles, question, Role.SETTING)]
    if question.asked:
        # A setting that changes only with what is asked about would leave nothing to compare.
        asked = sheet.rows(question.asked)
        return [key for key in settings if not is_function(asked, sheet.columns[key])]
    shared = [key for key in settings if not Column(key, sheet.columns[key]).differs_on_every_run]
    if settings:
        return shared or settings
    # With one run for each activation, that setting looks like an id.
    labels = _varying(sheet, roles, question, Role.LABEL)
    in_config = [key for key in labels if sheet.declared.get(key) is Role.SETTING]
    return [key for key in in_config if key not in roles.times][:1]


def suggestion(sheet: Sheet, roles: Roles, question: Question, lead: str = "") -> LmexpError:
    """Return the error that lists the columns, and ends with a command to try."""
    for column in _varying(sheet, roles, question, Role.DATA):
        if column not in question.keys:
            one_value = Condition(column, "=", literal(sheet.columns[column][0]))
            question = replace(question, where=[*question.where, one_value])
            sheet = sheet.take(sheet.meeting([one_value]))
    metric = question.metric or _likely_metric(roles)
    keys = question.keys or _likely_keys(sheet, roles, question)

    words = ["--table", sheet.name, "--metric", metric or "COLUMN"]
    words += ["--keys", ",".join(keys) or "COLUMN"]
    for condition in question.where:
        words += ["--where", str(condition)]
    if question.ignore:
        words += ["--ignore", ",".join(question.ignore)]
    if question.maximize is not None:
        words.append("--maximize" if question.maximize else "--minimize")

    if not lead:
        columns = ", ".join(list(sheet.columns)[:MOST_LISTED])
        more = ", and more" if len(sheet.columns) > MOST_LISTED else ""
        lead = f"Name the metric and the keys. The columns are: {columns}{more}."
    return LmexpError(f"{lead} Perhaps:\n  lmexp recommend {shlex.join(words)}")


def _likely_metric(roles: Roles) -> str | None:
    """Prefer a score on validation data, and then one whose name tells its direction."""

    def promise(name: str) -> tuple[bool, bool, bool, bool]:
        words = words_of(name)
        has_direction = direction_of(name) is not None
        on_validation = has_direction and not VALIDATION_WORDS.isdisjoint(words)
        return on_validation, has_direction, "train" not in words, name not in roles.by_values_alone

    return max(roles.columns(Role.SCORE), key=promise, default=None)


def _likely_keys(sheet: Sheet, roles: Roles, question: Question) -> list[str]:
    """Take the settings that tell runs apart, the coarsest first, or else the runs' names."""
    settings = _varying(sheet, roles, question, Role.SETTING)
    seeds = roles.columns(Role.SEED)
    keys: list[str] = []
    for name in sorted(settings, key=lambda name: len(set(sheet.columns[name]))):
        column = Column(name, sheet.columns[name])
        if column.last_word in COMMAND_WORDS and column.differs_on_every_run:
            continue
        if column.is_numeric and name not in sheet.declared and not is_rate(name):
            adds_nothing = is_function(sheet.rows([*keys, *seeds]), column.cells)
            # The depth of a forest tells no runs apart, but is empty for the other models.
            is_conditional = None in column.cells and is_function(sheet.rows(keys), column.cells)
            if _may_be_a_score(column) or (keys and adds_nothing and not is_conditional):
                continue
        keys.append(name)
        if len(keys) == MOST_SUGGESTED:
            break
    if keys:
        return [name for name in settings if name in keys]
    labels = _varying(sheet, roles, question, Role.NAME, Role.LABEL)
    names = [name for name in labels if name not in roles.times and name.lower() not in NOTE_NAMES]
    return names[:1]


def _may_be_a_score(column: Column) -> bool:
    if column.has_word(SETTING_WORDS) or column.last_word in SIZE_WORDS:
        return False
    if column.has_word(SCORE_WORDS) or column.last_word in TIME_WORDS:
        return True
    return column.differs_on_every_run or column.looks_measured
