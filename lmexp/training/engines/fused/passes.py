"""The forward and backward passes: the only hand-written gradient in lmexp.

Activations are [unit, example], so vectors run across the batch. A layer's matrix is
[output, input + 1]: its last column is the bias, which meets a row of ones below the inputs.
Level 0 is the embeddings, 1 to L are the hidden layers, and L + 1 is the logits.
"""

from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.fused import batchnorm
from lmexp.training.engines.fused.compiler import entry_point, helper, view
from lmexp.training.engines.fused.matmul import matmul, transpose
from lmexp.training.engines.fused.pointwise import (
    ONE,
    ZERO,
    activate,
    adamw,
    clip,
    drop,
    exp,
    f32,
    multiply,
    sgd,
)

DIRECT, AFFINE = -2, -1  # the blocks that follow the levels' own


class Net(NamedTuple):
    weights: Array  # every parameter, flat
    grads: Array
    slots: Array  # [0 or 2, parameters] AdamW's moments
    blocks: Array  # (offset, rows, columns) in `weights` of each level's matrix, DIRECT and AFFINE
    sizes: Array  # units in each level
    outputs: Array  # [level, unit, example]
    slopes: Array  # the activation's derivative, times the dropout mask
    deltas: Array  # the loss's gradient
    normed: Array  # batch norm's output before its gain and bias
    stats: Array  # [hidden layer * unit, 3] see batchnorm.normalise
    flipped: Array  # [example, unit] scratch
    peak: Array  # [example] the largest logit
    total: Array  # [example] the softmax's denominator
    first_unit: Array  # dropout's number for the first unit of each position, then of each layer
    activation: int
    batchnorm: bool
    direct: bool
    dropout: float
    emb_dropout: float
    weight_decay: float
    grad_clip: float  # 0 is none
    adam: tuple[float, float, float]  # beta1, beta2, eps
    norm: tuple[float, float]  # eps, momentum


@view
def block(flat: Array, blocks: Array, index: int) -> Array:
    offset, rows, columns = blocks[index, 0], blocks[index, 1], blocks[index, 2]
    return flat[offset : offset + rows * columns].reshape(rows, columns)


@view
def _flat(levels: Array, level: int, units: int) -> Array:
    return levels[level].reshape(-1)[: units * levels.shape[2]]


