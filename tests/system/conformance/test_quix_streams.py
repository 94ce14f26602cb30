"""Quix Streams round-trips Avro through the registry, across an evolving schema and a restart."""

import json
import os
import sys

import pytest

from tests.harness.checkout import PROGRAMS
from tests.harness.conformance.packages import FETCH_TIMEOUT_S, python_packages
from tests.harness.ports import free_port
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.registry import Rest, record

# Quix Streams, and what it needs beside the extra `dev`. Its confluent-kafka is older than ours.
PACKAGES = (
    *("quixstreams==3.28.1", "confluent-kafka==2.12.2", "httpx==0.29.0", "httpcore==1.0.9"),
    *("pydantic==2.13.5", "pydantic_core==2.46.5", "pydantic-settings==2.15.0"),
    *("annotated-types==0.9.0", "typing-inspection==0.4.5", "python-dotenv==1.2.5"),
    *("jsonlines==4.0.0", "jsonpath-ng==1.18.0", "orjson==3.13.0", "rocksdict==0.3.29"),
)


@pytest.mark.conformance
@pytest.mark.timeout(FETCH_TIMEOUT_S)
def test_avro_goes_through_an_application_and_back(new_broker, topic, tmp_path):
    environment = os.environ | {"PYTHONPATH": str(python_packages(*PACKAGES))}
    port = free_port()
    broker, url = new_broker({"schema.registry.port": port}), f"http://127.0.0.1:{port}"

    def printed(command):
        ended = run(command, cwd=tmp_path, env=environment, timeout_s=120)
        return list(map(json.loads, ended.stdout.splitlines()))

    def application(schema, orders):
        program = [sys.executable, PROGRAMS / "quix_totals.py"]
        return printed([*program, broker.address, url, topic, schema, json.dumps(orders)])

    first, second = [{"cents": 100}, {"cents": 20}], [{"cents": 3, "note": "café"}]
    assert application(record(cents="int"), first) == first
    broker.restart()
    evolved = record(cents="long", note={"type": "string", "default": ""})
    assert application(evolved, second) == second

    assert Rest(url).get(f"/subjects/{topic}-orders-value/versions") == [1, 2]
    options = "--from-beginning", "--until-end", "--schema-registry", url
    consume = [*KLAMM, "--bootstrap-server", broker.address, "consume", *options]
    assert printed([*consume, f"{topic}-orders"]) == first + second
    assert printed([*consume, f"{topic}-totals"]) == [{"cents": n} for n in (100, 120, 123)]
