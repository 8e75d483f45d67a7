# What `python -m lmexp.tune` searches, in the words of its command line. A key that the command
# gives replaces the one here, and one that the model lacks is left out.
always:
  optimizer: adamw
  schedule: linear
  activation: gelu
  evals: 1

# The first tier that the list's training tokens fit. `folds` is for trials, then for finalists.
# A tier without `steps` gives every trial the same compute, and its finalists all that is left.
tiers:
  - tokens: 4000
    folds: [5, 10]
    space:
      block_size: int(interval(2,6))
      emb_dim: int(tag(log,interval(6,32)))
      n_hidden: int(tag(log,interval(24,160)))
      dropout: interval(0,0.6)
      emb_dropout: interval(0,0.5)
      lr: tag(log,interval(0.003,0.03))
      weight_decay: tag(log,interval(0.03,1))
      batch_size: 64
      steps: int(tag(log,interval(150,2500)))
  - tokens: 25000
    folds: [3, 10]
    space:
      block_size: int(interval(3,8))
      emb_dim: int(tag(log,interval(8,32)))
      n_hidden: int(tag(log,interval(32,192)))
      dropout: interval(0,0.5)
      emb_dropout: interval(0,0.4)
      lr: tag(log,interval(0.003,0.03))
      weight_decay: tag(log,interval(0.03,1))
      batch_size: 128
      steps: int(tag(log,interval(400,5000)))
  - tokens: .inf
    folds: [1, 1]
    space:
      block_size: int(interval(4,10))
      emb_dim: int(tag(log,interval(8,32)))
      n_hidden: int(tag(log,interval(96,384)))
      n_layers: int(interval(1,3))
      dropout: interval(0,0.15)
      emb_dropout: interval(0,0.15)
      lr: tag(log,interval(0.002,0.02))
      weight_decay: tag(log,interval(0.03,0.5))
      batch_size: 256

# These replace AdamW's ranges when the command names any other optimizer.
other_optimizers:
  lr: tag(log,interval(0.003,1))
  weight_decay: tag(log,interval(0.00001,0.01))
