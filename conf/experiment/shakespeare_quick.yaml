# @package _global_
# An LSTM that reads Tiny Shakespeare one and a half times, in under a minute.
defaults:
  - override /model: lstm
  - override /data: shakespeare
  - override /optimizer: adamw
  - override /schedule: linear

emb_dim: 64
n_hidden: 256
lr: 0.01
weight_decay: 0.1
grad_clip: 1.0
batch_size: 1024
steps: 1500
evals: 2
