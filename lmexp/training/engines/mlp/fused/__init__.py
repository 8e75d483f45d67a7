"""The whole training loop in Numba."""
