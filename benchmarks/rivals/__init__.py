"""What lmexp is timed against: the code that one would write without it."""
