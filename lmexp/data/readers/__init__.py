"""One reader for each format of file. `by_format.read_column` chooses among them."""
