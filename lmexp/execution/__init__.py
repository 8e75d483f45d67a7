"""From jobs to stored runs: the executor protocol, run ids, workers and checkpoints."""
