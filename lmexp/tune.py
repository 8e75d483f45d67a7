"""`python -m lmexp.tune`: find a good model for a word list."""

from lmexp.launch import main

if __name__ == "__main__":
    main("tune")
