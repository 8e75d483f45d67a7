"""The wandb mirror of the store. Only this package imports wandb."""
