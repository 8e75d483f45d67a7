# @package _global_
# The model of Bengio et al. 2003: 11,897 parameters on 26 letters.
model: mlp
block_size: 3
emb_dim: 10
n_hidden: 200
n_layers: 1
activation: tanh
batchnorm: false
dropout: 0.0
emb_dropout: 0.0
direct: false
init_scale: null
