"""What to run next. A search asks for batches, and runs nothing itself."""
