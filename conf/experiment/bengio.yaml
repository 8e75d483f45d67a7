# @package _global_
# MLP9 of Bengio et al. 2003 on the Brown corpus, with today's optimizer and a little dropout.
defaults:
  - override /data: brown
  - override /optimizer: adamw
  - override /schedule: linear

block_size: 4
emb_dim: 30
n_hidden: 100
dropout: 0.15
emb_dropout: 0.1
lr: 0.005
weight_decay: 0.12
batch_size: 256
steps: 14000
evals: 1
