"""The same as `sagaplan worker`."""

import sys

from sagaplan.cli import main

if __name__ == "__main__":
    main(["worker", *sys.argv[1:]])
