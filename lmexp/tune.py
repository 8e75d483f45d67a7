"""`python -m lmexp.tune`: find a good model for a word list."""

import sys

from lmexp.process import command


def main() -> None:
    with command("Finished trials are stored; run the same command to go on."):
        from lmexp.launch import app

        app.run(sys.argv[1:], "tune")


if __name__ == "__main__":
    main()