@helper
def _forward(net: Net, contexts: Array, keys: Array) -> None:
    """Leave the logits in outputs[L + 1] and their softmax's numerators in deltas[L + 1].
    Evaluation passes no keys."""
    n, positions = contexts.shape
    top, training = len(net.sizes) - 1, len(keys) > 0
    table, x = block(net.weights, net.blocks, 0), net.outputs[0]
    width = table.shape[1]
    for t in range(positions):
        for b in range(n):
            token = contexts[b, t]
            for e in range(width):
                x[t * width + e, b] = table[token, e]
    if training and net.emb_dropout:
        for i in range(positions * width):
            for b in range(n):
                net.slopes[0, i, b] = ONE
            unit = net.first_unit[i // width] + i % width
            drop(x[i], net.slopes[0, i], net.emb_dropout, keys, unit)

    affine = block(net.weights, net.blocks, AFFINE)
    for level in range(1, top + 1):
        z, units, inputs = net.outputs[level], net.sizes[level], net.sizes[level - 1]
        w = block(net.weights, net.blocks, level)
        matmul(z, w, net.outputs[level - 1], units, inputs + 1, n, ONE, ZERO)
        if level == top:
            break
        for u in range(units if net.batchnorm else 0):
            i, normed = (level - 1) * units + u, net.normed[level, u]
            batchnorm.normalise(z[u][:n], normed, affine[i], net.stats[i], training, *net.norm)
        activate(net.activation, _flat(net.outputs, level, units), _flat(net.slopes, level, units))
        for u in range(units if training and net.dropout else 0):
            unit = net.first_unit[positions + level - 1] + u
            drop(z[u], net.slopes[level, u], net.dropout, keys, unit)

    logits, numerators, vocab = net.outputs[top], net.deltas[top], net.sizes[top]
    if net.direct:
        matmul(logits, block(net.weights, net.blocks, DIRECT), x, vocab, net.sizes[0], n, ONE, ONE)
    peak, total = net.peak, net.total
    for b in range(n):
        peak[b], total[b] = logits[0, b], ZERO
    for v in range(vocab):
        for b in range(n):
            peak[b] = logits[v, b] if logits[v, b] > peak[b] else peak[b]
    for v in range(vocab):
        for b in range(n):
            numerators[v, b] = exp(logits[v, b] - peak[b])
            total[b] += numerators[v, b]


@helper
def _nll(net: Net, example: int, target: np.int64) -> np.float32:
    logit = net.outputs[len(net.sizes) - 1, target, example]
    return np.log(net.total[example]) + (net.peak[example] - logit)


@helper
def _backward(
    net: Net, contexts: Array, targets: Array, lr: f32, shrink: f32, watched: bool
) -> None:
    """Fill in `grads`. SGD's step on a layer's matrix is taken within its product instead, which
    halves the memory traffic; that gradient is kept only when it is `watched`."""
    n, positions = contexts.shape
    in_product = not len(net.slots) and not net.grad_clip
    top = len(net.sizes) - 1
    d_logits, vocab, total = net.deltas[top], net.sizes[top], net.total
    for b in range(n):
        d_logits[targets[b], b] -= total[b]
        total[b] = ONE / (total[b] * f32(n))
    for v in range(vocab):
        for b in range(n):
            d_logits[v, b] *= total[b]

    affine, d_affine = block(net.weights, net.blocks, AFFINE), block(net.grads, net.blocks, AFFINE)
    for level in range(top, 0, -1):
        delta, units, inputs = net.deltas[level], net.sizes[level], net.sizes[level - 1]
        if level < top:
            multiply(_flat(net.deltas, level, units), _flat(net.slopes, level, units))
            for u in range(units if net.batchnorm else 0):
                i, normed = (level - 1) * units + u, net.normed[level, u]
                batchnorm.backpropagate(delta[u][:n], normed, affine[i], net.stats[i], d_affine[i])
        transpose(net.flipped, net.outputs[level - 1], inputs + 1, n)
        w, d_w = block(net.weights, net.blocks, level), block(net.grads, net.blocks, level)
        matmul(net.deltas[level - 1], w.T, delta, inputs, units, n, ONE, ZERO)
        if watched or not in_product:
            matmul(d_w, delta, net.flipped, units, n, inputs + 1, ONE, ZERO)
        if in_product:
            matmul(w, delta, net.flipped, units, n, inputs + 1, -lr, shrink)

    d_x, inputs = net.deltas[0], net.sizes[0]
    if net.direct:
        transpose(net.flipped, net.outputs[0], inputs, n)
        matmul(
            block(net.grads, net.blocks, DIRECT), d_logits, net.flipped, vocab, n, inputs, ONE, ZERO
        )
        matmul(d_x, block(net.weights, net.blocks, DIRECT).T, d_logits, inputs, vocab, n, ONE, ONE)
    if net.emb_dropout:
        multiply(_flat(net.deltas, 0, inputs), _flat(net.slopes, 0, inputs))
    d_table = block(net.grads, net.blocks, 0)
    width = d_table.shape[1]
    for i in range(d_table.size):
        net.grads[i] = ZERO
    for t in range(positions):
        for b in range(n):
            token = contexts[b, t]
            for e in range(width):
                d_table[token, e] += d_x[t * width + e, b]


@entry_point
def train(
    net: Net, contexts: Array, targets: Array, keys: Array, rates: Array, start: int, losses: Array
) -> None:
    """One step for each batch in contexts [steps, B, T]."""
    for i in range(len(rates)):
        _forward(net, contexts[i], keys[i])
        loss = ZERO
        for b in range(targets.shape[1]):
            loss += _nll(net, b, np.int64(targets[i, b]))
        losses[i] = loss / targets.shape[1]
        lr, shrink = f32(rates[i]), f32(1 - rates[i] * net.weight_decay)
        shrink = shrink if shrink else f32(1e-30)  # 0 would tell matmul to ignore the rate
        _backward(net, contexts[i], targets[i], lr, shrink, i == len(rates) - 1)
        if net.grad_clip:
            clip(net.grads, net.grad_clip)
        if len(net.slots):
            adamw(net.weights, net.grads, net.slots, lr, shrink, start + i + 1, net.adam)
        elif net.grad_clip:
            sgd(net.weights, net.grads, lr, shrink)
        else:
            table, rest = net.blocks[1, 0], net.blocks[DIRECT, 0]
            sgd(net.weights[:table], net.grads[:table], lr, shrink)
            sgd(net.weights[rest:], net.grads[rest:], lr, shrink)


@entry_point
def score(
    net: Net, contexts: Array, row: Array, target: Array, no_keys: Array, nll: Array, hidden: Array
) -> None:
    """The NLL of each (row, target) pair, given in row order. `hidden` [L or 0, H, contexts]
    receives the hidden layers' outputs."""
    pair, batch = 0, len(net.total)
    for start in range(0, len(contexts), batch):
        some = contexts[start : start + batch]
        _forward(net, some, no_keys)
        while pair < len(row) and row[pair] < start + batch:
            nll[pair] = _nll(net, row[pair] - start, np.int64(target[pair]))
            pair += 1
        for layer in range(len(hidden)):
            for u in range(hidden.shape[1]):
                kept, output = hidden[layer, u][start:], net.outputs[layer + 1, u]
                for b in range(len(some)):
                    kept[b] = output[b]
