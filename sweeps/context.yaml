# @package _global_
# How many characters of context are worth having?
hydra:
  sweeper:
    params:
      block_size: 1,2,3,5,8,10
      seed: 0,1,2
