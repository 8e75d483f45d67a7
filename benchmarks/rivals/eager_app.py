"""The eager loop as a stock Hydra app that logs to wandb."""

from pathlib import Path

import hydra
from omegaconf import DictConfig


@hydra.main(config_path=None, version_base="1.3")
def main(config: DictConfig) -> None:
    if not config.steps:  # which leaves only Hydra's own cost
        return
    import wandb

    from benchmarks.rivals import eager

    with wandb.init(dir=config.folder, config=dict(config)) as run:

        def log(step: int, loss: float) -> None:
            run.log({"loss": loss}, step)

        scores = eager.run(Path(config.names), config.block_size, config.steps, log)
        run.summary.update(scores)


if __name__ == "__main__":
    main()
