"""Sample, score and export a stored model. Nothing here needs a training engine."""
