"""The default model under other compilers. Each function returns a timer of one step."""

from collections.abc import Callable

import numpy as np
import torch

from benchmarks import eager
from benchmarks.harness import timed
from lmexp.training.engines.mlp.fused.compiler import kernel
from lmexp.training.engines.mlp.fused.matmul import matmul, padded

Timer = Callable[[], float]


def plain() -> Timer:
    p, (examples, _) = eager.init(3), eager.splits(3)
    return lambda: timed(lambda: eager.train(p, examples, 2000)) / 2000


def compiled() -> Timer:
    """The gradient and the update in one graph, which is the most that torch.compile can take."""
    p, ((x, y), _) = [tensor.detach() for tensor in eager.init(3)], eager.splits(3)

    @torch.compile(fullgraph=True)
    def step(p: list[torch.Tensor], batch: torch.Tensor) -> None:
        for tensor, grad in zip(p, torch.func.grad(eager.loss)(p, x[batch], y[batch]), strict=True):
            tensor -= 0.1 * grad

    def train() -> None:
        for batch in torch.randint(len(x), (3000, 32)):
            step(p, batch)

    train()
    return lambda: timed(train) / 3000


def scanned() -> Timer:
    import jax

    x, y = (jax.numpy.array(tensor.numpy()) for tensor in eager.splits(3)[0])
    start = [jax.numpy.array(tensor.detach().numpy()) for tensor in eager.init(3)]

    def loss(p: list[jax.Array], batch: jax.Array) -> jax.Array:
        C, W1, b1, W2, b2 = p
        logits = jax.numpy.tanh(C[x[batch]].reshape(32, -1) @ W1 + b1) @ W2 + b2
        return -jax.nn.log_softmax(logits)[np.arange(32), y[batch]].mean()

    def step(p: list[jax.Array], batch: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        value, grads = jax.value_and_grad(loss)(p, batch)
        return [tensor - 0.1 * grad for tensor, grad in zip(p, grads, strict=True)], value

    scan = jax.jit(lambda batches: jax.lax.scan(step, start, batches))

    def train() -> None:
        jax.block_until_ready(scan(np.random.default_rng(0).integers(len(x), size=(5000, 32))))

    train()
    return lambda: timed(train) / 5000


def sgemm(flops: int) -> Timer:
    """A step's arithmetic at the best rate on large square matrices. On some CPUs BLAS leaves half
    of each register unused, so the fused engine's own product competes with NumPy's and torch's."""
    size = 1536
    a, b, c = np.random.default_rng(0).random((3, size, padded(size)), np.float32)
    square = a[:, :size].copy()
    tensor = torch.from_numpy(square)
    one, zero = np.float32(1), np.float32(0)
    own = kernel(lambda a, b, c: matmul(c, a, b, size, size, size, one, zero))
    products = [lambda: square @ square, lambda: tensor @ tensor, lambda: own(a, b, c)]
    own(a, b, c)
    return lambda: min(map(timed, products)) * flops / (2 * size**3)
