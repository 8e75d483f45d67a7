"""The kernels that normalise: the softmax over tokens, and batch norm over examples."""

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused.compiler import helper, summing, widest_vectors
from lmexp.training.engines.mlp.fused.matmul import LANES
from lmexp.training.engines.mlp.fused.pointwise import ONE, ZERO, exp, f32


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


@summing
def normalise(
    z: Array,
    normed: Array,
    affine: Array,
    stats: Array,
    training: bool,
    eps: float,
    momentum: float,
) -> None:
    """`affine` is (gain, bias); `stats` is (running mean, running variance, 1 / deviation)."""
    n = len(z)
    mean, var = stats[0], stats[1]
    if training:
        mean = var = ZERO
        for b in range(n):
            mean += z[b]
        mean /= f32(n)
        for b in range(n):
            var += (z[b] - mean) * (z[b] - mean)
        var /= f32(n)
        stats[0] += momentum * (mean - stats[0])
        stats[1] += momentum * (var * n / (n - 1) - stats[1])
    scale = stats[2] = ONE / np.sqrt(var + f32(eps))
    gain, bias = affine[0], affine[1]
    for b in range(n):
        normed[b] = (z[b] - mean) * scale
        z[b] = normed[b] * gain + bias


@summing
def backpropagate(delta: Array, normed: Array, affine: Array, stats: Array, grad: Array) -> None:
    """Take `delta` from the output's gradient to the input's, and fill in affine's `grad`."""
    n = len(delta)
    d_gain = d_bias = ZERO
    for b in range(n):
        d_gain += delta[b] * normed[b]
        d_bias += delta[b]
    grad[0], grad[1] = d_gain, d_bias
    scale, along, shift = affine[0] * stats[2], d_gain / f32(n), d_bias / f32(n)
    for b in range(n):
        delta[b] = scale * (delta[b] - shift - normed[b] * along)
