"""A Kafka Streams application with a repartition, a state store and exactly_once_v2.

The store is in memory, so a second run has only the changelog to go on from.
"""

from collections import Counter
from contextlib import contextmanager

import pytest

from tests.harness.checkout import PROGRAMS
from tests.harness.clients.libraries.confluent import Confluent
from tests.harness.processes import spawn
from tests.harness.servers.kafka import VERSION, VERSION_4, java_command
from tests.harness.transactions.session import committed_values
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

SOURCE = PROGRAMS / "RunningCount.java"
INTERNAL = {"seen-repartition": "delete", "seen-changelog": "compact"}


@pytest.mark.conformance
@pytest.mark.timeout(600)
@pytest.mark.parametrize("version", [VERSION, VERSION_4])
def test_counts_go_on_from_the_restored_store_after_a_kill(
    cluster, new_topic, topic, tmp_path, version
):
    words = new_topic(f"{topic}-words", [1, 2, 3], [2, 3, 1], [3, 1, 2])
    counts = new_topic(f"{topic}-counts", [1, 2, 3])
    command = java_command(str(SOURCE), cluster.bootstrap, tmp_path, topic, version=version)
    sent = Counter()

    def feed():
        batch = [b"%d" % (number % 7) for number in range(30)]
        for partition in range(3):
            producer.send_all(words, batch, partition=partition)
            sent.update(batch)

    def output():
        with Wire(cluster[1].address) as wire:
            return committed_values(wire, counts)

    @contextmanager
    def application():
        with spawn(command) as process:
            try:
                eventually(lambda: process.poll() or len(output()) >= sent.total(), 240, 0.1)
                assert process.poll() is None
                yield
            finally:
                process.kill()

    with Confluent() as library:
        producer = library.producer(cluster.bootstrap, idempotent=True)
        feed()
        with application():
            feed()  # so that the kill finds work under way
        feed()
        with application():
            expected = [b"%s %d" % (w, n + 1) for w, total in sent.items() for n in range(total)]
            assert sorted(output()) == sorted(expected)
        admin = library.admin(cluster.bootstrap)
        for name, policy in INTERNAL.items():
            assert admin.settings("TOPIC", f"{topic}-{name}")["cleanup.policy"].value == policy
