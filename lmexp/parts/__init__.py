"""A user's files: finding them, executing them, their settings and their hash."""
