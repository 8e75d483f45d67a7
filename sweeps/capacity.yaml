# @package _global_
# Where does overfitting begin? A model has to train long before it can overfit.
steps: 200000
hydra:
  sweeper:
    params:
      emb_dim: 2,10,30
      n_hidden: 50,100,300
      seed: 0,1,2
