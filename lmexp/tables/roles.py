"""The role of each column, by its values, the whole words of its name, and its source's word.

A column is a setting unless something shows that it is not. A setting that is taken for a score
lets a wrong answer be settled, while a score that is taken for a setting only costs an --ignore.
"""

import re
from dataclasses import dataclass
from functools import cached_property

from lmexp.direction import HIGHER_IS_BETTER, LOWER_IS_BETTER, word_set, words_of
from lmexp.settings.values import Value
from lmexp.tables.cells import is_number
from lmexp.tables.sheet import Role, Sheet

NEARLY_ALL = 0.9  # of the runs, since two of them may share a name or a score by chance
FEWEST_TO_TELL = 4  # with fewer runs, any setting may differ on each of them
CHOSEN_DIGITS = 2  # people choose numbers like 0.25 and 3e-4, and measured ones have more digits
MOST_CHOSEN_DIGITS = 3  # now and then, as in 0.125 and 0.999
LARGEST_GRID = 12  # values of one setting
SAMPLE = 200  # of a column's values, whose digits are counted

SCORE_WORDS = HIGHER_IS_BETTER | LOWER_IS_BETTER
SCORE_WORDS |= word_set("score metric objective value return gb mb")
SCORE_WORDS |= word_set("mcc kappa ece brier map mrr pearson spearman sensitivity specificity mfu")
ALSO_SETTINGS = word_set("precision value gb mb")  # as in train_precision=16
# These may follow a score's name, as in f1_macro. Another word may make a setting: loss_margin.
QUALIFIERS = word_set("macro micro weighted mean avg std total last step epoch top top1 top5 at")
SIZE_WORDS = word_set("parameters params tokens width depth layers units size steps epochs flops")
LENGTH_UNITS = word_set("step steps epoch epochs iter iters iterations tokens")
SETTING_WORDS = word_set(
    "lr dropout decay wd l1 l2 momentum beta beta1 beta2 alpha gamma lambda eps epsilon weight "
    "coef coefficient scale temperature smoothing clip threshold target limit budget warmup "
    "fraction model arch architecture optimizer method"
)
VALIDATION_WORDS = word_set("val valid validation eval dev")
SPLIT_WORDS = VALIDATION_WORDS | word_set("train test final best")
ID_WORDS = word_set("id uid uuid index idx number run trial job pid port")
TIME_WORDS = word_set(
    "time runtime walltime duration elapsed latency throughput timestamp date datetime created "
    "started finished seconds second secs sec ms minutes hours"
)
TIMED_WORDS = word_set(
    "train training fit eval test val inference predict total wall clock cpu gpu run start end "
    "step epoch mean avg per in user attrs"
)
DATA_WORDS = word_set("dataset datasets data corpus task benchmark env environment set split")
COMMAND_WORDS = word_set("command cmd args argv arguments flags overrides")
PATH_WORDS = word_set("dir directory folder path file uri url")
OUTPUT_WORDS = word_set("out output save log logs logging result results artifact work run cache")

STATE_NAMES = ("state", "status", "run state", "run status")
NOTE_NAMES = ("note", "notes", "comment", "comments", "description", "tags")
REPEAT_NAMES = ("run", "rep", "repeat", "repetition", "replicate", "trial")
RUN_NAMES = ("name", "run name", "exp name", "save name", "wandb run name", "group", "sweep")
SEED_ENDINGS = (" seed", " seed everything", " seed id", " random state")
_RATE = re.compile(r"(.* )?(lr0?|learning ?rate)( (init|initial|start|base|max|peak))?")
# What wandb, Lightning, the Hugging Face trainer and Ray Tune call the distance that a run covered.
_LENGTH = re.compile(
    r"((summary|metrics|train|trainer) )*"
    r"(step|global step|epoch|training iteration|timesteps total)"
)
_LOGGED_LENGTH = re.compile(r"(\w+ )*(steps|epochs|iters|iterations)")
_DATE = re.compile(r"\d{4}-\d\d-\d\d[ T_]\d\d[:-]\d\d")


def is_rate(name: str) -> bool:
    """Say whether this is `lr`, `learning_rate` or the like of `lr_max`, after any prefix."""
    return bool(_RATE.fullmatch(" ".join(words_of(name))))


def is_length(name: str) -> bool:
    """Say whether the name ends in a unit of training, as `max_steps` does."""
    return not LENGTH_UNITS.isdisjoint(words_of(name)[-1:])


def is_seed(name: str) -> bool:
    return f" {' '.join(words_of(name))}".endswith(SEED_ENDINGS)


