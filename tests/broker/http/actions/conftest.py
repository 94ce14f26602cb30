import pytest

from tests.harness.http.actions import writable


@pytest.fixture(scope="package")
def port(tmp_path_factory):
    with writable(tmp_path_factory.mktemp("broker")) as shared:
        yield shared
