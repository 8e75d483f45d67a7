# @package _global_
# Does the best learning rate move with the model's size? One range test for each.
task: lr_find
hydra:
  sweeper:
    params:
      n_hidden: 50,200,512
      n_layers: 1,3
      seed: 0,1,2
