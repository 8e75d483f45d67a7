"""Starts the engine that was chosen for a run. Each engine is imported only when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from lmexp.data.dataset import Dataset
from lmexp.models.family import Weights
from lmexp.settings.mlp import MlpSpec
from lmexp.settings.spec import RunSpec
from lmexp.training.engine import Engine, StackedEngines

if TYPE_CHECKING:
    from lmexp.training.engines.module import ModuleEngine


@dataclass(frozen=True)
class Setup:
    """All that is needed to start one run."""

    engine: str
    spec: RunSpec
    data: Dataset
    device: str = "cpu"
    initial: Weights | None = None  # the weights that init_from names
    check_stop: Callable[[], None] = lambda: None  # it raises to cut a slow evaluation short

    def but(self, **changes: object) -> "Setup":
        """Return this setup with other values of some settings."""
        return replace(self, spec=self.spec.but(**changes))

    def start(self, state: Weights | None = None) -> Engine:
        """Return a fresh engine, or one that goes on from `state`."""
        engine: Engine
        if self.engine == "fused" and isinstance(self.spec, MlpSpec):
            from lmexp.training.engines.mlp.fused.engine import Fused

            engine = Fused(self.spec, self.data)
        else:
            engine = self.plain_engine()
        state = state or self.initial
        if state:
            engine.load(state)
        return engine

    def plain_engine(self) -> "ModuleEngine":
        """Return a fresh engine for the plain torch loop. A stack is made of such engines too."""
        from lmexp.training.engines.mlp.reference import Reference
        from lmexp.training.engines.module import ModuleEngine

        engine_class = Reference if isinstance(self.spec, MlpSpec) else ModuleEngine
        engine = engine_class(self.spec, self.data, self.device)
        engine.check_stop = self.check_stop
        return engine

    def stack(self, engines: Sequence[Any]) -> StackedEngines | None:
        """Join these engines in a stack, if that is how this setup trains."""
        if self.engine != "stacked":
            return None
        from lmexp.training.engines.stacked import Stack

        return Stack(engines)
