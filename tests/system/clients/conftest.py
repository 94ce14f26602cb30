"""Fixtures that run a test once with each client library."""

import pytest

from tests.harness.clients.libraries.aio import Aiokafka
from tests.harness.clients.libraries.confluent import Confluent
from tests.harness.clients.libraries.kafka_python import KafkaPython

LIBRARIES = {"kafka-python": KafkaPython, "confluent-kafka": Confluent, "aiokafka": Aiokafka}


@pytest.fixture(params=LIBRARIES)
def library(request, new_broker):
    """Depends on `new_broker` so that clients close while the test's brokers still run."""
    with LIBRARIES[request.param]() as clients:
        yield clients
