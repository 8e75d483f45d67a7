"""Gains, their bounds and the recommendation. Nothing here trains or prints."""
