# @package _global_
# Do more layers help, and do they need batch norm? Each model is judged at its own best rate.
hydra:
  sweeper:
    params:
      n_layers: 1,2,3,4
      batchnorm: false,true
      lr: 0.03,0.1,0.3,1.0
      seed: 0,1,2
