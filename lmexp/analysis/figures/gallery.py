"""The figures that fit a sweep, each with a caption."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from lmexp.analysis.curves import SIZES, Curve
from lmexp.analysis.figures import returns, training
from lmexp.analysis.figures.embeddings import embeddings
from lmexp.analysis.study import Study
from lmexp.runs.model import Model


@dataclass
class Exhibit:
    name: str
    caption: str
    figure: Figure


def exhibits(study: Study, verdicts: dict[str, list[Curve]], eps: float) -> Iterator[Exhibit]:
    for key, curves in verdicts.items():
        caption = (
            f"NLL against {key}, with 90% intervals over seeds. The bars on the differences also "
            "count the finite validation set."
        )
        yield Exhibit(f"plateau-{key}", caption, returns.plateau(study, curves))
    parts = study.by_data()
    for number, part in enumerate(parts, 1):
        for name, caption, figure in _for_one_list(part, eps):
            if len(parts) > 1:
                name, caption = (
                    f"{name}-{number}",
                    f"{study.data_name(part.runs[0].data)}: {caption}",
                )
            yield Exhibit(name, caption, figure)


def _for_one_list(study: Study, eps: float) -> Iterator[tuple[str, str, Figure]]:
    if any(run.settings["task"] == "lr_find" and run.status == "finished" for run in study.runs):
        yield "finder", "The loss as the learning rate rises.", training.finder(study)
    if not study.trained:
        return
    sizes = [key for key in SIZES if len({run.settings[key] for run in study.trained}) > 1]
    if len(sizes) > 1:
        rows, columns = (
            ("emb_dim", "n_hidden") if {"emb_dim", "n_hidden"} <= set(sizes) else sizes[:2]
        )
        caption = (
            "Each cell is the mean over seeds, at the best of any other varied setting. A model "
            "overfits when it beats a smaller one by more than ε on training words but not on "
            "validation."
        )
        yield "heatmaps", caption, returns.heatmaps(study, rows, columns, eps)
    if len({run.flops for run in study.trained}) > 1:
        caption = "Each point is one configuration. On the frontier, nothing cheaper does better."
        yield "frontier", caption, returns.frontier(study)
    yield "learning", "Learning curves.", training.learning_curves(study)
    caption = "The hidden layers' health, in the best of each activation's deepest runs."
    yield "diagnostics", caption, training.diagnostics(study)
    best = study.best()
    counts = study.audits.get(best.data, {}).get("character_counts")
    yield (
        "embeddings",
        f"The embeddings of the best run, {best.id}.",
        embeddings(Model(study.store, best), counts),
    )
