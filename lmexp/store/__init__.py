"""The record of every run and sweep, and its formats."""
