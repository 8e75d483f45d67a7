# submitit_slurm, sized for lmexp: one Slurm task per run. It needs the `slurm` extra and a store
# that every node can reach:
#   python -m lmexp.train -m hydra/launcher=slurm hydra.launcher.partition=cpu +sweep=context
defaults:
  - submitit_slurm

cpus_per_task: 1
mem_gb: 2
timeout_min: 60
array_parallelism: 64
max_num_timeout: 100  # at its time limit a run is queued again, and goes on from its checkpoint
