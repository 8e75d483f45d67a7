"""The lines that a sweep prints when it ends: any warning, its table, and its answer."""

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting import recommendation, sweep_table
from lmexp.reporting.remarks import finder_lines, rise_warning
from lmexp.store import Run, Store, SweepKind
from lmexp.studies import Answer, Study, answers
from lmexp.terminal import show

SAMPLES = 10
MOST_TROUBLES = 3  # the runs that are named as diverged, and as failed


def print_closing_lines(study: Study) -> None:
    """Print what the sweep has found."""
    if study.sweep.kind is SweepKind.TUNE and study.trained:
        _print_tuning(study)
    else:
        _print_grid(study)


def _print_grid(study: Study) -> None:
    word_lists = [part for part in study.by_data() if part.trained]
    list_answers = [answers.answer(word_list) for word_list in word_lists]
    last_stage = answers.deciding(study)
    _print_results(last_stage, last_stage.keys, list_answers)
    _show_lines(finder_lines(study))

    compares_something = len(study.configurations) > len(word_lists)
    for word_list, answer in zip(word_lists, list_answers, strict=True):
        if len(word_lists) > 1:
            show()
            show(f"On {study.data_name(word_list.best().scored_on)}:")
        advice = _advice(word_list, answer)
        _show_lines(advice.lines if compares_something else advice.outlook)

    if any(run.range_test for run in study.runs):
        from lmexp.reporting.figures.finder import save_finder  # matplotlib is slow to import

        show(f"The curve is in {save_finder(study)}")


def _print_tuning(study: Study) -> None:
    answer = answers.answer(study)
    finalists = answer.study
    _print_results(finalists, sweep_table.telling_keys(finalists), [answer])
    _show_lines(_advice(study, answer).lines)
    _print_samples(study.store, answer.run)


def _print_results(stage: Study, keys: list[str], list_answers: list[Answer]) -> None:
    """Print the table of a stage, after any warning and before the runs that fell short."""
    risen = [run for answer in list_answers for run in answer.risen]
    warning = rise_warning(stage, risen)
    if warning:
        show()
        _show_lines(warning.lines)
    show()
    sweep_table.print_table(stage, keys)
    show()
    _show_lines(stage.troubles(limit=MOST_TROUBLES))


def _advice(study: Study, answer: Answer) -> recommendation.Recommendation:
    advice = recommendation.in_words(study, answer)
    if answer.risen:
        advice.next_command = None  # the warning above the table has given the command to run
    return advice


def _print_samples(store: Store, run: Run) -> None:
    try:
        samples = Model(store, run).sample(SAMPLES, seed=0)
    except LmexpError:
        return  # the model's file was edited meanwhile
    if run.settings["data.kind"] == "text":
        show(f"A sample: {samples[0]}")
    else:
        show(f"Samples: {', '.join(samples)}")


def _show_lines(lines: list[str]) -> None:
    for line in lines:
        show(line)
