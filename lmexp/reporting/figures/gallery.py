"""The figures that fit a sweep, each with a caption."""

from collections.abc import Iterator
from dataclasses import dataclass

from matplotlib.figure import Figure

from lmexp.reporting.figures import histories, returns
from lmexp.reporting.figures.embeddings import embeddings
from lmexp.reporting.lookup import model_of
from lmexp.reporting.plateaus import Curve
from lmexp.verdicts.answers import deciding
from lmexp.verdicts.study import Study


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
                    f"{study.data_name(part.runs[0].scored_on)}: {caption}",
                )
            yield Exhibit(name, caption, figure)


def _for_one_list(study: Study, eps: float) -> Iterator[tuple[str, str, Figure]]:
    if any(run.range_test for run in study.runs):
        yield "finder", "The loss as the learning rate rises.", histories.finder(study)
    if not study.trained:
        return
    sizes = [k for k in study.sizes if len({r.settings.get(k) for r in study.trained} - {None}) > 1]
    if len(sizes) > 1 and study.sweep.kind != "tune":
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
    shown = deciding(study) if study.sweep.kind == "tune" else study  # trials are scored only once
    yield "learning", "Learning curves.", histories.learning_curves(shown)
    if histories.with_diagnostics(shown):
        caption = "The hidden layers' health, in the best of each activation's deepest runs."
        yield "diagnostics", caption, histories.diagnostics(shown)
    if (best := model_of(study)).embedding:
        yield "embeddings", f"The embeddings of run {best.id}.", embeddings(study.store, best)
