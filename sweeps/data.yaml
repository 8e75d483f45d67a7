# @package _global_
# Would more words help? Each run trains on a share of them, and is scored on the same others.
early_stop: true  # or the smaller shares would overfit, and overstate what more words gain
hydra:
  sweeper:
    params:
      data.fraction: 0.125,0.25,0.5,1
      seed: 0,1,2
