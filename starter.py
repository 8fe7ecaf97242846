"""The same as `sagaplan run`."""

import sys

from sagaplan.cli import main

if __name__ == "__main__":
    main(["run", *sys.argv[1:]])
