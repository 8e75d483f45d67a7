"""The forward and backward passes. This is the only hand-written gradient in lmexp.

Activations are [unit, example], so vectors run across the batch. A layer's matrix is
[output, input + 1]: its last column is the bias, which meets a row of ones below the inputs.
Level 0 is the embeddings, 1 to L are the hidden layers, and L + 1 is the logits.

Every thread of a team runs these functions. The threads share out each level's units, and the
softmax's examples. A barrier stands wherever a thread goes on to read what another has written.
"""

from typing import NamedTuple

import numpy as np

from lmexp.data.dataset import Array
from lmexp.training.engines.mlp.fused import pointwise
from lmexp.training.engines.mlp.fused.compiler import entry_point, helper, inlined, view
from lmexp.training.engines.mlp.fused.matmul import ROWS, matmul, transpose
from lmexp.training.engines.mlp.fused.pointwise import EXAMPLES, ONE, ZERO, drop, f32
from lmexp.training.engines.mlp.fused.team import Span, Team, barrier, share

# The two blocks that follow the levels' own: the direct connections, and batch norm's parameters.
DIRECT = -2
AFFINE = -1
# A vectorised loop may round its last few numbers otherwise. So a loop always covers the same
# piece, whatever the team's size: ROWS units, EXAMPLES examples or PIECE parameters.
PIECE = 16_384


class Net(NamedTuple):
    """All the memory and the settings that the kernels work with."""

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
    """Return one of the matrices in `Net.weights` or `Net.grads`."""
    offset = blocks[index, 0]
    rows = blocks[index, 1]
    columns = blocks[index, 2]
    return flat[offset : offset + rows * columns].reshape(rows, columns)


@view
def _flat(levels: Array, level: int, units: Span) -> Array:
    """Return some units of a level as one vector."""
    start, stop = units
    row_length = levels.shape[2]
    return levels[level].reshape(-1)[start * row_length : stop * row_length]


