# @package _global_
# The best model found for a long list: an LSTM that reads it some 45 times.
defaults:
  - override /model: lstm
  - override /optimizer: adamw
  - override /schedule: linear

emb_dim: 48
n_hidden: 320
n_layers: 2
dropout: 0.35
emb_dropout: 0.2
weight_dropout: 0.45
lr: 0.007
weight_decay: 0.1
batch_size: 512
steps: 16000
evals: 1
