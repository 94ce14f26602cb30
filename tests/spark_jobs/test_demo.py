"""The broker of `make demo`."""

from spark_jobs.demo.__main__ import broker
from tests.harness.cli.command import Klamm


def test_the_demos_orders_outlast_a_slow_run_although_their_date_is_past(tmp_path):
    with broker(tmp_path) as address:
        klamm = Klamm(str(address))
        klamm("topics create orders")
        settings = dict(klamm.rows("configs describe --topic orders --all", "name", "value"))
    assert settings["retention.ms"] == "-1"
