# A Bayesian search for W&B agents: wandb sweep sweeps/wandb/bayes.yaml
project: lmexp
method: bayes
metric: {name: val/nll, goal: minimize}
run_cap: 60
parameters:
  block_size: {distribution: int_uniform, min: 2, max: 10}
  emb_dim: {distribution: int_uniform, min: 2, max: 30}
  n_hidden: {distribution: q_log_uniform_values, min: 64, max: 512, q: 8}
  batchnorm: {values: [false, true]}
  lr: {distribution: log_uniform_values, min: 0.01, max: 0.5}
# wandb makes ${interpreter} a bare `python`, so start the agent with lmexp's environment active.
command: ["${env}", "${interpreter}", -m, lmexp.train, "${args_no_hyphens}"]
