# @package _global_
# 3,481 parameters, with two-dimensional embeddings that can be drawn as they are.
emb_dim: 2
n_hidden: 100
init_scale: 0.2
steps: 200000
