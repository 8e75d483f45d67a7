"""`python -m lmexp.challenge`: are the settings and files, as they are now, the best so far?"""

import sys

from lmexp.process import command

NOT_CROWNED = 3


def main() -> None:
    with command("The champion is as it was; run the same command to go on."):
        from lmexp.launch import app

        found = app.run(sys.argv[1:], "challenge").challenge
    sys.exit(0 if not found or found.crowned else NOT_CROWNED)


if __name__ == "__main__":
    main()
