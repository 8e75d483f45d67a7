"""The store, and the runner that fills it. Nothing here knows of Hydra."""