@helper
def _embed(team: Team, net: Net, contexts: Array, keys: Array) -> None:
    """Look the contexts' embeddings up into outputs[0], and apply their dropout."""
    table = block(net.weights, net.blocks, 0)
    x = net.outputs[0]
    width = table.shape[1]
    start, stop = share(team, contexts.shape[1], 1)
    for t in range(start, stop):
        rows = x[t * width :]
        for b in range(len(contexts)):
            vector = table[contexts[b, t]]
            for e in range(width):
                rows[e, b] = vector[e]
    if len(keys) and net.emb_dropout:
        for i in range(start * width, stop * width):
            for b in range(len(contexts)):
                net.slopes[0, i, b] = ONE
            unit = net.first_unit[i // width] + i % width
            drop(x[i], net.slopes[0, i], net.emb_dropout, keys, unit)


@helper
def _activate(net: Net, level: int, units: Span, contexts: Array, keys: Array) -> None:
    """Apply batch norm, the activation and dropout to some units of a hidden layer."""
    n, positions = contexts.shape
    start, stop = units
    training = len(keys) > 0
    z = net.outputs[level]
    if net.batchnorm:
        affine = block(net.weights, net.blocks, AFFINE)
        for u in range(start, stop):
            i = (level - 1) * net.sizes[level] + u  # its number among all the hidden units
            normed = net.normed[level, u]
            pointwise.normalise(z[u][:n], normed, affine[i], net.stats[i], training, *net.norm)
    outputs = _flat(net.outputs, level, units)
    slopes = _flat(net.slopes, level, units)
    piece = ROWS * z.shape[1]
    for first in range(0, len(outputs), piece):
        pointwise.activate(net.activation, outputs[first : first + piece], slopes[first:])
    if training and net.dropout:
        for u in range(start, stop):
            unit = net.first_unit[positions + level - 1] + u
            drop(z[u], net.slopes[level, u], net.dropout, keys, unit)


@helper
def _forward(team: Team, net: Net, contexts: Array, keys: Array) -> None:
    """Leave the logits in outputs[L + 1], and their softmax's numerators in deltas[L + 1].

    A thread can rely on the numerators of its own share of the examples. Evaluation passes no keys.
    """
    n = len(contexts)
    top = len(net.sizes) - 1
    _embed(team, net, contexts, keys)
    for level in range(1, top + 1):
        barrier(team)
        z = net.outputs[level]
        units = share(team, net.sizes[level], ROWS)
        inputs = net.sizes[level - 1]
        w = block(net.weights, net.blocks, level)
        matmul(z, w, net.outputs[level - 1], units, inputs + 1, n, ONE, ZERO)
        if level < top:
            _activate(net, level, units, contexts, keys)
        elif net.direct:
            w = block(net.weights, net.blocks, DIRECT)
            matmul(z, w, net.outputs[0], units, net.sizes[0], n, ONE, ONE)

    barrier(team)
    logits = net.outputs[top][: net.sizes[top]]
    start, stop = share(team, n, EXAMPLES)
    for first in range(start, stop, EXAMPLES):
        pointwise.exponentiate(logits, net.deltas[top], net.peak, net.total, first)


@inlined
def _nll(net: Net, example: int, target: np.int64) -> np.float32:
    """Return -log p of a target, after `_forward`."""
    logit = net.outputs[len(net.sizes) - 1, target, example]
    return np.log(net.total[example]) + (net.peak[example] - logit)


@helper
def _activate_backward(net: Net, level: int, units: Span, n: int) -> None:
    """Take some units' deltas back through all that `_activate` did."""
    pointwise.multiply(_flat(net.deltas, level, units), _flat(net.slopes, level, units))
    if net.batchnorm:
        affine = block(net.weights, net.blocks, AFFINE)
        d_affine = block(net.grads, net.blocks, AFFINE)
        for u in range(*units):
            i = (level - 1) * net.sizes[level] + u
            delta = net.deltas[level, u][:n]
            normed = net.normed[level, u]
            pointwise.normalise_backward(delta, normed, affine[i], net.stats[i], d_affine[i])


@helper
def _embed_backward(team: Team, net: Net, contexts: Array) -> None:
    """Fill in the embeddings' gradient, for this thread's share of the tokens."""
    d_table = block(net.grads, net.blocks, 0)  # the first block of `grads`
    vocab, width = d_table.shape
    start, stop = share(team, vocab, 1)
    own_rows = net.grads[start * width : stop * width]
    for i in range(len(own_rows)):
        own_rows[i] = ZERO
    for t in range(contexts.shape[1]):
        rows = net.deltas[0][t * width :]
        for b in range(len(contexts)):
            token = contexts[b, t]
            if start <= token < stop:
                vector = d_table[token]
                for e in range(len(vector)):
                    vector[e] += rows[e, b]


@helper
def _backward(
    team: Team, net: Net, contexts: Array, targets: Array, lr: f32, shrink: f32, keep: bool
) -> None:
    """Fill in `grads`, after `_forward`.

    Plain SGD takes its step on a layer's matrix within the product that gives the gradient, which
    halves the memory traffic. That gradient is then stored only if the caller wants to `keep` it.
    """
    n = len(contexts)
    top = len(net.sizes) - 1
    step_in_product = not len(net.slots) and not net.grad_clip
    d_logits = net.deltas[top][: net.sizes[top]]
    examples = share(team, n, EXAMPLES)
    for first in range(examples[0], examples[1], EXAMPLES):
        pointwise.differentiate(d_logits, net.total, targets, first)

    for level in range(top, 0, -1):
        delta = net.deltas[level]
        n_units = net.sizes[level]
        n_inputs = net.sizes[level - 1]
        units = share(team, n_units, ROWS)
        inputs = share(team, n_inputs, ROWS)
        w = block(net.weights, net.blocks, level)
        d_w = block(net.grads, net.blocks, level)
        if level < top:
            _activate_backward(net, level, units, n)
        barrier(team)
        transpose(net.flipped, net.outputs[level - 1], n_inputs + 1, examples)
        matmul(net.deltas[level - 1], w.T, delta, inputs, n_units, n, ONE, ZERO)
        barrier(team)
        if keep or not step_in_product:
            matmul(d_w, delta, net.flipped, units, n, n_inputs + 1, ONE, ZERO)
        if step_in_product:
            matmul(w, delta, net.flipped, units, n, n_inputs + 1, -lr, shrink)

    inputs = share(team, net.sizes[0], ROWS)
    if net.direct:  # `flipped` still holds the embeddings
        w = block(net.weights, net.blocks, DIRECT)
        d_w = block(net.grads, net.blocks, DIRECT)
        tokens = share(team, len(w), ROWS)
        matmul(d_w, d_logits, net.flipped, tokens, n, net.sizes[0], ONE, ZERO)
        matmul(net.deltas[0], w.T, d_logits, inputs, len(w), n, ONE, ONE)
    if net.emb_dropout:
        pointwise.multiply(_flat(net.deltas, 0, inputs), _flat(net.slopes, 0, inputs))
    barrier(team)
    _embed_backward(team, net, contexts)


@helper
def _update(team: Team, net: Net, lr: f32, shrink: f32, step: int) -> None:
    """Take the optimizer's step, after `_backward`. `shrink` is what weight decay leaves."""
    if not len(net.slots) and not net.grad_clip:  # `_backward` has stepped the layers' matrices
        if team.rank == 0:
            layers_start = net.blocks[1, 0]
            layers_end = net.blocks[DIRECT, 0]
            pointwise.sgd(net.weights[:layers_start], net.grads[:layers_start], lr, shrink)
            pointwise.sgd(net.weights[layers_end:], net.grads[layers_end:], lr, shrink)
        return
    if net.grad_clip:
        if team.rank == 0:
            pointwise.clip(net.grads, net.grad_clip)
        barrier(team)
    start, stop = share(team, len(net.weights), PIECE)
    for first in range(start, stop, PIECE):
        weights = net.weights[first : first + PIECE]
        grads = net.grads[first:]
        if len(net.slots):
            mean = net.slots[0][first:]
            square = net.slots[1][first:]
            pointwise.adamw(weights, grads, mean, square, lr, shrink, step, net.adam)
        else:
            pointwise.sgd(weights, grads, lr, shrink)


@entry_point
def train(
    team: Team, net: Net, batches: tuple[Array, ...], rates: Array, start: int, nll: Array
) -> None:
    """Take a step on each batch of contexts [steps, B, T], targets and keys. Fill in `nll`."""
    contexts, targets, keys = batches
    examples = share(team, targets.shape[1], EXAMPLES)
    for i in range(len(rates)):
        _forward(team, net, contexts[i], keys[i])
        for b in range(*examples):
            nll[i, b] = _nll(net, b, np.int64(targets[i, b]))
        lr = f32(rates[i])
        shrink = f32(1 - rates[i] * net.weight_decay)
        if not shrink:
            shrink = f32(1e-30)  # 0 would tell matmul to ignore the rate
        is_last = i == len(rates) - 1  # the diagnostics read the last step's gradients
        _backward(team, net, contexts[i], targets[i], lr, shrink, is_last)
        barrier(team)
        _update(team, net, lr, shrink, start + i + 1)
        barrier(team)


@entry_point
def score(
    team: Team, net: Net, contexts: Array, row: Array, target: Array, nll: Array, hidden: Array
) -> None:
    """Fill in the NLL of each pair of a row of `contexts` and a target. The rows must ascend.

    `hidden` [L or 0, H, contexts] receives the hidden layers' outputs.
    """
    pair = 0
    batch = len(net.total)
    no_keys = net.first_unit[:0]  # a kernel cannot allocate, not even an empty array
    units = share(team, hidden.shape[1], ROWS)
    for start in range(0, len(contexts), batch):
        batch_contexts = contexts[start : start + batch]
        _forward(team, net, batch_contexts, no_keys)
        first, stop = share(team, len(batch_contexts), EXAMPLES)
        while pair < len(row) and row[pair] < start + batch:
            example = row[pair] - start
            if first <= example < stop:
                nll[pair] = _nll(net, example, np.int64(target[pair]))
            pair += 1
        for layer in range(len(hidden)):
            for u in range(*units):
                destination = hidden[layer, u][start:]
                output = net.outputs[layer + 1, u]
                for b in range(len(batch_contexts)):
                    destination[b] = output[b]
