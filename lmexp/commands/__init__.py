"""A user's own command: its template, its copy of the files, its process and its metric."""
