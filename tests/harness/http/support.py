"""Brokers with the operators' port, and ways to ask it."""

import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.records.record import BatchRecord, build_batch
from tests.harness.groups.requests import Requests, codes
from tests.harness.ports import free_port
from tests.harness.requests import connect_to
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage


class Port:
    """Gives a broker that has not been started the operators' port."""

    def __init__(self, broker):
        self.broker = broker
        self.number = broker.properties["http.port"] = free_port()
        self.url = f"http://127.0.0.1:{self.number}/"
        self.headers = {}  # for every request
        self.connect = http.client.HTTPConnection

    def get(self, path, method="GET", headers=None, body=None):
        connection = self.connect("127.0.0.1", self.number, timeout=60)
        try:
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            return Answer(response.status, response.read().decode(), response.headers)
        finally:
            connection.close()

    def health(self):
        """The status and the text, or None while nothing listens."""
        try:
            return self.get("/health")[:2]
        except ConnectionError:
            return None

    def api(self, view, **parameters):
        answer = self.get(f"/api/{view}?{urlencode(parameters)}")
        assert answer.status == 200, answer.text
        return json.loads(answer.text)

    def post(self, action, body, headers=None):
        """Send an action, and return the answer whatever its status."""
        headers = {"Content-Type": "application/json", **(headers or {})}
        return self.get(f"/api/{action}", "POST", headers, json.dumps(body))

    def scrape(self):
        answer = self.get("/metrics")
        assert answer.status == 200, answer.text
        return Scrape(answer.text)


class Scrape:
    def __init__(self, text):
        self.families = list(text_string_to_metric_families(text))
        self.samples = [sample for family in self.families for sample in family.samples]
        series = {(s.name, *sorted(s.labels.items())) for s in self.samples}
        assert len(series) == len(self.samples), "Prometheus refuses a series that comes twice."

    def all(self, name, **labels):
        return [
            sample
            for sample in self.samples
            if sample.name == f"klamm_{name}" and labels.items() <= sample.labels.items()
        ]

    def __call__(self, name, **labels):
        """The value of the one such series, or None."""
        [value] = [sample.value for sample in self.all(name, **labels)] or [None]
        return value


def operated(directory, properties=None, **options):
    given = {"offsets.topic.num.partitions": 2, **(properties or {})}
    return Port(Broker(directory, given, **options))


def batch(*values, key=None, headers=(), timestamp=1_700_000_000_000, **options):
    records = [BatchRecord(i, timestamp, key, value, headers) for i, value in enumerate(values)]
    return build_batch(records, **options)


def coordinator(address, group):
    """A connection to the group's coordinator, once that has loaded its groups."""
    with Wire(address) as wire:

        def find():
            [found] = wire.call(FindCoordinatorRequest(coordinator_keys=[group])).coordinators
            return not found.error_code and found

        link = connect_to(wire, eventually(find).node_id)
    eventually(lambda: not link.call(Requests(group).fetch()).groups[0].error_code)
    return link


def commit(address, group, topic, offset, partitions=(0,)):
    with coordinator(address, group) as wire:
        request = Requests(group, topic).commit(offset, partitions=partitions)
        eventually(lambda: set(codes(wire.call(request))) == {0})
