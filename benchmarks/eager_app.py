"""The eager loop as a stock Hydra app that logs to wandb."""

import hydra
from omegaconf import DictConfig


@hydra.main(config_path=None, version_base="1.3")
def main(config: DictConfig) -> None:
    if not config.steps:  # leaves only Hydra's own cost
        return
    import wandb

    from benchmarks import eager

    with wandb.init(dir=config.folder, config=dict(config)) as run:
        scores = eager.run(
            config.block_size, config.steps, lambda step, loss: run.log({"loss": loss}, step)
        )
        run.summary.update(dict(zip(("train/nll", "val/nll"), scores, strict=True)))


if __name__ == "__main__":
    main()
