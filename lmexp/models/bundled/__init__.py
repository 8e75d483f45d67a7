"""The other families. Each file is in the form of a user's ./models/NAME.py."""
