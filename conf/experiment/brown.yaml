# @package _global_
# An LSTM with tied embeddings that reads the Brown corpus three times.
defaults:
  - override /model: lstm
  - override /data: brown
  - override /optimizer: adamw
  - override /schedule: linear

emb_dim: 96
n_hidden: 256
tied: true
dropout: 0.2
emb_dropout: 0.15
lr: 0.005
weight_decay: 0.1
beta2: 0.999
grad_clip: 1.0
batch_size: 384
steps: 6250
evals: 1
