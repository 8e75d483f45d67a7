"""What a run's embedding has learned: a map of characters, or the neighbours of words."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lmexp.data.dataset import Array
from lmexp.errors import LmexpError
from lmexp.inference.model import Model
from lmexp.reporting.figures import style
from lmexp.reporting.figures.style import BLACK, BLUE, FAINT, RED, legible, styled
from lmexp.store import Run, Store, word_lists

BOUNDARY = 0  # the token before the alphabet's
MAX_LABELS = 70  # on the map of characters
FREQUENT_WORDS = 1000  # among which neighbours are sought
NEIGHBOURS = 4


@styled
def embeddings(store: Store, run: Run) -> Figure:
    model = Model(store, run)
    if not run.embedding:
        raise LmexpError(f"Run {run.id} has no nn.Embedding of its tokens. Name a run that has.")
    vectors = model.weights[run.embedding].astype(float)  # (token, dimension)
    commonest_first = _tokens_by_count(store, run, len(model.alphabet))
    boundary_mark = "." if run.settings["data.kind"] == "list" else "¶"
    texts = [boundary_mark, *model.alphabet]
    if run.settings["data.unit"] == "char":
        return _character_map(vectors, texts, commonest_first)
    return _word_neighbours(vectors, texts, commonest_first)


def _tokens_by_count(store: Store, run: Run, alphabet_size: int) -> list[int]:
    """Return every token but the boundary, with the commonest first."""
    audit = word_lists.stored_audit(store, run.data)
    counts = audit["character_counts"] if audit else None
    if not counts:
        return list(range(1, alphabet_size + 1))
    by_count = np.argsort(-np.array(counts), kind="stable")
    return (by_count + 1).tolist()


def _word_neighbours(vectors: Array, words: Sequence[str], commonest_first: list[int]) -> Figure:
    """List frequent words, each with the others that point most nearly its way."""
    candidates = commonest_first[: 4 * FREQUENT_WORDS]
    alphabetic = [token for token in candidates if words[token].isalpha()]
    frequent = alphabetic[:FREQUENT_WORDS] or commonest_first[:1]
    lengths = np.linalg.norm(vectors[frequent], axis=1, keepdims=True)
    directions = vectors[frequent] / (lengths + 1e-9)
    # The listed words run from the commonest to rarer ones, in growing strides.
    ranks = np.unique(np.geomspace(1, min(len(frequent), 300), 18).astype(int)) - 1

    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6.4, 1 + 0.27 * len(ranks))
    for row, rank in enumerate(ranks):
        ax.text(0, -row, legible(words[frequent[rank]], 14), weight="bold", va="center")
        nearest_first = np.argsort(-directions @ directions[rank])
        neighbours = nearest_first[nearest_first != rank][:NEIGHBOURS]
        for column, neighbour in enumerate(neighbours, 1):
            ax.text(column, -row, legible(words[frequent[neighbour]], 12), color=BLUE, va="center")
    ax.set_title("Frequent words and their nearest neighbours")
    ax.set(xlim=(0, 1 + NEIGHBOURS), ylim=(-len(ranks), 1))
    ax.set_axis_off()
    return figure


def _character_map(vectors: Array, characters: Sequence[str], commonest_first: list[int]) -> Figure:
    figure, (ax,) = style.panels(1)
    figure.set_size_inches(6, 5)
    plane = _in_a_plane(vectors)
    x, y = plane.positions.T
    ax.scatter(x, y, s=6, color=FAINT, linewidths=0, rasterized=len(commonest_first) > 500)
    _label_characters(ax, plane.positions, characters, commonest_first)
    ax.plot([], "s", color=RED, label="vowel")
    ax.plot([], "o", color=BLUE, label="other")
    ax.plot([], "o", color=BLACK, label="boundary")
    style.legend_below(ax, 3)
    ax.margins(0.08)
    ax.set(title=plane.title, xlabel=plane.x_label, ylabel=plane.y_label)
    return figure


class _Plane(NamedTuple):
    positions: Array  # (token, 2)
    x_label: str
    y_label: str
    title: str = "Character embeddings"


def _in_a_plane(vectors: Array) -> _Plane:
    n_tokens, n_dimensions = vectors.shape
    if n_dimensions == 1:
        positions = np.column_stack([vectors, np.arange(n_tokens)])
        return _Plane(positions, "dimension 1", "token number")
    if n_dimensions == 2:
        return _Plane(vectors, "dimension 1", "dimension 2")
    u, s, _ = np.linalg.svd(vectors - vectors.mean(0), full_matrices=False)
    shares = s**2 / (s**2).sum()
    return _Plane(
        positions=u[:, :2] * s[:2],
        x_label=f"component 1 ({shares[0]:.0%} of variance)",
        y_label=f"component 2 ({shares[1]:.0%} of variance)",
        title=f"Character embeddings, {n_dimensions} dimensions by PCA",
    )


class _Footprint(NamedTuple):
    """The room that a label takes, as shares of the map's width and height."""

    x: float
    y: float
    half_width: float

    def overlaps(self, other: "_Footprint") -> bool:
        same_column = abs(self.x - other.x) < self.half_width + other.half_width
        same_row = abs(self.y - other.y) < 0.045
        return same_column and same_row


def _label_characters(
    ax: Axes, positions: Array, characters: Sequence[str], commonest_first: list[int]
) -> None:
    """Label all of a small alphabet. Of a large one, label the commonest that find room."""
    is_large = len(commonest_first) > MAX_LABELS
    span = np.ptp(positions, axis=0) + 1e-9
    placed: list[_Footprint] = []
    for token in [BOUNDARY, *commonest_first[: 10 * MAX_LABELS]]:
        if len(placed) > MAX_LABELS:
            break
        character = characters[token]
        text = "␣" if character == " " else legible(character)
        x_share, y_share = positions[token] / span
        footprint = _Footprint(x_share, y_share, half_width=0.012 + 0.009 * len(text))
        if is_large and any(footprint.overlaps(other) for other in placed):
            continue
        placed.append(footprint)

        is_spelled_out = len(text) > 1
        shape = "square" if is_spelled_out or _is_vowel(character) else "circle"
        fill = _fill_colour(token, character)
        x, y = positions[token]
        ax.text(
            x,
            y,
            text,
            color="white",
            ha="center",
            va="center",
            size=6.5 if is_spelled_out else 10,
            zorder=4 - len(placed) / 100,  # A commoner character lies on top.
            bbox={"boxstyle": f"{shape},pad=0.2", "fc": fill, "ec": "white", "alpha": 0.9},
        )


def _fill_colour(token: int, character: str) -> str:
    if token == BOUNDARY:
        return BLACK
    return RED if _is_vowel(character) else BLUE


def _is_vowel(character: str) -> bool:
    without_accent = unicodedata.normalize("NFD", character.lower())[0]
    return without_accent in "aeiouæøœ"
