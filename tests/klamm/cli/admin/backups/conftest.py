import pytest

from tests.harness.cli.command import Klamm
from tests.harness.servers.broker import Broker


@pytest.fixture(scope="package")
def klamm(tmp_path_factory):
    small = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
    small |= {"share.coordinator.state.topic.num.partitions": 1, "log.cleaner.backoff.ms": 100}
    with Broker(tmp_path_factory.mktemp("broker"), small) as broker:
        yield Klamm(broker.address)


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
