"""The kernels that are not matrix products: activations, dropout, norms, softmax and updates.

They are loops over scalars, which LLVM turns into vector instructions. Every constant is a float32,
since one float64 would halve the lanes of its loop.
"""

import math
from typing import Any

import numpy as np

from lmexp.data.dataset import Array
from lmexp.models.mlp import noise
from lmexp.training.engines.mlp.fused.compiler import helper, inlined, summing, widest_vectors
from lmexp.training.optimizer_constants import CLIP_EPS

f32 = np.float32
ZERO = f32(0)
HALF = f32(0.5)
ONE = f32(1)
TWO = f32(2)

EXAMPLES = 32  # that the softmax takes at a time; LLVM leaves a shorter loop without vectors

TANH = 0
RELU = 1
GELU = 2
ACTIVATION_CODES = {"tanh": TANH, "relu": RELU, "gelu": GELU}

_ROUNDER = f32(1.5 * 2**23)  # adding it leaves the nearest integer in the low bits
_scramble = inlined(noise.scramble)


@inlined
def exp(x: np.float32) -> np.float32:
    """Return e^x as 2^n e^r, to a relative 3e-7. libm's would keep the loop from vectorising."""
    x = f32(-40) if x < f32(-40) else x  # keeps later products clear of slow denormals
    x = f32(40) if x > f32(40) else x
    rounded = f32(x * f32(math.log2(math.e)) + _ROUNDER)
    r = x - (rounded - _ROUNDER) * f32(math.log(2))
    series = f32(1 / 24) + r * (f32(1 / 120) + r * f32(1 / 720))
    series = ONE + r * (ONE + r * (HALF + r * (f32(1 / 6) + r * series)))
    exponent_bits = np.int32((rounded.view(np.int32) + 127) << 23)  # those of the float 2^n
    return series * exponent_bits.view(np.float32)


@helper
def activate(code: int, z: Array, slope: Array) -> None:
    """Replace z by its activation, and note the derivative for the backward pass."""
    widest_vectors()
    if code == TANH:
        for i in range(len(z)):
            h = ONE - TWO / (exp(TWO * z[i]) + ONE)
            z[i] = h
            slope[i] = ONE - h * h
    elif code == RELU:
        for i in range(len(z)):
            x = z[i]
            h = ZERO if x <= ZERO else x  # in this order, NaN stays NaN
            derivative = ONE if x > ZERO else ZERO
            z[i] = h
            slope[i] = derivative
    else:  # GELU
        for i in range(len(z)):
            x = z[i]
            bell = exp(-HALF * x * x)
            # The normal distribution's tail, by Abramowitz and Stegun's formula 7.1.26.
            t = ONE / (ONE + f32(0.3275911 / math.sqrt(2)) * abs(x))
            tail = f32(1.421413741) + t * (f32(-1.453152027) + t * f32(1.061405429))
            tail = HALF * bell * t * (f32(0.254829592) + t * (f32(-0.284496736) + t * tail))
            cdf = ONE - tail if x > ZERO else tail
            z[i] = x * cdf
            slope[i] = cdf + x * bell * f32(1 / math.sqrt(2 * math.pi))


@helper
def drop(x: Array, slope: Array, rate: float, keys: Array, unit: int) -> None:
    """Apply dropout to one unit across the batch, and to its slope for the backward pass."""
    threshold = int(rate * 2**32)
    scale = f32(1 / (1 - rate))
    for b in range(len(keys)):
        kept = scale if _scramble(keys[b], unit) >= threshold else ZERO
        x[b] *= kept
        slope[b] *= kept


@helper
def multiply(x: Array, by: Array) -> None:
    widest_vectors()
    for i in range(len(x)):
        x[i] *= by[i]


@summing
def clip(grad: Array, most: float) -> None:
    """Scale the gradient down to a norm of `most`, if it is longer."""
    squares = 0.0
    for i in range(len(grad)):
        squares += grad[i] * grad[i]
    scale = f32(most / (np.sqrt(squares) + CLIP_EPS))
    if scale < ONE:
        for i in range(len(grad)):
            grad[i] *= scale


