"""The second hundred seeds, in a file of their own so that another worker can take them."""

import pytest

from tests.harness.simulation.hunt import check_seeds


@pytest.mark.timeout(1200)
def test_a_cluster_keeps_its_promises():
    check_seeds(100, 100)
