"""The MLP's whole training loop, compiled with Numba."""
