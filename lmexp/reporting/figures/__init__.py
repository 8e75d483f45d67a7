"""Figures, all in one style. Each drawing function returns a Matplotlib figure."""
