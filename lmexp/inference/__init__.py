"""Use a stored model: sample from it, score words, evaluate it and export it."""
