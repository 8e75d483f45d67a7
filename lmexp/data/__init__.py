"""Word lists, their splits, and context-to-target examples."""
