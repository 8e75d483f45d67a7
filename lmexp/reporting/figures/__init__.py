"""Figures, all in one style. Each function returns a Matplotlib figure."""
