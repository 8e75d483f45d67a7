"""The store, and the runner that fills it. Knows nothing of Hydra."""
