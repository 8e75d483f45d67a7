"""`python -m lmexp.train`: one run, or with -m a sweep."""

import sys

from lmexp.process import command


def main() -> None:
    with command("Finished runs are stored; run the same command to go on."):
        from lmexp.launch import app

        app.run(sys.argv[1:])


if __name__ == "__main__":
    main()
