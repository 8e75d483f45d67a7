"""Composed Hydra configs become validated jobs, and a sweep is run and summed up."""
