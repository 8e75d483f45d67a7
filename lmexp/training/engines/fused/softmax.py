"""The softmax and its gradient on [token, example], for the LANES examples from `first` on."""

from lmexp.data.dataset import Array
from lmexp.training.engines.fused.compiler import helper, widest_vectors
from lmexp.training.engines.fused.matmul import LANES
from lmexp.training.engines.fused.pointwise import ONE, ZERO, exp, f32


@helper
def exponentiate(logits: Array, numerators: Array, peak: Array, total: Array, first: int) -> None:
    widest_vectors()
    peak, total = peak[first:], total[first:]
    for b in range(LANES):
        peak[b], total[b] = logits[0, first + b], ZERO
    for v in range(len(logits)):
        row = logits[v][first:]
        for b in range(len(peak[:LANES])):
            peak[b] = row[b] if row[b] > peak[b] else peak[b]
    for v in range(len(logits)):
        row, out = logits[v][first:], numerators[v][first:]
        for b in range(len(peak[:LANES])):
            out[b] = exp(row[b] - peak[b])
            total[b] += out[b]


@helper
def differentiate(numerators: Array, total: Array, targets: Array, first: int) -> None:
    """Turn the numerators into the gradient of the batch's mean loss."""
    widest_vectors()
    for b in range(first, min(first + LANES, len(targets))):
        numerators[targets[b], b] -= total[b]
        total[b] = ONE / (total[b] * f32(len(targets)))
    scale = total[first : min(first + LANES, len(targets))]
    for v in range(len(numerators)):
        row = numerators[v][first:]
        for b in range(len(scale)):
            row[b] *= scale[b]
