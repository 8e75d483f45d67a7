# The context sweep for W&B agents: wandb sweep sweeps/wandb/grid.yaml
project: lmexp
method: grid
metric: {name: val/nll, goal: minimize}
parameters:
  block_size: {values: [1, 2, 3, 5, 8, 10]}
  seed: {values: [0, 1, 2]}
# wandb makes ${interpreter} a bare `python`, so start the agent with lmexp's environment active.
command: ["${env}", "${interpreter}", -m, lmexp.train, "${args_no_hyphens}"]
