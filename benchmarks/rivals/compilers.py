"""The default model under other compilers, each as a timer of one step."""

from pathlib import Path

import numpy as np
import torch

from benchmarks.rivals import eager
from benchmarks.rivals.eager import BATCH
from benchmarks.timing import Timer, timed
from lmexp.training.engines.mlp.fused.compiler import kernel
from lmexp.training.engines.mlp.fused.matmul import matmul, padded

BLOCK_SIZE = 3
RATE = 0.1


def plain(names: Path, steps: int) -> Timer:
    parameters = eager.init(BLOCK_SIZE)
    examples, _ = eager.splits(names, BLOCK_SIZE)
    return lambda: timed(eager.train, parameters, examples, steps) / steps


def compiled(names: Path, steps: int, backend: str) -> Timer:
    """The gradient and the update are one graph, which is the most that torch.compile can take."""
    parameters = [tensor.detach() for tensor in eager.init(BLOCK_SIZE)]
    (contexts, targets), _ = eager.splits(names, BLOCK_SIZE)

    @torch.compile(fullgraph=True, backend=backend)
    def step(parameters: list[torch.Tensor], batch: torch.Tensor) -> None:
        gradients = torch.func.grad(eager.loss)(parameters, contexts[batch], targets[batch])
        for tensor, gradient in zip(parameters, gradients, strict=True):
            tensor -= RATE * gradient

    def train() -> None:
        for batch in torch.randint(len(contexts), (steps, BATCH)):
            step(parameters, batch)

    train()  # the first call compiles
    return lambda: timed(train) / steps


def scanned(names: Path, steps: int) -> Timer:
    """The whole loop is one jitted `lax.scan`."""
    import jax
    from jax import numpy as jnp

    examples, _ = eager.splits(names, BLOCK_SIZE)
    contexts, targets = (jnp.array(tensor.numpy()) for tensor in examples)
    initial = [jnp.array(tensor.detach().numpy()) for tensor in eager.init(BLOCK_SIZE)]

    def loss(parameters: list[jax.Array], batch: jax.Array) -> jax.Array:
        C, W1, b1, W2, b2 = parameters
        hidden = jnp.tanh(C[contexts[batch]].reshape(BATCH, -1) @ W1 + b1)
        log_probs = jax.nn.log_softmax(hidden @ W2 + b2)
        return -log_probs[np.arange(BATCH), targets[batch]].mean()

    def step(parameters: list[jax.Array], batch: jax.Array) -> tuple[list[jax.Array], jax.Array]:
        batch_loss, gradients = jax.value_and_grad(loss)(parameters, batch)
        pairs = zip(parameters, gradients, strict=True)
        return [tensor - RATE * gradient for tensor, gradient in pairs], batch_loss

    scan = jax.jit(lambda batches: jax.lax.scan(step, initial, batches))

    def train() -> None:
        batches = np.random.default_rng(0).integers(len(contexts), size=(steps, BATCH))
        jax.block_until_ready(scan(batches))

    train()  # the first call compiles
    return lambda: timed(train) / steps


def sgemm(size: int) -> Timer:
    """Time one operation at the best rate on square matrices of this size. On some CPUs BLAS leaves
    half of each register unused, so the fused engine's product competes with BLAS's."""
    left, right, result = np.random.default_rng(0).random((3, size, padded(size)), np.float32)
    array = left[:, :size].copy()
    tensor = torch.from_numpy(array)
    one = np.float32(1)
    zero = np.float32(0)

    @kernel
    def fused_product(left: np.ndarray, right: np.ndarray, result: np.ndarray) -> None:
        matmul(result, left, right, (0, size), size, size, one, zero)

    def time_operation() -> float:
        fastest = min(
            timed(np.matmul, array, array),
            timed(torch.matmul, tensor, tensor),
            timed(fused_product, left, right, result),
        )
        return fastest / (2 * size**3)

    fused_product(left, right, result)  # the first call compiles
    return time_operation
