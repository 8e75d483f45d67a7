# @package _global_
# Do the claims of Bengio et al. 2003 hold: context, hidden units and direct connections? One pass
# over Brown with its 2,000 or so commonest words takes seconds. One hidden unit stands for none.
steps: 3125
data:
  min_count: 50
hydra:
  sweeper:
    params:
      experiment: bengio
      block_size: 2,4
      n_hidden: 1,100
      direct: false,true
      seed: 0,1,2
