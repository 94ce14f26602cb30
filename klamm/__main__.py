"""The entry point of the `klamm` command."""

import os
import sys


def main() -> int:
    """Run the command line, with the packages that a wheel keeps under `_server` importable."""
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "_server"))
    from klamm import cli

    return cli.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
