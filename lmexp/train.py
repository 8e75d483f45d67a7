"""`python -m lmexp.train`: one run, or with -m a sweep."""

from lmexp.launch import main

if __name__ == "__main__":
    main("grid")
