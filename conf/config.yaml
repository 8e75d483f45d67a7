# Every default lives in this folder. `python -m lmexp.train --help` explains each setting.
defaults:
  - _self_
  - part_keys  # the settings of the files that the command names; see lmexp/launch/registry.py
  - model: mlp
  - optional per_model: ${model}  # a sweep file's settings for that model alone
  - schedule: step
  - optimizer: sgd  # after schedule, since a schedule-free one chooses another
  - loss: cross_entropy
  - data: names
  - experiment: null
  - override hydra/launcher: lmexp
  - override hydra/sweeper: lmexp
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

task: train
steps: 20000
batch_size: 32
seed: 0
evals: 20
beta1: 0.9
beta2: 0.99
grad_clip: null
average: false
early_stop: false
init_from: null

finder:
  start: 1.0e-4
  stop: 1.0
  steps: 1000
  repeats: 8

name: null
settle: false
budget: 120
timeout: null
eps: 0.01

note: null
max_cost: null
revert: false

engine: auto
device: auto
workers: null
shard: null
store: runs
data_id: null
trust_source: false
force: false
checkpoint_seconds: 30

wandb:
  mode: auto
  project: null
  entity: null
  weights: false

# Hydra makes no folders of its own; other launchers keep their logs under the store.
hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${lmexp_path:${store}/launcher}
    subdir: .
  job:
    name: lmexp
  help:
    template: ${lmexp_help:}
