"""What happened in training: learning curves, the range test, the layers and the embeddings."""

import re
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting import catalogue
from lmexp.reporting.figures import style
from lmexp.reporting.figures.losses import Cloud
from lmexp.reporting.figures.style import COLOURS, FAINT, INK, NLL, colour, legible, styled
from lmexp.store import Run, Store, SweepKind, word_lists
from lmexp.store.word_lists import stored_audit
from lmexp.studies import Study
from lmexp.studies.study import grouped
from lmexp.wording import label

if TYPE_CHECKING:
    from lmexp.inference.probing import Layer


@styled
def learning_curves(store: Store, cloud: Cloud) -> Figure:
    """Of each configuration of one sweep, or of the best of each of several."""
    named: dict[str, Sequence[Run]] = {}
    ranked = cloud.points[0].sweep or len(cloud.points) > len(COLOURS)
    for p in sorted(cloud.points, key=lambda p: p.nll) if ranked else cloud.points:
        name = f"run {p.runs[0].id[:8]}" if cloud.trials else p.sweep or label(p.values)
        named.setdefault(name or "validation", p.runs)
    history = pd.concat(catalogue.history_frame(store, v).assign(label=k) for k, v in named.items())
    curves = history.groupby(["label", "step"]).mean(numeric_only=True)
    logged = {"batch_loss": "Batch loss, smoothed"}
    logged |= {k: f"The loss's {legible(k[5:])}" for k in curves.columns if k.startswith("loss/")}
    figure, (left, *others) = style.panels(1 + len(logged))
    few = len(named) <= len(COLOURS)
    for rank, name in enumerate(named):
        curve, best = curves.loc[name], rank < len(COLOURS)
        look: Any = {"color": colour(rank), "zorder": 2 + best, "linewidth": 1.3 if best else 0.5}
        left.plot(curve.val_nll.dropna(), ".-", ms=3 * best, label=legible(name) * best, **look)
        left.plot(curve.train_nll.dropna(), "--", color=colour(rank), linewidth=0.8 * few)
        for ax, column in zip(others, logged, strict=True):
            ax.plot(curve[column], **look)
    left.plot([], "--", color=INK, linewidth=0.8, label="train" * few)
    style.legend_below(left, 3, None if few else f"best {len(COLOURS)} of {len(named)}")
    left.set(title="Loss during training", ylabel=NLL)
    style.step_axis(left)
    for ax, title in zip(others, logged.values(), strict=True):
        ax.set_title(title)
        style.step_axis(ax)
    return figure


@styled
def finder(study: Study) -> Figure:
    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6.4, 4.8)
    tests = [entry for entry in study.entries if entry.run and entry.run.range_test]
    if not tests:
        raise LmexpError(f"Sweep {study.sweep.id} has no range test. Run one with task=lr_find.")
    history = catalogue.history_frame(study.store, [e.run for e in tests if e.run])
    for rank, (values, entries) in enumerate(grouped(tests, study.keys)):
        own = history[history.id.isin([entry.id for entry in entries])]
        curve = own.groupby("lr")[["loss", "loss_low", "loss_high"]].median()
        name = legible(label(values)) or "median of the repeats"
        rates = [rate for e in entries if e.run and (rate := e.run.metrics.suggested_lr)]
        shade, named = colour(rank), rank < len(COLOURS)
        if rates:
            rate = float(np.median(rates))
            name += f": lr={rate:.2g}"
            loss = np.interp(np.log(rate), np.log(curve.index), curve.loss)
            ax.plot(rate, loss, "v", color=shade, mec="white", markersize=10, zorder=4)
        ax.plot(curve.loss, color=shade, label=name if named else None, zorder=2 + named)
        if named:
            ax.fill_between(curve.index, curve.loss_low, curve.loss_high, fc=shade, alpha=0.2)
    if history.loss.notna().any():  # the climb to divergence would flatten all the rest
        low, start = history.loss.min(), history.groupby("id").loss.first().max()
        ax.set_ylim(low - 0.05, start + 0.2 * (start - low) + 0.05)
    style.log_scale(ax.xaxis, history.lr.min(), history.lr.max())
    style.legend_below(ax, 2)
    ax.set_title("Range test: middle half of the repeats shaded, ▼ suggested")
    ax.set(xlabel="learning rate", ylabel=f"training {NLL}")
    return figure


def save_finder(study: Study) -> str:
    name = f"figures/{study.sweep.id}.png"
    study.store.write(name, style.render(finder(study), "png"))
    return str(study.store.root / name)


MAX_PANELS, BINS = 8, 40
_TELLING = ("init_scale", "activation", "batchnorm", "model", "n_layers", "lr")  # most first
_HEALTH = {
    "saturated": ("Saturated tanh units", "share of outputs"),
    "dead": ("Dead units", "share of units"),
    "grad_norm": ("Gradient norm", "norm of the weights' gradient"),
    "update_ratio": ("Update-to-weight ratio", "norm of one step / norm of the weights"),
}
Probes = dict[str, dict[str, list["Layer"]]]  # by panel, then "start" or "end"


