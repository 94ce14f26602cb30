import pytest

from tests.harness.http.support import operated


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """The port of a running broker that the module's tests share."""
    shared = operated(tmp_path_factory.mktemp("broker"), {"http.allowed.hosts": " Ops.Example. ,"})
    with shared.broker:
        yield shared
    assert "Traceback" not in shared.broker.log_text()
