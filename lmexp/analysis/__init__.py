"""Frames, verdicts, figures and reports. Reads the store and never trains."""