@helper
def sgd(p: Array, grad: Array, lr: np.float32, shrink: np.float32) -> None:
    for i in range(len(p)):
        p[i] = p[i] * shrink - lr * grad[i]


@helper
def adamw(
    p: Array, grad: Array, mean: Array, square: Array, lr: f32, shrink: f32, step: int, adam: Any
) -> None:
    widest_vectors()
    beta1, beta2, eps = adam
    rate = f32(lr / (1 - beta1**step))
    unbias = f32(1 / (1 - beta2**step))
    for i in range(len(p)):
        g = grad[i]
        m = mean[i] + f32(1 - beta1) * (g - mean[i])
        v = f32(beta2) * square[i] + f32(1 - beta2) * g * g
        p[i] = p[i] * shrink - rate * m / (np.sqrt(v * unbias) + f32(eps))
        # A dead unit's moments would decay into denormals, which are a hundred times slower.
        mean[i] = ZERO if abs(m) < f32(1e-30) else m
        square[i] = ZERO if v < f32(1e-30) else v


@helper
def exponentiate(logits: Array, numerators: Array, peak: Array, total: Array, first: int) -> None:
    """Fill in the softmax's numerators and their total, for EXAMPLES examples from `first` on."""
    widest_vectors()
    peak = peak[first:]
    total = total[first:]
    for b in range(EXAMPLES):
        peak[b] = logits[0, first + b]
        total[b] = ZERO
    for v in range(len(logits)):
        row = logits[v][first:]
        for b in range(len(peak[:EXAMPLES])):
            peak[b] = row[b] if row[b] > peak[b] else peak[b]
    for v in range(len(logits)):
        row = logits[v][first:]
        out = numerators[v][first:]
        for b in range(len(peak[:EXAMPLES])):
            out[b] = exp(row[b] - peak[b])
            total[b] += out[b]


@helper
def differentiate(numerators: Array, total: Array, targets: Array, first: int) -> None:
    """Turn EXAMPLES examples' numerators into the gradient of the batch's mean loss."""
    widest_vectors()
    for b in range(first, min(first + EXAMPLES, len(targets))):
        numerators[targets[b], b] -= total[b]
        total[b] = ONE / (total[b] * f32(len(targets)))
    scale = total[first : min(first + EXAMPLES, len(targets))]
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
    """Apply batch norm to one unit across the batch.

    `affine` is (gain, bias), and `stats` is (running mean, running variance, 1 / deviation).
    """
    n = len(z)
    mean = stats[0]
    var = stats[1]
    if training:
        mean = ZERO
        var = ZERO
        for b in range(n):
            mean += z[b]
        mean /= f32(n)
        for b in range(n):
            var += (z[b] - mean) * (z[b] - mean)
        var /= f32(n)
        stats[0] += momentum * (mean - stats[0])
        stats[1] += momentum * (var * n / (n - 1) - stats[1])
    scale = ONE / np.sqrt(var + f32(eps))
    stats[2] = scale  # for the backward pass
    gain = affine[0]
    bias = affine[1]
    for b in range(n):
        normed[b] = (z[b] - mean) * scale
        z[b] = normed[b] * gain + bias


@summing
def normalise_backward(
    delta: Array, normed: Array, affine: Array, stats: Array, grad: Array
) -> None:
    """Take `delta` from the output's gradient to the input's, and fill in affine's `grad`."""
    n = len(delta)
    d_gain = ZERO
    d_bias = ZERO
    for b in range(n):
        d_gain += delta[b] * normed[b]
        d_bias += delta[b]
    grad[0] = d_gain
    grad[1] = d_bias
    scale = affine[0] * stats[2]
    mean_along_normed = d_gain / f32(n)
    mean_delta = d_bias / f32(n)
    for b in range(n):
        delta[b] = scale * (delta[b] - mean_delta - normed[b] * mean_along_normed)