@dataclass
class Column:
    name: str
    cells: list[Value]

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.name)

    @property
    def phrase(self) -> str:
        return " ".join(self.words)

    @property
    def last_word(self) -> str:
        return self.words[-1] if self.words else ""

    def has_word(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint(self.words)

    @cached_property
    def values(self) -> list[Value]:
        """The distinct values of the cells that are filled."""
        return [value for value in dict.fromkeys(self.cells) if value is not None]

    @cached_property
    def numbers(self) -> list[float]:
        return [value for value in self.values if is_number(value)]

    @property
    def is_numeric(self) -> bool:
        """Whether it holds numbers. A few words among them, such as N/A, do not change that."""
        return len(self.numbers) > len(self.values) / 2

    @cached_property
    def differs_on_every_run(self) -> bool:
        """Empty cells of a numeric column are failed runs, and those of a text column a value."""
        runs = len(self.cells)
        if self.is_numeric:
            runs = sum(map(is_number, self.cells))
        return runs >= FEWEST_TO_TELL and len(self.values) >= NEARLY_ALL * runs

    @property
    def has_many_values(self) -> bool:
        """Whether most runs have a number of their own, or it has more fractions than a grid."""
        fractions = sum(isinstance(number, float) for number in self.numbers[:SAMPLE])
        return len(self.numbers) > max(len(self.cells) / 2, 2) or fractions > LARGEST_GRID

    def share_longer_than(self, digits: int) -> float:
        """Return the share of its numbers that are fractions with more significant digits."""
        sample = self.numbers[:SAMPLE]
        fractions = [number for number in sample if isinstance(number, float)]
        longer = [number for number in fractions if float(f"{number:.{digits}g}") != number]
        return len(longer) / max(len(sample), 1)

    @property
    def looks_measured(self) -> bool:
        return self.share_longer_than(CHOSEN_DIGITS) > 0.5


@dataclass(frozen=True)
class Roles:
    by_column: dict[str, Role]
    by_values_alone: list[str]  # the scores that neither their name nor their source vouches for
    by_name_alone: list[str]  # scores and durations whose names a setting may have too
    times: list[str]  # the labels that are dates, durations or the numbers of the rows

    def __getitem__(self, column: str) -> Role:
        return self.by_column[column]

    def columns(self, *roles: Role) -> list[str]:
        return [column for column, role in self.by_column.items() if role in roles]


def roles_of(sheet: Sheet, metric: str | None) -> Roles:
    by_column = {}
    by_values_alone = []
    by_name_alone = []
    times = []
    declared_settings = [name for name, role in sheet.declared.items() if role is Role.SETTING]
    has_a_rate = any(map(is_rate, declared_settings))
    for name, cells in sheet.columns.items():
        column = Column(name, cells)
        declared = sheet.declared.get(name)
        role = Role.SCORE if name == metric else _role_of(column, declared)
        if name != metric and declared is None and _may_be_chosen(column, role):
            by_name_alone.append(name)
        if name != metric and declared is Role.SCORE and is_rate(name) and not has_a_rate:
            role = (
                Role.SETTING
            )  # the rate that was logged is all that tells of the one that was set
        if role == Role.SETTING and declared is None and _is_measurement(column):
            role = Role.SCORE
            by_values_alone.append(name)
        if role == Role.LABEL and (_is_time(column) or _is_date(column) or _is_index(column)):
            times.append(name)
        by_column[name] = role
    return Roles(by_column, by_values_alone, by_name_alone, times)


def _may_be_chosen(column: Column, role: Role) -> bool:
    """`train_hours` may be a budget and `aux_loss` a weight, but `val_loss` is only a score."""
    if role is Role.LABEL:
        return column.is_numeric and _is_time(column)
    return role is Role.SCORE and not _scores_a_split(column)


def _role_of(column: Column, declared: Role | None) -> Role:
    if declared not in (None, Role.SETTING, Role.SCORE):
        return declared
    if is_seed(column.name):
        return Role.SEED
    if declared != Role.SETTING:
        if column.phrase in STATE_NAMES:
            return Role.STATE
        if _LENGTH.fullmatch(column.phrase):
            return Role.LENGTH
    if declared == Role.SCORE:
        return Role.LENGTH if _LOGGED_LENGTH.fullmatch(column.phrase) else Role.SCORE
    if _is_label(column):
        return Role.LABEL
    if column.is_numeric:
        named_a_score = declared is None and _is_named_score(column)
        return Role.SCORE if named_a_score else Role.SETTING
    if _names_runs(column):
        return Role.NAME
    return Role.DATA if _names_data(column) else Role.SETTING


def _is_label(column: Column) -> bool:
    if _is_index(column) or column.phrase in NOTE_NAMES:
        return True
    if column.is_numeric:
        return _is_counter(column) or _is_time(column)
    if _is_date(column):
        return True
    if column.last_word in COMMAND_WORDS:
        return False  # it differs on every run by its seed, and may hold any setting
    is_path = column.last_word in PATH_WORDS
    if column.last_word in ("logdir", "outdir") or (is_path and column.has_word(OUTPUT_WORDS)):
        return True
    could_be_chosen = column.has_word(SETTING_WORDS) or _names_data(column)
    return column.differs_on_every_run and (is_path or not could_be_chosen)


def _is_index(column: Column) -> bool:
    """Say whether it is a DataFrame's index, which is saved with no name."""
    return column.name.startswith("Unnamed: ") and len(column.values) == len(column.numbers)


def _is_date(column: Column) -> bool:
    return bool(column.values) and all(_DATE.match(str(value)) for value in column.values)


def _is_counter(column: Column) -> bool:
    """Say whether it numbers the runs, or the repeats of each configuration."""
    if column.phrase in REPEAT_NAMES:
        return True
    return column.last_word in ID_WORDS and column.differs_on_every_run


def _is_time(column: Column) -> bool:
    """`train_time_s` is a time, while `time_steps`, `max_time` and `window_ms` are settings."""
    words = column.words[:-1] if column.last_word in ("s", "min", "h") else column.words
    if not words or words[-1] not in TIME_WORDS:
        return False
    if all(word in TIME_WORDS or word in TIMED_WORDS for word in words):
        return True
    return column.has_many_values and not column.has_word(SETTING_WORDS)


def _is_named_score(column: Column) -> bool:
    """The name and the values must agree: `precision` may be 16 or 32, and `aux_loss` 0 or 1."""
    if column.has_word(SETTING_WORDS):
        return False
    if column.words[:1] == ["best"] and column.last_word in ("step", "epoch", "iteration"):
        return True
    if _scores_a_split(column):
        return True
    # train/kl is how scores are logged, while train.rho may be an entry of a config.
    is_logged = column.has_word(SPLIT_WORDS - {"train"}) or "train/" in column.name.lower()
    is_a_norm = column.last_word == "norm" and "max" not in column.words
    if (is_logged or is_a_norm) and column.has_many_values and column.looks_measured:
        return True
    values_agree = column.has_many_values or column.share_longer_than(MOST_CHOSEN_DIGITS) > 0
    return _ends_in_a_score(column) and values_agree


def _scores_a_split(column: Column) -> bool:
    """Say whether the name is like `val_loss`, which is a score whatever its values."""
    if column.last_word in ALSO_SETTINGS and column.share_longer_than(1) == 0:
        return False
    return column.has_word(SPLIT_WORDS) and column.last_word in SCORE_WORDS


def _ends_in_a_score(column: Column) -> bool:
    """Say whether the name, or its part before a slash, is a score's with only qualifiers after."""
    for name in (column.name, column.name.partition("/")[0]):
        words = [word for word in words_of(name) if not word.isdecimal()]
        telling = [word for word in words if word not in QUALIFIERS | SPLIT_WORDS]
        if telling and telling[-1] in SCORE_WORDS:
            return True
    return False


def _is_measurement(column: Column) -> bool:
    """Say whether each run has a long fraction of its own, and no word says that it was drawn."""
    if not column.is_numeric or is_rate(column.name):
        return False
    was_drawn = column.has_word(SETTING_WORDS) and not _scores_last(column)
    return column.differs_on_every_run and column.looks_measured and not was_drawn


def _scores_last(column: Column) -> bool:
    """`model_loss` and `weight_norm` are scores, though each begins with a setting's word."""
    return column.last_word in SCORE_WORDS or column.last_word == "norm"


def _names_runs(column: Column) -> bool:
    """`run_name` and `config.name` may name a run, but `model.name` names a setting."""
    words = [word for word in column.words if word not in ("config", "params")]
    return " ".join(words) in RUN_NAMES


def _names_data(column: Column) -> bool:
    """`dataset` and `data.path` name the data, and `data.augmentation` does not."""
    if any(str(value).lower() in ("true", "false") for value in column.values[:SAMPLE]):
        return False  # a switch, such as shuffle_data
    words = column.words
    if column.last_word in PATH_WORDS or column.last_word in ("name", "id"):
        words = words[:-1]
    return bool(words) and words[-1] in DATA_WORDS
