"""The model families, the interface that they share, and the counting baselines."""
