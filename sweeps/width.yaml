# @package _global_
# How wide should the hidden layer be? The grid goes on until validation NLL turns back up.
hydra:
  sweeper:
    params:
      n_hidden: 64,128,200,300,512,1024
      seed: 0,1,2
