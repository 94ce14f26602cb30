"""Whole clusters under random faults. `python -m tests.harness.simulation SEED` replays one."""

import os
import subprocess
import sys

import pytest

from tests.harness.checkout import CHECKOUT
from tests.harness.simulation.hunt import check_seeds
from tests.harness.simulation.run import run_seed


@pytest.mark.timeout(1200)
def test_a_cluster_keeps_its_promises():
    check_seeds(0, 300)


@pytest.mark.soak
@pytest.mark.parametrize("first", range(0, 10_000, 500))
def test_a_cluster_keeps_its_promises_on_ten_thousand_seeds(first):
    check_seeds(first, 500)


@pytest.mark.parametrize("seed", [3, 4])
def test_a_seed_replays_exactly_in_another_process(seed):
    replay = subprocess.run(
        [sys.executable, "-m", "tests.harness.simulation", str(seed)],
        cwd=CHECKOUT,
        env=os.environ | {"PYTHONHASHSEED": str(seed)},
        capture_output=True,
        text=True,
        check=True,
    )
    assert replay.stdout.splitlines()[-1] == str(run_seed(seed))
