"""The folder outside the checkout that all test runs of one user share."""

import os
from pathlib import Path


def cache_directory() -> Path:
    """`klamm` under the XDG cache directory, created on first use."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "klamm"
    directory.mkdir(parents=True, exist_ok=True)
    return directory
