# @package _global_
# An LSTM that reads Tiny Shakespeare eight times. docs/results.md has its score.
defaults:
  - override /model: lstm
  - override /data: shakespeare
  - override /optimizer: adamw
  - override /schedule: linear

emb_dim: 64
n_hidden: 384
dropout: 0.15
emb_dropout: 0.05
lr: 0.008
weight_decay: 0.1
grad_clip: 1.0
batch_size: 1024
steps: 8000
evals: 4
