"""The forward and backward passes: the only hand-written gradient in lmexp.

Activations are [unit, example], so vectors run across the batch. A layer's matrix is
[output, input + 1]: its last column is the bias, which meets a row of ones below the inputs.
Level 0 is the embeddings, 1 to L are the hidden layers, and L + 1 is the logits.
"""

from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused import pointwise
from lmexp.training.engines.mlp.fused.compiler import entry_point, helper, inlined, view
from lmexp.training.engines.mlp.fused.matmul import LANES, matmul, transpose
from lmexp.training.engines.mlp.fused.pointwise import ONE, ZERO, drop, f32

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
    stats: Array  # [hidden layer * unit, 3] see pointwise.normalise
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
def _embed(net: Net, contexts: Array, keys: Array) -> None:
    table, x = block(net.weights, net.blocks, 0), net.outputs[0]
    width = table.shape[1]
    for t in range(contexts.shape[1]):
        rows = x[t * width :]
        for b in range(len(contexts)):
            vector = table[contexts[b, t]]
            for e in range(width):
                rows[e, b] = vector[e]
    for i in range(net.sizes[0] if len(keys) and net.emb_dropout else 0):
        for b in range(len(contexts)):
            net.slopes[0, i, b] = ONE
        drop(x[i], net.slopes[0, i], net.emb_dropout, keys, net.first_unit[i // width] + i % width)


@helper
def _forward(net: Net, contexts: Array, keys: Array) -> None:
    """Leave the logits in outputs[L + 1], and their softmax's numerators in deltas[L + 1].
    Evaluation passes no keys."""
    n, positions = contexts.shape
    top, training = len(net.sizes) - 1, len(keys) > 0
    affine = block(net.weights, net.blocks, AFFINE)
    _embed(net, contexts, keys)
    for level in range(1, top + 1):
        z, units, inputs = net.outputs[level], net.sizes[level], net.sizes[level - 1]
        w = block(net.weights, net.blocks, level)
        matmul(z, w, net.outputs[level - 1], units, inputs + 1, n, ONE, ZERO)
        if level == top:
            break
        for u in range(units if net.batchnorm else 0):
            i, normed = (level - 1) * units + u, net.normed[level, u]
            pointwise.normalise(z[u][:n], normed, affine[i], net.stats[i], training, *net.norm)
        slopes = _flat(net.slopes, level, units)
        pointwise.activate(net.activation, _flat(net.outputs, level, units), slopes)
        for u in range(units if training and net.dropout else 0):
            unit = net.first_unit[positions + level - 1] + u
            drop(z[u], net.slopes[level, u], net.dropout, keys, unit)

    logits = net.outputs[top][: net.sizes[top]]
    if net.direct:
        w = block(net.weights, net.blocks, DIRECT)
        matmul(net.outputs[top], w, net.outputs[0], len(logits), net.sizes[0], n, ONE, ONE)
    for first in range(0, n, LANES):
        pointwise.exponentiate(logits, net.deltas[top], net.peak, net.total, first)


@inlined
def _nll(net: Net, example: int, target: np.int64) -> np.float32:
    logit = net.outputs[len(net.sizes) - 1, target, example]
    return np.log(net.total[example]) + (net.peak[example] - logit)


@helper
def _backward(net: Net, contexts: Array, targets: Array, lr: f32, shrink: f32, keep: bool) -> None:
    """Fill in `grads`. SGD's step on a layer's matrix is taken within its product instead, which
    halves the memory traffic; that gradient is only computed to `keep` it."""
    n, top = len(contexts), len(net.sizes) - 1
    in_product = not len(net.slots) and not net.grad_clip
    d_logits = net.deltas[top][: net.sizes[top]]
    for first in range(0, n, LANES):
        pointwise.differentiate(d_logits, net.total, targets, first)

    affine, d_affine = block(net.weights, net.blocks, AFFINE), block(net.grads, net.blocks, AFFINE)
    for level in range(top, 0, -1):
        delta, units, inputs = net.deltas[level], net.sizes[level], net.sizes[level - 1]
        if level < top:
            pointwise.multiply(_flat(net.deltas, level, units), _flat(net.slopes, level, units))
            for u in range(units if net.batchnorm else 0):
                i, normed = (level - 1) * units + u, net.normed[level, u]
                pointwise.backpropagate(delta[u][:n], normed, affine[i], net.stats[i], d_affine[i])
        transpose(net.flipped, net.outputs[level - 1], inputs + 1, n)
        w, d_w = block(net.weights, net.blocks, level), block(net.grads, net.blocks, level)
        matmul(net.deltas[level - 1], w.T, delta, inputs, units, n, ONE, ZERO)
        if keep or not in_product:
            matmul(d_w, delta, net.flipped, units, n, inputs + 1, ONE, ZERO)
        if in_product:
            matmul(w, delta, net.flipped, units, n, inputs + 1, -lr, shrink)

    inputs = net.sizes[0]
    if net.direct:  # `flipped` still holds the embeddings
        w, d_w = block(net.weights, net.blocks, DIRECT), block(net.grads, net.blocks, DIRECT)
        matmul(d_w, d_logits, net.flipped, len(w), n, inputs, ONE, ZERO)
        matmul(net.deltas[0], w.T, d_logits, inputs, len(w), n, ONE, ONE)
    if net.emb_dropout:
        pointwise.multiply(_flat(net.deltas, 0, inputs), _flat(net.slopes, 0, inputs))
    d_table = block(net.grads, net.blocks, 0)
    for i in range(d_table.size):
        net.grads[i] = ZERO
    for t in range(contexts.shape[1]):
        rows = net.deltas[0][t * d_table.shape[1] :]
        for b in range(n):
            vector = d_table[contexts[b, t]]
            for e in range(len(vector)):
                vector[e] += rows[e, b]


@helper
def _update(net: Net, lr: f32, shrink: f32, step: int) -> None:
    if net.grad_clip:
        pointwise.clip(net.grads, net.grad_clip)
    if len(net.slots):
        pointwise.adamw(net.weights, net.grads, net.slots, lr, shrink, step, net.adam)
    elif net.grad_clip:
        pointwise.sgd(net.weights, net.grads, lr, shrink)
    else:  # `_backward` has stepped the layers' matrices
        table, rest = net.blocks[1, 0], net.blocks[DIRECT, 0]
        pointwise.sgd(net.weights[:table], net.grads[:table], lr, shrink)
        pointwise.sgd(net.weights[rest:], net.grads[rest:], lr, shrink)


@entry_point
def train(net: Net, batches: tuple[Array, ...], rates: Array, start: int, nll: Array) -> None:
    """One step for each batch of contexts [steps, B, T], targets and keys. `nll` is [steps, B]."""
    contexts, targets, keys = batches
    for i in range(len(rates)):
        _forward(net, contexts[i], keys[i])
        for b in range(targets.shape[1]):
            nll[i, b] = _nll(net, b, np.int64(targets[i, b]))
        lr, shrink = f32(rates[i]), f32(1 - rates[i] * net.weight_decay)
        shrink = shrink if shrink else f32(1e-30)  # 0 would tell matmul to ignore the rate
        _backward(net, contexts[i], targets[i], lr, shrink, i == len(rates) - 1)
        _update(net, lr, shrink, start + i + 1)


@entry_point
def score(net: Net, contexts: Array, row: Array, target: Array, nll: Array, hidden: Array) -> None:
    """The NLL of each (row, target) pair, given in row order. `hidden` [L or 0, H, contexts]
    receives the hidden layers' outputs."""
    pair, batch, no_keys = 0, len(net.total), net.first_unit[:0]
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
