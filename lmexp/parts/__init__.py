"""A part is a model, optimizer, schedule or loss that is defined in a file or a notebook's cell.

This package finds a part's files, executes them, reads its settings, and records all that its
results depend on.
"""