def shown(study: Study) -> dict[str, Run]:
    """By label: the best run at each value of the key that acts most on the layers."""
    entries = [e for e in study.entries if e.run and e.run.status != "failed"]
    entries = [e for e in entries if e.run and not e.run.range_test]
    if not entries:
        study.best()  # explains
    keys = [k for k in (*_TELLING, *study.keys) if k in study.questions]
    groups = grouped(entries, [] if study.sweep.kind == SweepKind.TUNE else keys[:1])
    kept = np.unique(np.linspace(0, len(groups) - 1, MAX_PANELS).round().astype(int))
    found = {}
    for values, some in (groups[i] for i in kept):
        run = min((e.run for e in some if e.run), key=lambda run: run.val_nll)
        name = label(values) or f"run {run.id[:8]}"
        found[name if run.trained else f"{name}, diverged"] = run
    return found


def probes(study: Study, trust: bool = False) -> Probes:
    from lmexp.inference.probing import layers  # torch is slow to import

    runs = shown(study)
    lists = {run.data: run for run in runs.values()}
    data = {key: word_lists.reload(study.store, run) for key, run in lists.items()}
    found = {name: layers(study.store, run, data[run.data], trust) for name, run in runs.items()}
    if not any(moments["start"] for moments in found.values()):
        raise LmexpError(f"No model of sweep {study.sweep.id} calls one of torch's activations.")
    return {name: moments for name, moments in found.items() if moments["start"]}


@styled
def histograms(found: Probes, of: Literal["outputs", "gradients"]) -> Figure:
    def values(layer: "Layer") -> np.ndarray:
        some = layer.outputs
        if of == "gradients":
            some = np.log10(abs(layer.gradients[layer.gradients != 0]))
        return some[np.isfinite(some)]

    def span(moments: Sequence[dict[str, list["Layer"]]]) -> tuple[float, float]:
        every = [values(layer) for own in moments for some in own.values() for layer in some]
        ends = [np.quantile(some, [0.002, 0.998]) for some in every if some.size] or [np.ones(2)]
        return float(np.min(ends)) - 1e-3, float(np.max(ends)) + 1e-3

    figure, axes = style.panels(len(found))
    for ax, (name, moments) in zip(axes, found.items(), strict=True):
        ends = span([moments] if of == "outputs" else [*found.values()])
        edges = np.linspace(*ends, BINS + 1)
        for moment, some in moments.items():
            for layer, shade in zip(some, style.shades(len(some)), strict=False):
                counts, _ = np.histogram(values(layer), edges)
                look: Any = {"color": shade, "linestyle": "--" if moment == "start" else "-"}
                ax.stairs(counts / len(layer.outputs), edges, baseline=None, **look)
                if moment == "start" and len(some) <= 12:
                    ax.plot([], color=shade, label=f"layer {layer.name}")
        for moment in moments:
            ax.plot([], "--" if moment == "start" else "-", color=INK, label=f"at the {moment}")
        what = "output" if of == "outputs" else "size of the gradient, as a power of 10"
        title = "Activations" if of == "outputs" else "Gradients"
        ax.set(title=legible(f"{title}: {name}"), xlabel=what, ylabel="share of values")
        ax.set_ylim(bottom=0)
        style.legend_below(ax, 4)
    return figure


def _over_steps(ax: Axes, columns: pd.DataFrame, log: bool) -> None:
    for name, shade in zip(columns, style.shades(columns.shape[1]), strict=False):
        line = columns[name].where((columns[name] > 0) | (not log)).dropna()
        ax.plot(line, ".-", color=shade, linewidth=1, label=legible(str(name), 26))
    if log:
        ax.set_yscale("log")
        style.log_scale(ax.yaxis, *ax.get_ylim())
    style.step_axis(ax)
    style.legend_below(ax, 5)


@styled
def diagnostics(study: Study) -> Figure:
    """For each activation, its best run among the deepest."""
    if not (probed := [r for r in study.trained or [study.best()] if r.settings["model"] == "mlp"]):
        raise LmexpError(f"No model of sweep {study.sweep.id} logs its layers. The MLP does.")
    ranked = sorted(probed, key=lambda run: (run.number("n_layers"), -run.val_nll))
    kinds: dict[str, dict[str, Any]] = {kind: {} for kind in _HEALTH}
    for name, run in {run.settings["activation"]: run for run in ranked}.items():
        for column, line in catalogue.history_frame(study.store, [run]).set_index("step").items():
            if match := re.fullmatch(r"([a-z_]+)_(\d+)", str(column)):
                kinds[match[1]][f"{name}, layer {match[2]}"] = line
    figure, axes = style.panels(sum(map(bool, kinds.values())))
    for ax, kind in zip(axes, filter(kinds.get, kinds), strict=True):
        _over_steps(ax, pd.DataFrame(kinds[kind]), log=kind in ("grad_norm", "update_ratio"))
        ax.set(title=_HEALTH[kind][0], ylabel=_HEALTH[kind][1])
    return figure


