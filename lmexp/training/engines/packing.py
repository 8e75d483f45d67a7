"""Which runs share a stack: padding wastes work, and every extra stack pays a step's overhead."""

from collections import defaultdict
from collections.abc import Sequence

from lmexp.models.mlp.family import MLP
from lmexp.models.mlp.spec import MlpSpec
from lmexp.models.mlp.weights import step_flops

SIZES = ("block_size", "emb_dim", "n_hidden")
PER_RUN = (*SIZES, "seed", "lr", "weight_decay", "init_scale")
MAX_RUNS = 512


def widest(specs: Sequence[MlpSpec]) -> MlpSpec:
    return specs[0].but(**{key: max(getattr(spec, key) for spec in specs) for key in SIZES})


def stack_seconds(padded: MlpSpec, runs: int, vocab: int, device: str) -> float:
    """The GPU's constants are estimates, never measured."""
    flops = runs * step_flops(padded, vocab)
    if device == "cpu":
        return padded.steps * (1.5e-3 + flops / 20e9)
    overhead = 1e-4 * (1 + padded.n_layers) * (1 if padded.optimizer == "sgd" else 1.5)
    return padded.steps * (overhead + flops / 12e12)


def pack(
    specs: Sequence[MlpSpec], vocab: int, device: str, memory: int, runs: int = MAX_RUNS
) -> list[list[int]]:
    """Stacks of indices into `specs`, each within `memory` bytes and `runs` runs."""

    def padded(stack: list[int]) -> MlpSpec:
        return widest([specs[i] for i in stack])

    def seconds(*stacks: list[int]) -> float:
        return sum(stack_seconds(padded(s), len(s), vocab, device) for s in stacks)

    def split(stack: list[int]) -> list[list[int]]:
        cuts = [
            [[i for i in stack if (getattr(specs[i], key) < at) == side] for side in (True, False)]
            for key in SIZES
            for at in sorted({getattr(specs[i], key) for i in stack})[1:]
        ]
        best = min(cuts, key=lambda halves: seconds(*halves), default=None)
        if best and seconds(*best) < seconds(stack):
            return split(best[0]) + split(best[1])
        most = min(runs, max(1, memory // MLP.profile(padded(stack), vocab).bytes))
        parts = -(-len(stack) // most)
        return [stack[part::parts] for part in range(parts)]

    alike = defaultdict(list)
    for i, spec in enumerate(specs):
        alike[spec.but(**dict.fromkeys(PER_RUN, 0))].append(i)
    return [stack for group in alike.values() for stack in split(group)]
