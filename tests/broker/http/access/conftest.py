import pytest

from tests.harness.http.login import locked


@pytest.fixture(scope="package")
def guarded(tmp_path_factory):
    """The port of a broker with a login and ACLs, which trusts a proxy at 127.0.0.1."""
    settings = {
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256",
        "connection.failed.authentication.delay.ms": 0,
        "http.trusted.proxies": "127.0.0.1, 10.1.0.0/16",
        "http.allowed.hosts": "ops.example",
        "http.base.path": "tools/kafka/",
    }
    port = locked(tmp_path_factory.mktemp("broker"), settings)
    with port.broker:
        yield port
    assert "Traceback" not in port.broker.log_text()
