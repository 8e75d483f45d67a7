# @package _global_
# One Slurm task per run. Needs the `slurm` extra and a store that every node can reach:
#   python -m lmexp.train -m cluster=slurm hydra.launcher.partition=cpu +sweep=context
defaults:
  - override /hydra/launcher: submitit_slurm

hydra:
  launcher:
    cpus_per_task: 1
    mem_gb: 2
    timeout_min: 60
    max_num_timeout: 3  # a requeued task goes on from its checkpoint
    array_parallelism: 64
