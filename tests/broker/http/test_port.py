"""Who may use the operators' port, and what /health says."""

import re
import socket
import sys
from contextlib import ExitStack

import psutil
import pytest

from broker.config.broker_config import BrokerConfig
from common.settings import ConfigError
from tests.harness.asking import limited_program, produced
from tests.harness.http.support import batch, operated
from tests.harness.processes import run
from tests.harness.requests import create_topic
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

PATHS = "/", "/health", "/metrics", "/api/topics"


def listening(broker):
    sockets = psutil.Process(broker.pid).net_connections()
    return {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}


def test_it_listens_on_loopback_and_says_where(port):
    assert listening(port.broker) == {("127.0.0.1", port.broker.port), ("127.0.0.1", port.number)}
    eventually(lambda: port.broker.has_logged(f"Its console is at {port.url}\n"))
    assert port.health() == (200, "ok\n")


def test_without_the_setting_nothing_listens_and_nothing_is_imported(tmp_path):
    program = sys.executable, "-X", "importtime", "-P", "-m", "klamm"
    with Broker(tmp_path, program=program) as broker:
        assert listening(broker) == {("127.0.0.1", broker.port)}
    imported = set(re.findall(r"\| +(\S+)$", broker.log_text(), re.MULTILINE))
    assert "broker.node" in imported
    assert not imported & {"broker.http", "host.real.http", "http.server"}


def test_a_start_loads_neither_the_pages_nor_the_login(tmp_path):
    program = sys.executable, "-X", "importtime", "-P", "-m", "klamm"
    with Broker(tmp_path, {"http.port": 0}, program=program) as broker:
        imported = set(re.findall(r"\| +(\S+)$", broker.log_text(), re.MULTILINE))
    assert "broker.http.port" in imported
    assert not imported & {"broker.http.pages", "host.real.http.access"}
    assert not imported & {"hashlib", "ipaddress", "_ssl"}


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", b"POST /api/login HTTP/1.1\r\nContent-Length: 99999\r\n\r\n"]
)
def test_connections_that_never_finish_a_request_leave_room_for_health(port, sent):
    with ExitStack() as held:
        for _ in range(150):
            silent = socket.create_connection(("127.0.0.1", port.number))
            held.enter_context(silent).sendall(sent)
        assert port.health() == (200, "ok\n")


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST.:80", "[::1]:1", "ops.example:8443"])
def test_its_own_names_are_accepted(port, host):
    assert port.get("/health", headers={"Host": host}).status == 200


@pytest.mark.parametrize(
    "host", ["other.example", "localhost.other.example", "127.0.0.1.other.example", "192.0.2.1", ""]
)
def test_a_foreign_host_is_refused(port, host):
    answers = [port.get(path, headers={"Host": host}) for path in PATHS]
    assert {(a.status, "http.allowed.hosts" in a.text) for a in answers} == {(403, True)}


def test_another_site_may_link_to_it_and_no_more(port):
    def status(destination):
        headers = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": destination}
        return port.get("/", headers=headers).status

    assert [status(kind) for kind in ("document", "iframe", "script")] == [200, 403, 403]


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE", "PATCH", "OPTIONS"])
def test_pages_are_served_by_get_alone(port, method):
    answers = [port.get(path, method, {"Content-Type": "application/json"}) for path in PATHS[:3]]
    assert {(answer.status, answer.headers["Allow"]) for answer in answers} == {(405, "GET")}


@pytest.mark.parametrize("path", ["/../port.py", "/%2e%2e/port.py", "/static/", "/api/"])
def test_only_the_consoles_own_files_are_served(port, path):
    assert port.get(path).status == 404


def test_every_answer_forbids_what_is_not_the_consoles_own(port):
    for path in (*PATHS, "/console.js", "/api/topic?name=<b>"):
        headers = port.get(path).headers
        assert headers["Content-Security-Policy"].startswith("default-src 'none'; ")
        assert "unsafe" not in headers["Content-Security-Policy"]
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert ("html" in headers["Content-Type"]) == (path == "/")


def test_a_port_that_is_taken_gets_one_line(tmp_path):
    port = operated(tmp_path)
    with socket.create_server(("127.0.0.1", port.number)):
        result = run(port.broker.command(), check=False)
    [line] = result.stderr.splitlines()
    assert result.returncode == 1
    assert f"127.0.0.1:{port.number}: Address already in use; see `http.port`" in line


@pytest.mark.parametrize(
    "setting",
    [
        "http.port=65536",
        "http.port=localhost:80",
        "http.host=http://localhost",
        "http.host=localhost:80",
        "http.allowed.hosts=a.example b.example",
        "http.allowed.hosts=*",
        "http.trusted.proxies=proxy.example",
        "http.base.path=/a/../b",
        "http.authentication.method=off",
    ],
)
def test_a_bad_setting_is_named(setting):
    name, value = setting.split("=")
    with pytest.raises(ConfigError, match=name):
        BrokerConfig({name: value})


def test_blank_settings_leave_the_port_off_and_on_loopback():
    config = BrokerConfig({"http.port": " ", "http.host": ""}).http
    assert (config.port, config.host) == (None, "127.0.0.1")


def test_health_names_a_failed_directory(tmp_path):
    port = operated(tmp_path, {"log.dirs": "a,b"}, program=limited_program("RLIMIT_FSIZE", 4 << 20))
    with port.broker as broker, Wire(broker.address) as wire:
        create_topic(broker.address, "t")
        eventually(lambda: produced(wire, "t", batch(bytes(900_000)), 0).error_code)
        assert port.health() == (503, f"The log directory {broker.directory / 'a'} has failed.\n")
        scrape = port.scrape()
        assert (scrape("healthy"), scrape("failed_log_directories")) == (0, 1)
        eventually(lambda: port.scrape()("offline_partitions") == 1)
        assert port.api("cluster")["brokers"][0]["failed_directories"] == 1
        assert port.api("topic", name="t")["rows"][0]["leader"] is None
        assert port.api("records", topic="t")["unavailable"]
