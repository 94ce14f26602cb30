"""A real `klamm connect` process, its REST API, and the topics that it reads and writes."""

import http.client
import json
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from protocol.records.batch import batches
from protocol.records.record import BatchRecord, build_batch, read_records
from tests.harness import requests
from tests.harness.checkout import CHECKOUT
from tests.harness.security import KLAMM
from tests.harness.servers.server import Server, as_properties, write_properties
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PLUGINS = Path(__file__).with_name("plugins")
SAMPLES = CHECKOUT / "config"
SMALL = {"offsets.topic.num.partitions": 1, "transaction.state.log.num.partitions": 1}
SHORT_SESSIONS = {"group.min.session.timeout.ms": 1000}  # for a broker
TEXT = {"value.converter": "StringConverter"}


class Reply(NamedTuple):
    status: int
    body: Any
    headers: http.client.HTTPMessage


def in_group(name, session_ms=6000):
    """The properties of a worker of this group."""
    topics = {f"{kind}.storage.topic": f"{name}-{kind}" for kind in ("config", "offset", "status")}
    sizes = {"offset.storage.partitions": 2, "status.storage.partitions": 2}
    alone = {"offset.storage.file.filename": None}
    return {"group.id": name, "session.timeout.ms": session_ms} | topics | sizes | alone


class Worker(Server):
    def __init__(self, directory, broker, properties=None, *files):
        super().__init__(directory)
        self.files = files
        self.properties = as_properties(
            {
                "bootstrap.servers": broker.address,
                "listeners": f"http://{self.address}",
                "offset.storage.file.filename": "offsets.json",
                "offset.flush.interval.ms": 100,
                "plugin.path": PLUGINS,
            },
            properties,
        )

    def command(self):
        file = write_properties(self.directory / "worker.properties", self.properties)
        return [*KLAMM, "connect", file, *self.files]

    def accepts_clients(self):
        return self.has_logged(" is ready on ")

    def call(self, method, path, body=None, headers=None):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        connection = http.client.HTTPConnection(self.address, timeout=100)
        try:
            connection.request(
                method, path, data, {"Content-Type": "application/json", **(headers or {})}
            )
            response = connection.getresponse()
            return Reply(response.status, json.loads(response.read() or "null"), response.headers)
        finally:
            connection.close()

    def get(self, path):
        reply = self.call("GET", path)
        assert reply.status == 200, reply.body
        return reply.body

    def create(self, name, plugin, config, **beside):
        body = {"name": name, "config": as_properties({"connector.class": plugin}, config)}
        reply = self.call("POST", "/connectors", body | beside)
        assert reply.status == 201, reply.body
        return reply

    def status(self, name):
        return self.get(f"/connectors/{quote(name, safe='')}/status")

    def states(self, name):
        """The connector's, and then each task's."""
        status = self.status(name)
        return [each["state"] for each in (status["connector"], *status["tasks"])]

    def reach(self, name, *states):
        eventually(lambda: self.states(name) == list(states), 60, 0.05)

    def trace(self, name):
        """That of the connector's one task, once it has failed."""
        self.reach(name, "RUNNING", "FAILED")
        return self.status(name)["tasks"][0]["trace"]

    def offsets(self, name):
        return [entry["offset"] for entry in self.get(f"/connectors/{name}/offsets")["offsets"]]


def lines_of(path):
    """The whole lines so far."""
    return path.read_bytes().decode().split("\n")[:-1] if path.exists() else []


def await_lines(path, count):
    eventually(lambda: len(lines_of(path)) >= count, 60, 0.05)
    return lines_of(path)


def produce(broker, topic, values, partition=0):
    records = [
        value._replace(offset=index)
        if isinstance(value, BatchRecord)
        else BatchRecord(index, 1, None, value)
        for index, value in enumerate(values)
    ]
    with Wire(broker.address) as wire:
        requests.append(wire, topic, build_batch(records), partition)


def fill(broker, topic, values):
    requests.create_topic(broker.address, topic)
    produce(broker, topic, values)


def consume(broker, topic, at_least):
    """All of partition 0, once it has that many records."""
    records = []
    with Wire(broker.address) as wire:
        eventually(lambda: (requests.end_offset(wire, topic) or 0) >= at_least, 60, 0.05)
        end = requests.end_offset(wire, topic)
        while len(records) < end:
            for _, batch in batches(requests.read(wire, topic, len(records))):
                records += read_records(batch)
    return records
