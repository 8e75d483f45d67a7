# @package _global_
# SGD or AdamW, on the same batches? One grid of rates spans the best of both.
hydra:
  sweeper:
    params:
      optimizer: sgd,adamw
      lr: 0.001,0.003,0.01,0.03,0.1,0.2,0.4
      seed: 0,1,2
