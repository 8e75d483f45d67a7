"""Gains, their bounds and the rules that read them. Numbers in, numbers out."""
