# @package _global_
# Which activation trains fastest, and do its units die or saturate? The report shows both.
hydra:
  sweeper:
    params:
      activation: tanh,relu,gelu
      lr: 0.1,0.2,0.4,0.8,1.6
      seed: 0,1,2
