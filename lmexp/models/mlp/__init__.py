"""The MLP of Bengio et al. 2003, as plain tensors and pure functions."""
