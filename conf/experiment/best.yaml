# @package _global_
# The best model that trains in minutes. docs/results.md has its score.
defaults:
  - override /optimizer: adamw
  - override /schedule: linear

block_size: 10
emb_dim: 24
n_hidden: 384
n_layers: 3
activation: gelu
dropout: 0.15
emb_dropout: 0.15
lr: 0.003
weight_decay: 0.2
batch_size: 256
steps: 60000
evals: 10
