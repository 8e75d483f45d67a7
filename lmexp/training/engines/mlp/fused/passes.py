"""The forward and backward passes: the only hand-written gradient in lmexp.

Activations are [unit, example], so vectors run across the batch. A layer's matrix is
[output, input + 1]: its last column is the bias, which meets a row of ones below the inputs.
Level 0 is the embeddings, 1 to L are the hidden layers, and L + 1 is the logits.
The threads of a team share out each level's units, and the softmax's examples.
"""

from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused import pointwise
from lmexp.training.engines.mlp.fused.compiler import (
    Team,
    entry_point,
    helper,
    inlined,
    meet,
    share,
    view,
)
from lmexp.training.engines.mlp.fused.matmul import LANES, ROWS, matmul, transpose
from lmexp.training.engines.mlp.fused.pointwise import ONE, ZERO, drop, f32

DIRECT, AFFINE = -2, -1  # the blocks that follow the levels' own
PIECE = 4096  # parameters that are updated in one call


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
    band: int  # units that are activated in one call: 1 in a net that threads may share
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
def _flat(levels: Array, level: int, units: tuple[int, int]) -> Array:
    return levels[level].reshape(-1)[units[0] * levels.shape[2] : units[1] * levels.shape[2]]


@helper
def _embed(team: Team, net: Net, contexts: Array, keys: Array) -> None:
    table, x = block(net.weights, net.blocks, 0), net.outputs[0]
    width = table.shape[1]
    start, stop = share(team, contexts.shape[1], 1)
    for t in range(start, stop):
        rows = x[t * width :]
        for b in range(len(contexts)):
            vector = table[contexts[b, t]]
            for e in range(width):
                rows[e, b] = vector[e]
    for i in range(start * width, stop * width if len(keys) and net.emb_dropout else 0):
        for b in range(len(contexts)):
            net.slopes[0, i, b] = ONE
        drop(x[i], net.slopes[0, i], net.emb_dropout, keys, net.first_unit[i // width] + i % width)


@helper
def _forward(team: Team, net: Net, contexts: Array, keys: Array) -> None:
    """Leave the logits in outputs[L + 1], and their softmax's numerators, for this thread's share
    of the examples, in deltas[L + 1]. Evaluation passes no keys."""
    n, positions = contexts.shape
    top, training = len(net.sizes) - 1, len(keys) > 0
    affine = block(net.weights, net.blocks, AFFINE)
    _embed(team, net, contexts, keys)
    for level in range(1, top + 1):
        meet(team)
        z, units, inputs = net.outputs[level], net.sizes[level], net.sizes[level - 1]
        w = block(net.weights, net.blocks, level)
        start, stop = own = share(team, units, ROWS)
        matmul(z, w, net.outputs[level - 1], own, inputs + 1, n, ONE, ZERO)
        if level == top:
            if net.direct:
                w = block(net.weights, net.blocks, DIRECT)
                matmul(z, w, net.outputs[0], own, net.sizes[0], n, ONE, ONE)
            break
        for u in range(start, stop if net.batchnorm else 0):
            i, normed = (level - 1) * units + u, net.normed[level, u]
            pointwise.normalise(z[u][:n], normed, affine[i], net.stats[i], training, *net.norm)
        for u in range(start, stop, net.band):
            band = u, min(u + net.band, stop)
            pointwise.activate(
                net.activation, _flat(net.outputs, level, band), _flat(net.slopes, level, band)
            )
        for u in range(start, stop if training and net.dropout else 0):
            unit = net.first_unit[positions + level - 1] + u
            drop(z[u], net.slopes[level, u], net.dropout, keys, unit)

    meet(team)
    logits, (start, stop) = net.outputs[top][: net.sizes[top]], share(team, n, LANES)
    for first in range(start, stop, LANES):
        pointwise.exponentiate(logits, net.deltas[top], net.peak, net.total, first)


@inlined
def _nll(net: Net, example: int, target: np.int64) -> np.float32:
    logit = net.outputs[len(net.sizes) - 1, target, example]
    return np.log(net.total[example]) + (net.peak[example] - logit)


@helper
def _backward(
    team: Team, net: Net, contexts: Array, targets: Array, lr: f32, shrink: f32, watched: bool
) -> None:
    """Fill in `grads`. SGD's step on a layer's matrix is taken within its product instead, which
    halves the memory traffic; that gradient is kept only when it is `watched`."""
    n, top = len(contexts), len(net.sizes) - 1
    in_product = not len(net.slots) and not net.grad_clip
    d_logits, examples = net.deltas[top][: net.sizes[top]], share(team, n, LANES)
    for first in range(examples[0], examples[1], LANES):
        pointwise.differentiate(d_logits, net.total, targets, first)

    affine, d_affine = block(net.weights, net.blocks, AFFINE), block(net.grads, net.blocks, AFFINE)
    for level in range(top, 0, -1):
        delta, units, inputs = net.deltas[level], net.sizes[level], net.sizes[level - 1]
        start, stop = own = share(team, units, ROWS)
        if level < top:
            pointwise.multiply(_flat(net.deltas, level, own), _flat(net.slopes, level, own))
            for u in range(start, stop if net.batchnorm else 0):
                i, normed = (level - 1) * units + u, net.normed[level, u]
                pointwise.backpropagate(delta[u][:n], normed, affine[i], net.stats[i], d_affine[i])
        meet(team)
        transpose(net.flipped, net.outputs[level - 1], inputs + 1, examples)
        w, d_w = block(net.weights, net.blocks, level), block(net.grads, net.blocks, level)
        matmul(net.deltas[level - 1], w.T, delta, share(team, inputs, ROWS), units, n, ONE, ZERO)
        meet(team)
        if watched or not in_product:
            matmul(d_w, delta, net.flipped, own, n, inputs + 1, ONE, ZERO)
        if in_product:
            matmul(w, delta, net.flipped, own, n, inputs + 1, -lr, shrink)

    inputs, own = net.sizes[0], share(team, net.sizes[0], ROWS)
    if net.direct:  # `flipped` still holds the embeddings
        w, d_w = block(net.weights, net.blocks, DIRECT), block(net.grads, net.blocks, DIRECT)
        matmul(d_w, d_logits, net.flipped, share(team, len(w), ROWS), n, inputs, ONE, ZERO)
        matmul(net.deltas[0], w.T, d_logits, own, len(w), n, ONE, ONE)
    if net.emb_dropout:
        pointwise.multiply(_flat(net.deltas, 0, own), _flat(net.slopes, 0, own))
    meet(team)
    _scatter(team, net, contexts)


@helper
def _scatter(team: Team, net: Net, contexts: Array) -> None:
    """The embeddings' gradient, for this thread's share of the tokens."""
    d_table = block(net.grads, net.blocks, 0)
    width, (start, stop) = d_table.shape[1], share(team, len(d_table), 1)
    own = net.grads[start * width : stop * width]
    for i in range(len(own)):
        own[i] = ZERO
    for t in range(contexts.shape[1]):
        rows = net.deltas[0][t * width :]
        for b in range(len(contexts)):
            if start <= contexts[b, t] < stop:
                vector = d_table[contexts[b, t]]
                for e in range(width):
                    vector[e] += rows[e, b]


@helper
def _update(team: Team, net: Net, lr: f32, shrink: f32, step: int) -> None:
    if net.grad_clip:
        if team.rank == 0:
            pointwise.clip(net.grads, net.grad_clip)
        meet(team)
    if not len(net.slots) and not net.grad_clip:  # `_backward` has stepped the layers' matrices
        table, rest = net.blocks[1, 0], net.blocks[DIRECT, 0]
        if team.rank == 0:
            pointwise.sgd(net.weights[:table], net.grads[:table], lr, shrink)
        if team.rank == team.size - 1:
            pointwise.sgd(net.weights[rest:], net.grads[rest:], lr, shrink)
        return
    start, stop = share(team, len(net.weights), PIECE)
    for i in range(start, stop, PIECE):
        p, grad = net.weights[i : i + PIECE], net.grads[i:]
        if len(net.slots):
            pointwise.adamw(p, grad, net.slots[0][i:], net.slots[1][i:], lr, shrink, step, net.adam)
        else:
            pointwise.sgd(p, grad, lr, shrink)


@entry_point
def train(
    team: Team,
    net: Net,
    contexts: Array,
    targets: Array,
    keys: Array,
    rates: Array,
    start: int,
    losses: Array,
) -> None:
    """One step for each batch in contexts [steps, B, T]. `losses` is [steps, B]."""
    for i in range(len(rates)):
        _forward(team, net, contexts[i], keys[i])
        first, last = share(team, targets.shape[1], LANES)
        for b in range(first, last):
            losses[i, b] = _nll(net, b, np.int64(targets[i, b]))
        lr, shrink = f32(rates[i]), f32(1 - rates[i] * net.weight_decay)
        shrink = shrink if shrink else f32(1e-30)  # 0 would tell matmul to ignore the rate
        _backward(team, net, contexts[i], targets[i], lr, shrink, i == len(rates) - 1)
        meet(team)
        _update(team, net, lr, shrink, start + i + 1)
        meet(team)


@entry_point
def score(
    team: Team,
    net: Net,
    contexts: Array,
    row: Array,
    target: Array,
    no_keys: Array,
    nll: Array,
    hidden: Array,
) -> None:
    """The NLL of each (row, target) pair, given in row order. `hidden` [L or 0, H, contexts]
    receives the hidden layers' outputs, and is for a team of one."""
    pair, batch = 0, len(net.total)
    for start in range(0, len(contexts), batch):
        some = contexts[start : start + batch]
        _forward(team, net, some, no_keys)
        first, last = share(team, len(some), LANES)
        while pair < len(row) and row[pair] < start + batch:
            if first <= row[pair] - start < last:
                nll[pair] = _nll(net, row[pair] - start, np.int64(target[pair]))
            pair += 1
        for layer in range(len(hidden)):
            for u in range(hidden.shape[1]):
                kept, output = hidden[layer, u][start:], net.outputs[layer + 1, u]
                for b in range(len(some)):
                    kept[b] = output[b]
