# @package _global_
# The best model that trains in seconds. docs/results.md has its score.
defaults:
  - override /optimizer: adamw
  - override /schedule: linear

block_size: 6
emb_dim: 24
n_hidden: 160
n_layers: 3
activation: gelu
lr: 0.008
weight_decay: 0.13
batch_size: 256
steps: 4000
evals: 4  # an exact evaluation costs as much as 150 steps
