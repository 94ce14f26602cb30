"""The release that upgrade tests start from is the release, and nothing of the working tree."""

import re
from pathlib import Path

import pytest

from tests.harness.processes import run
from tests.harness.servers.release import (
    CHECKOUT,
    COMMIT,
    MissingReleaseError,
    released_klamm,
    released_python,
)


def test_the_release_imports_nothing_from_the_working_tree():
    python, *options = released_klamm()
    command = [python, "-v", *options, "serve", "--override", "broker.id=none"]
    trace = run(command, cwd=CHECKOUT, env={"PYTHONPATH": str(CHECKOUT)}, check=False).stderr
    loaded = [Path(path) for path in re.findall(r"^# \S+ matches (.+\.py)$", trace, re.MULTILINE)]
    [node] = [path for path in loaded if path.match("broker/node.py")]
    assert node.is_relative_to(released_python().parents[1])
    released = run(["git", "show", f"{COMMIT}:broker/node.py"], cwd=CHECKOUT).stdout
    assert node.read_text() == released
    # The libraries that it borrows may lie in a virtual environment inside the checkout.
    borrowed = [path for path in loaded if not path.is_relative_to(released_python().parents[1])]
    assert not [path for path in borrowed if "_server" in path.parts]
    missing = run([python, "-I", "-c", "import broker"], cwd=CHECKOUT, check=False).stderr
    assert "No module named 'broker'" in missing


def test_a_shallow_clone_is_told_what_it_lacks(tmp_path):
    origin, clone = tmp_path / "origin", tmp_path / "clone"
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    run(["git", "clone", "--no-checkout", CHECKOUT, origin])
    run(["git", *author, "commit", "--no-gpg-sign", "--allow-empty", "-m", "Later"], cwd=origin)
    run(["git", "clone", "--depth=1", origin.as_uri(), clone])
    with pytest.raises(MissingReleaseError, match=r"needs commit 4754e09.*git fetch --unshallow"):
        released_python(clone)
    run(["git", "fetch", "--unshallow"], cwd=clone)
    assert released_python(clone).exists()
