"""The engines take a run's steps: the plain loop, a stack of runs, and the MLP's own."""
