"""kcat against three brokers. What it writes another client reads, and the other way round."""

import json

import pytest

from protocol.records.compression import NAMES as CODECS
from tests.harness.clients.libraries.aio import Aiokafka
from tests.harness.conformance.checks import fill
from tests.harness.conformance.groups import Group
from tests.harness.processes import require, run
from tests.harness.segments import stored_batches

pytestmark = pytest.mark.conformance

VALUES = [f"record {number} " * 40 for number in range(20)]


@pytest.fixture
def kcat(cluster):
    command = require("kcat", "kcat"), "-b", cluster.bootstrap
    return lambda *arguments, stdin="": run([*command, *arguments], stdin=stdin).stdout


@pytest.fixture
def other():
    with Aiokafka() as library:
        yield library


@pytest.mark.parametrize("codec", CODECS)
def test_it_writes_each_codec(kcat, other, cluster, new_topic, topic, codec):
    lines = "".join(f"key:{value}\n" for value in VALUES)
    options = "-K:", "-H", "trace=1", "-X", f"compression.codec={codec}"
    kcat("-P", "-t", new_topic(topic, [1, 2]), *options, stdin=lines)
    seen = other.consumer(cluster.bootstrap, topic).take(len(VALUES))
    assert [r[1:4] for r in seen] == [(b"key", v.encode(), [("trace", b"1")]) for v in VALUES]
    assert {CODECS[header.codec] for header, _ in stored_batches(cluster[1], topic)} == {codec}


def test_it_reads_each_codec_in_a_group_and_resumes(kcat, other, cluster, new_topic, topic):
    new_topic(topic, [2, 3])
    group = Group(cluster, topic)
    for number, codec in enumerate(CODECS, 1):
        producer = other.producer(cluster.bootstrap, codec=None if codec == "none" else codec)
        producer.send_all(topic, [value.encode() for value in VALUES])
        printed = kcat("-G", topic, "-e", "-X", "auto.offset.reset=earliest", topic)
        assert (printed.splitlines(), group.offsets()) == (VALUES, [number * len(VALUES)])


def test_it_writes_in_a_transaction(kcat, new_topic, topic):
    kcat("-P", "-t", new_topic(topic, [3, 1]), "-X", f"transactional.id={topic}", stdin="kept\n")
    assert kcat("-C", "-t", topic, "-c", 1, "-X", "isolation.level=read_committed") == "kept\n"


def test_it_lists_metadata_and_looks_up_offsets(kcat, cluster, new_topic, topic):
    fill(cluster, new_topic(topic, [1, 3]), 5)
    found = json.loads(kcat("-L", "-J", "-t", topic))
    assert sorted(b["name"] for b in found["brokers"]) == sorted(cluster.bootstrap.split(","))
    replicas = [{"id": 1}, {"id": 3}]
    partition = {"partition": 0, "leader": 1, "replicas": replicas, "isrs": replicas}
    assert found["topics"] == [{"topic": topic, "partitions": [partition]}]
    for timestamp, offset in ((1, 0), (-1, 5)):
        assert kcat("-Q", "-t", f"{topic}:0:{timestamp}") == f"{topic} [0] offset {offset}\n"
