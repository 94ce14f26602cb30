"""The entry point of the `klamm` command."""

import gc
import os
import sys


def main() -> int:
    """Run the command line, with the packages that a wheel keeps under `_server` importable."""
    sys.path.insert(0, os.path.join(os.path.dirname(__file__), "_server"))
    gc.disable()  # until the command has been imported, since all of that lasts
    if sys.argv[1:2] in (["serve"], ["_testbed"]) and "ssl" not in sys.modules:
        # asyncio would load OpenSSL, at 4 MB, for a TLS layer of its own that no broker uses.
        sys.modules["ssl"] = None  # type: ignore[assignment]
        import asyncio  # noqa: F401

        del sys.modules["ssl"]
    if sys.argv[1:2] == ["_testbed"]:  # the child process of `klamm.testing`
        from klamm import _testbed

        gc.freeze()
        gc.enable()
        return _testbed.main(int(sys.argv[2]), sys.argv[3])
    from klamm import cli

    return cli.main(sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
