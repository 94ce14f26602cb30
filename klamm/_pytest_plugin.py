"""The pytest plug-in, with fixtures for a broker, a cluster and a schema registry.

Every run of pytest loads this module, whether or not it tests anything with Kafka. Importing
`klamm.testing` at the top would add half again to the plug-in's cost, so each function imports it
when it is needed.
"""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from klamm.testing import KafkaBroker, KafkaCluster, SchemaRegistry

# The brokers that a test has started. Its `funcargs` would lack them if a later fixture failed.
_STARTED = pytest.StashKey["list[KafkaBroker | KafkaCluster]"]()
_SHARED = {"shared_kafka_broker", "shared_kafka_cluster"}
_SECURITY = ("users", "tls", "client_certificates", "acls")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "kafka_properties(dict): broker properties for kafka_broker and kafka_cluster"
    )
    config.addinivalue_line(
        "markers",
        "kafka_security(users, tls, client_certificates, acls): secures kafka_broker and "
        "kafka_cluster",
    )


@pytest.fixture
def kafka_broker(request: pytest.FixtureRequest) -> Iterator[KafkaBroker]:
    """A fresh broker for this test. Give `.bootstrap_servers` to any Kafka client."""
    from klamm.testing import KafkaBroker

    with KafkaBroker(_properties(request.node), **_security(request.node)) as broker:
        request.node.stash.setdefault(_STARTED, []).append(broker)
        yield broker


@pytest.fixture
def kafka_cluster(request: pytest.FixtureRequest) -> Iterator[KafkaCluster]:
    """Three fresh brokers that replicate. Give `.bootstrap_servers` to any Kafka client."""
    from klamm.testing import KafkaCluster

    with KafkaCluster(_properties(request.node), **_security(request.node)) as cluster:
        request.node.stash.setdefault(_STARTED, []).append(cluster)
        yield cluster


@pytest.fixture
def schema_registry(kafka_broker: KafkaBroker) -> Iterator[SchemaRegistry]:
    """An empty schema registry on this test's `kafka_broker`. Give `.url` to its clients."""
    from klamm.testing import SchemaRegistry

    with SchemaRegistry(kafka_broker) as registry:
        yield registry


@pytest.fixture(scope="session")
def shared_kafka_broker() -> Iterator[KafkaBroker]:
    """One broker for all tests of this process. `.reset()` makes it as new."""
    from klamm.testing import KafkaBroker

    with KafkaBroker() as broker:
        yield broker


@pytest.fixture(scope="session")
def shared_kafka_cluster() -> Iterator[KafkaCluster]:
    """Three brokers for all tests of this process. `.reset()` makes them as new."""
    from klamm.testing import KafkaCluster

    with KafkaCluster() as cluster:
        yield cluster


@pytest.fixture(scope="session")
def shared_schema_registry(shared_kafka_broker: KafkaBroker) -> Iterator[SchemaRegistry]:
    """A schema registry on `shared_kafka_broker`, whose `.reset()` empties it too."""
    from klamm.testing import SchemaRegistry

    with SchemaRegistry(shared_kafka_broker) as registry:
        yield registry


def pytest_runtest_call(item: pytest.Item) -> None:
    """Fail a test whose marker would do nothing, since its brokers are running already."""
    used = set(getattr(item, "fixturenames", ()))
    if used & _SHARED and not used & {"kafka_broker", "kafka_cluster"}:
        for name in filter(item.get_closest_marker, ("kafka_properties", "kafka_security")):
            pytest.fail(
                f"The marker {name} does not reach {min(used & _SHARED)}. Use kafka_broker, or "
                "define the shared fixture in your conftest.py, with the settings that it needs.",
                pytrace=False,
            )


def _security(item: pytest.Item) -> dict[str, Any]:
    """Merge a test's `kafka_security` markers. Its own beats its class's and its module's."""
    keywords: dict[str, Any] = {}
    for marker in reversed(list(item.iter_markers("kafka_security"))):
        if marker.args or not marker.kwargs or not marker.kwargs.keys() <= set(_SECURITY):
            raise TypeError(f"kafka_security takes some of the keywords {', '.join(_SECURITY)}.")
        keywords.update(marker.kwargs)
    return keywords


def _properties(item: pytest.Item) -> dict[str, object]:
    """Merge a test's `kafka_properties` markers. Its own beats its class's and its module's."""
    properties: dict[str, object] = {}
    for marker in reversed(list(item.iter_markers("kafka_properties"))):
        if marker.kwargs or len(marker.args) != 1 or not isinstance(marker.args[0], dict):
            raise TypeError("kafka_properties takes one dict, like {'num.partitions': 3}.")
        properties.update(marker.args[0])
    return properties


@pytest.hookimpl(hookwrapper=True)  # the newer kind of wrapper would break pytest 7's start
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    """Add the brokers' log to the report of a test that has failed."""
    report = (yield).get_result()
    if report.failed and "klamm.testing" in sys.modules:
        from klamm.testing import KafkaBroker, KafkaCluster
        from klamm.testing._child import tail

        fixtures = (getattr(item, "funcargs", None) or {}).values()
        own = [value for value in fixtures if isinstance(value, KafkaBroker | KafkaCluster)]
        for brokers in dict.fromkeys([*item.stash.get(_STARTED, []), *own]):
            report.sections.append((f"Log of {brokers!r}", tail(brokers.log())))
