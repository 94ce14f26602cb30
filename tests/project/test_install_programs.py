"""install-programs.sh, on a PATH that holds only the programs which a test puts there."""

import sys

import pytest

from tests.harness.checkout import CHECKOUT
from tests.harness.processes import run

PROGRAMS = ["curl", "git", "openssl", "javac", "mvn", "initdb", "nginx", "firefox"]
PROGRAMS += ["kcat", "chromium"]


@pytest.fixture
def install(tmp_path):
    """Runs the script beside stand-ins that print their arguments, or the text given for them."""

    def run_script(present, **outputs):
        for name in [*present, *outputs]:
            path = tmp_path / name
            path.write_text(f"#!/bin/sh\necho {outputs.get(name, f'{name} $*')}\n")
            path.chmod(0o755)
        command = ["/bin/sh", CHECKOUT / "install-programs.sh", "tests"]
        return run(command, env={"PATH": str(tmp_path), "PYTHON": sys.executable}, check=False)

    return run_script


def test_nothing_is_said_or_installed_when_all_is_there(install):
    result = install([*PROGRAMS, "apt-get"])
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_debian_gets_only_what_it_lacks_and_is_told_first(install):
    result = install([*PROGRAMS[:-2], "apt-get", "sudo"], id=1000)
    assert result.returncode == 0
    assert "not installed: kcat chromium" in result.stderr
    assert result.stdout.endswith("apt-get install -qy --no-install-recommends kcat chromium\n")


@pytest.mark.parametrize(
    ("present", "outputs", "command"),
    [
        (["apt-get"], {"id": 1000}, "apt-get install -qy --no-install-recommends maven"),
        (["dnf"], {}, "sudo dnf install maven"),
        ([], {"uname": "Darwin"}, "brew install maven"),
    ],
)
def test_where_it_cannot_install_it_names_the_one_command(install, present, outputs, command):
    result = install([*(name for name in PROGRAMS if name != "mvn"), *present], **outputs)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.endswith(f"{command}\n")
