"""`python -m lmexp.challenge`: are the settings and files, as they are now, the best so far?"""

from lmexp.launch import main

if __name__ == "__main__":
    main("challenge")
