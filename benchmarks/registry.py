"""A schema registry with 10,000 versions of 1 KB: its start, its memory, and its answers.

`klamm registry` is compared with the registry inside a broker, whose start and memory include the
broker's. A start runs from the launch until the last schema is served. The times of requests are a
client's, on a connection that stays open. The fixture's time includes that of its `kafka_broker`.
"""

import http.client
import json
import time
from contextlib import closing, suppress
from itertools import count

from benchmarks.frame import Figures, Run, Table, cpu_s, latency_figures, peak_memory_mb
from klamm.testing import KafkaBroker, SchemaRegistry
from tests.harness import schemas_topic
from tests.harness.ports import free_port
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.servers.registry import CONTENT_TYPE, Registry, Rest
from tests.harness.servers.server import Server
from tests.harness.waiting import eventually

ROUNDS = 5

_VERSIONS = 10_000
_LOOK_UPS = 2000
_REGISTRATIONS = 100


def measure(run: Run) -> Table:
    versions, port, subjects = run.scaled(_VERSIONS), free_port(), count()
    with Broker(run.directory / "broker") as broker:
        create_topic(broker.address, "_schemas", settings=schemas_topic.COMPACTED)
        schemas_topic.write(broker.address, "_schemas", schemas_topic.many_versions(versions))
        alone = Registry(run.directory / "registry", broker.address)

        def one_run(server: Server) -> Figures:
            server.stop()
            broker.properties["schema.registry.port"] = str(port) if server is broker else ""
            address = f"127.0.0.1:{port}" if server is broker else server.address
            try:
                figures = _start(server, address, versions)
                with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
                    figures |= _reads(connection, versions, run.scaled(_LOOK_UPS))
                    figures |= _writes(connection, next(subjects), run.scaled(_REGISTRATIONS))
            finally:
                alone.stop()
            return figures

        sides: dict[str, Server] = {"klamm registry": alone, "in a broker": broker}
        table = RegistryTable(*sides)
        run.alternate(table, sides, one_run)
    run.alternate(table, {"in a broker": None}, lambda _: _fixture(), warm_ups=1)
    return table


class RegistryTable(Table):
    """Its columns are not rivals, so it has no ratios."""

    def ratio(self, row: str) -> None:
        return None


def _start(server: Server, address: str, versions: int) -> Figures:
    def serves_the_last() -> bool:
        with suppress(OSError):
            return bool(Rest(address).call("GET", f"/schemas/ids/{versions}").status == 200)
        return False

    started = time.perf_counter()
    server.launch()
    eventually(serves_the_last, 120, 0.005)
    return {
        "start, s": time.perf_counter() - started,
        "start, CPU s": cpu_s([server]),
        "peak memory, MB": peak_memory_mb(server),
    }


def _reads(connection: http.client.HTTPConnection, versions: int, calls: int) -> Figures:
    ids = [number * 7919 % versions + 1 for number in range(calls)]
    by_id = [_call_s(connection, f"/schemas/ids/{each}") for each in ids]
    latest = [_call_s(connection, "/subjects/topic-0-value/versions/latest") for _ in ids]
    listing = {"a list of all versions, ms": _call_s(connection, "/schemas") * 1000}
    return latency_figures("by id", by_id) | latency_figures("latest version", latest) | listing


def _writes(connection: http.client.HTTPConnection, round_number: int, calls: int) -> Figures:
    """Each subject grows to ten versions, so nine in ten are checked for compatibility."""
    times_s = []
    for index in range(calls):
        name = f"New{round_number}_{index // 10}"
        body = json.dumps({"schema": schemas_topic.wide_schema(name, 12 + index % 10)})
        times_s.append(_call_s(connection, f"/subjects/{name}/versions", body))
    return latency_figures("a new version", times_s[1:] or times_s) | {
        "the first, which starts a helper, ms": times_s[0] * 1000
    }


def _call_s(connection: http.client.HTTPConnection, path: str, body: str | None = None) -> float:
    started = time.perf_counter()
    connection.request("POST" if body else "GET", path, body, {"Content-Type": CONTENT_TYPE})
    response = connection.getresponse()
    data = response.read()
    assert response.status == 200, data
    return time.perf_counter() - started


def _fixture() -> Figures:
    started = time.perf_counter()
    with KafkaBroker() as broker, SchemaRegistry(broker) as registry:
        assert Rest(registry.url).get("/subjects") == []
        return {"the fixture is ready, s": time.perf_counter() - started}
