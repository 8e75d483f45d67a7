"""Rough costs, for ordering jobs, packing stacks and choosing a device. Only ratios matter.

The CPU's constants are rounded from benchmarks; the GPU's are estimates, never measured.
"""

from lmexp.model.weights import n_params, step_flops
from lmexp.spec import RunSpec

GPU_START_SECONDS = 8.0  # importing torch and creating a CUDA context


def total_steps(spec: RunSpec) -> int:
    finding = spec.task == "lr_find" or spec.lr == "auto"
    return finding * spec.finder.steps * spec.finder.repeats + (spec.task == "train") * spec.steps


def core_seconds(spec: RunSpec, vocab: int, engine: str = "fused") -> float:
    """Training time on one CPU core."""
    flops = step_flops(spec, vocab)
    step = 3e-6 + flops / 60e9 if engine == "fused" else 5e-4 + flops / 30e9
    return total_steps(spec) * step


def stack_seconds(padded: RunSpec, runs: int, vocab: int, device: str) -> float:
    flops = runs * step_flops(padded, vocab)
    if device == "cpu":
        return padded.steps * (1.5e-3 + flops / 20e9)
    overhead = 1e-4 * (1 + padded.n_layers) * (1 if padded.optimizer == "sgd" else 1.5)
    return padded.steps * (overhead + flops / 12e12)


def run_bytes(spec: RunSpec, vocab: int) -> int:
    """Parameters with their gradients, optimizer slots and copies, and a batch's activations."""
    units = max(spec.block_size * spec.emb_dim, spec.n_hidden, vocab)
    activations = (spec.n_layers + 2) * units * max(spec.batch_size, 128)
    return 4 * (10 * n_params(spec, vocab) + 8 * activations)
