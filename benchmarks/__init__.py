"""Every figure in docs/results.md: `python -m benchmarks`.

A section is a function under `@section` in any file of this folder, and its docstring says what
it measures. The tests run each one with a `TinyBench`, so it takes its sizes from `Bench.size`.
"""