@styled
def update_ratios(study: Study) -> Figure:
    runs = shown(study)
    figure, axes = style.panels(len(runs))
    for ax, (name, run) in zip(axes, runs.items(), strict=True):
        history = catalogue.history_frame(study.store, [run]).set_index("step")
        ratios = history.filter(like="update_ratio_")
        _over_steps(ax, ratios.rename(columns=lambda c: re.sub(r"^(?=\d)", "W", c[13:])), log=True)
        ax.axhline(1e-3, color="#777777", linewidth=1, linestyle=":")
        ax.set(title=legible(f"Update ratios: {name}"), ylabel="one step / the tensor, in norm")
    rows = max(len(ax.get_legend_handles_labels()[1]) for ax in axes) // 2
    figure.set_figheight(figure.get_figheight() * (1 + 0.045 * max(0, rows - 3)))  # for the legend
    return figure


MAX_LABELS = 70
FREQUENT = 1000  # words among which neighbours are sought


def is_vowel(character: str) -> bool:
    return unicodedata.normalize("NFD", character.lower())[0] in "aeiouæøœ"


def _words(vectors: Array, words: list[str], counts: list[int] | None) -> Figure:
    """Frequent words, each with the others that point most nearly its way."""
    by_count = np.argsort(-np.array(counts or [0] * len(words)), kind="stable")
    common = [i for i in by_count[: 4 * FREQUENT] if words[i].isalpha()][:FREQUENT] or [by_count[0]]
    directions = vectors[common] / (np.linalg.norm(vectors[common], axis=1, keepdims=True) + 1e-9)
    shown = np.unique(np.geomspace(1, min(len(common), 300), 18).astype(int)) - 1
    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6.4, 1 + 0.27 * len(shown))
    for row, i in enumerate(shown):
        nearest = [j for j in np.argsort(-directions @ directions[i]) if j != i][:4]
        ax.text(0, -row, legible(words[common[i]], 14), weight="bold", va="center")
        for column, j in enumerate(nearest, 1):
            ax.text(column, -row, legible(words[common[j]], 12), color=colour(0), va="center")
    ax.set(title="Frequent words and their nearest neighbours", xlim=(0, 5), ylim=(-len(shown), 1))
    ax.set_axis_off()
    return figure


@styled
def embeddings(store: Store, run: Run) -> Figure:
    """The commonest characters get labels."""
    model, audit = Model(store, run), stored_audit(store, run.data)
    if not run.embedding:
        raise LmexpError(f"Run {run.id} has no nn.Embedding of its tokens. Name a run that has.")
    counts = audit["character_counts"] if audit else None
    if run.settings["data.unit"] != "char":
        return _words(model.weights[run.embedding][1:].astype(float), list(model.alphabet), counts)
    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6, 5)
    points, names = model.weights[run.embedding].astype(float), ["dimension 1", "dimension 2"]
    title = "Character embeddings"
    if points.shape[1] > 2:
        u, s, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
        title += f", {points.shape[1]} dimensions by PCA"
        names = [f"component {i + 1} ({s[i] ** 2 / (s**2).sum():.0%} of variance)" for i in (0, 1)]
        points = u[:, :2] * s[:2]
    elif points.shape[1] == 1:
        points, names[1] = np.column_stack([points, np.arange(len(points))]), "token number"

    common = np.argsort(-np.array(counts or [0] * len(model.alphabet)), kind="stable") + 1
    x, y = points.T
    ax.scatter(x, y, s=6, color=FAINT, linewidths=0, rasterized=len(common) > 500)
    span, placed = np.ptp(points, axis=0) + 1e-9, list[tuple[np.ndarray, float]]()
    boundary = "." if run.settings["data.kind"] == "list" else "¶"
    for token in [0, *common[: 10 * MAX_LABELS]]:
        character = model.alphabet[token - 1] if token else boundary
        text = "␣" if character == " " else legible(character)
        at, half = points[token] / span, 0.012 + 0.009 * len(text)
        crowded = any((abs(at - other) < [half + width, 0.045]).all() for other, width in placed)
        if len(placed) > MAX_LABELS or (crowded and len(common) > MAX_LABELS):
            continue
        placed.append((at, half))
        shade = colour(6 if not token else 1 if is_vowel(character) else 0)
        shape = "circle" if len(text) == 1 and not is_vowel(character) else "square"
        box = {"boxstyle": f"{shape},pad=0.2", "fc": shade, "ec": "white", "alpha": 0.9}
        look: Any = {"zorder": 4 - len(placed) / 100, "size": 6.5 if text[1:] else 10}
        ax.text(x[token], y[token], text, color="white", ha="center", va="center", bbox=box, **look)
    for marker, rank, name in [("s", 1, "vowel"), ("o", 0, "other"), ("o", 6, "boundary")]:
        ax.plot([], marker, color=colour(rank), label=name)
    style.legend_below(ax, 3)
    ax.margins(0.08)
    ax.set(title=title, xlabel=names[0], ylabel=names[1])
    return figure
