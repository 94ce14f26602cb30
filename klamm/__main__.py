"""The entry point of the `klamm` command, and of the process that hosts a test's brokers."""

import os
import sys
from importlib import import_module


def main() -> int:
    """Make the server's packages importable, and only then load the program that needs them.

    A wheel keeps those packages under `klamm/_server`, where they cannot clash with a user's own.
    """
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "_server"))
    program = "klamm._testbed" if sys.argv[1:2] == ["_testbed"] else "klamm.cli"
    status: int = import_module(program).main(sys.argv[1:])
    return status


if __name__ == "__main__":
    sys.exit(main())
