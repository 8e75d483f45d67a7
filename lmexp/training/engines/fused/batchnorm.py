"""Batch norm, forward and backward, for one unit across the batch."""

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.fused.compiler import summing
from lmexp.training.engines.fused.pointwise import ONE, ZERO, f32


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
