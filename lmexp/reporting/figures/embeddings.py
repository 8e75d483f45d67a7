"""Where the model puts each character."""

import unicodedata

import numpy as np
from matplotlib.figure import Figure

from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting.figures.style import FAINT, colour, legend_below, legible, panels, styled
from lmexp.store.datasets import stored_audit
from lmexp.store.folder import Store
from lmexp.store.records import Run

MAX_LABELS = 70


def is_vowel(character: str) -> bool:
    return unicodedata.normalize("NFD", character.lower())[0] in "aeiouæøœ"


@styled
def embeddings(store: Store, run: Run) -> Figure:
    """The commonest characters get labels."""
    model, audit = Model(store, run), stored_audit(store, run.data)
    if not run.embedding:
        raise LmexpError(f"Run {run.id} has no nn.Embedding of its tokens. Name a run that has.")
    counts = audit["character_counts"] if audit else None
    figure, (ax,) = panels(1)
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
    for token in [0, *common[: 10 * MAX_LABELS]]:
        character = model.alphabet[token - 1] if token else "."
        text = "␣" if character == " " else legible(character)
        at, half = points[token] / span, 0.012 + 0.009 * len(text)
        crowded = any((abs(at - other) < [half + width, 0.045]).all() for other, width in placed)
        if len(placed) > MAX_LABELS or (crowded and len(common) > MAX_LABELS):
            continue
        placed.append((at, half))
        shade = colour(6 if not token else 1 if is_vowel(character) else 0)
        shape = "circle" if len(text) == 1 and not is_vowel(character) else "square"
        box = {"boxstyle": f"{shape},pad=0.2", "fc": shade, "ec": "white", "alpha": 0.9}
        ax.text(
            x[token],
            y[token],
            text,
            zorder=4 - len(placed) / (MAX_LABELS + 2),
            color="white",
            ha="center",
            va="center",
            bbox=box,
            size=10 if len(text) == 1 else 6.5,
        )
    for marker, rank, name in [("s", 1, "vowel"), ("o", 0, "other"), ("o", 6, "boundary (.)")]:
        ax.plot([], marker, color=colour(rank), label=name)
    legend_below(ax, 3)
    ax.margins(0.08)
    ax.set(title=title, xlabel=names[0], ylabel=names[1])
    return figure
