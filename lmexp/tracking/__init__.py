"""The wandb mirror and dashboards: the only importer of wandb."""
