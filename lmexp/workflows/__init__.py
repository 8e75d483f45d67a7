"""Sweep, settle, tune and challenge. Each takes a frozen plan and an executor.

A workflow asks a search what to run, hands those jobs to the executor, and records the answer.
It knows nothing of Hydra, and nothing of how a job is run.
"""
