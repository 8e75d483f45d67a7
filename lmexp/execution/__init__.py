"""From specs to stored runs: planning, workers and checkpoints. Nothing here knows of Hydra."""
