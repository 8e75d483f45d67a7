"""The mathematics: the MLP, its optimizers and schedules, and the counting baselines."""
