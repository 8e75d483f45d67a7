from lmexp.cli import main

main()
