# @package _global_
# Which family does most with the same compute? Each has about 83,000 weights at work for a token,
# so equal steps cost the same, and each is judged at its own best rate.
batch_size: 256
weight_decay: 0.1
evals: 2
per_model:
  mlp: {block_size: 8, emb_dim: 24, n_hidden: 200, n_layers: 2, activation: gelu}
  wavenet: {n_hidden: 102}
  gru: {n_hidden: 148}
hydra:
  sweeper:
    params:
      optimizer: adamw
      schedule: linear
      model: mlp,wavenet,gru,lstm,transformer
      steps: 250,1000,4000
      lr: 0.0015,0.003,0.006,0.012,0.024,0.048
