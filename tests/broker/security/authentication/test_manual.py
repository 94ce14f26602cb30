"""The walk-through of docs/manual/security.md, run as it is written, on a free port."""

import re
import shlex
import sys
from pathlib import Path

import pytest

from tests.harness.checkout import CHECKOUT
from tests.harness.ports import free_port
from tests.harness.processes import run


@pytest.mark.conformance
def test_the_walk_through_ends_with_a_confined_tenant(tmp_path):
    port = str(free_port())
    sample = (CHECKOUT / "config" / "secure.properties").read_text()
    (tmp_path / "secure.properties").write_text(sample.replace("9093", port))
    steps = re.findall(
        r"```sh\n(.*?)```", (CHECKOUT / "docs/manual/security.md").read_text(), re.DOTALL
    )
    path = shlex.quote(str(Path(sys.executable).parent))
    script = f"PATH={path}:$PATH; trap 'kill $!' EXIT\n" + "".join(steps).replace("9093", port)
    output = run(["sh", "-ec", script], cwd=tmp_path, timeout_s=170).stdout
    record, _, *topics = output.splitlines()[-3:]
    assert record == "one"
    assert [row.split()[0] for row in topics] == ["alice.orders"]
