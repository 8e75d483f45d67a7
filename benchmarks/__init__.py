"""Every figure in docs/results.md: `python -m benchmarks`."""
