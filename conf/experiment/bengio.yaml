# @package _global_
# MLP9 of Bengio et al. 2003 on the Brown corpus, with today's optimizer.
defaults:
  - override /data: brown
  - override /optimizer: adamw
  - override /schedule: linear

block_size: 4
emb_dim: 30
n_hidden: 100
lr: 0.009
weight_decay: 0.085
beta2: 0.9995  # a rare word comes once in a thousand steps, and a shorter memory forgets it
batch_size: 256
steps: 11000
evals: 1
