"""Verdicts, figures and reports. They read the store and never train."""
