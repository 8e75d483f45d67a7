# @package _global_
# How large does a character's embedding need to be?
hydra:
  sweeper:
    params:
      emb_dim: 2,5,10,20,30
      seed: 0,1,2
