"""`SchemaRegistry`: a registry for a test, in the process of its brokers."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self

import klamm.testing._arguments as check
from klamm.testing._brokers import Brokers
from klamm.testing._child import BrokerError


class SchemaRegistry:
    """A schema registry on a free port of 127.0.0.1, which keeps its schemas on `brokers`."""

    def __init__(self, brokers: Brokers, properties: Mapping[str, object] | None = None) -> None:
        """`properties` are those of `klamm registry`. Nothing runs until `with`."""
        if not isinstance(brokers, Brokers):
            raise TypeError(f"A SchemaRegistry needs a KafkaBroker or a KafkaCluster: {brokers!r}.")
        self._brokers = brokers
        self._properties = check.settings(properties)
        self._url: str | None = None

    def __enter__(self) -> Self:
        if self._url:
            raise BrokerError(f"{self!r} is running already.")
        self._url = self._brokers._call("open_registry", properties=self._properties)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        url, self._url = self._url, None
        with suppress(BrokerError):  # it has ended with its brokers
            self._brokers._call("close_registry", url=url)

    def __repr__(self) -> str:
        return f"<SchemaRegistry {self._url or 'not started'}>"

    @property
    def url(self) -> str:
        """`http://127.0.0.1:PORT`, for any client of Confluent's registry."""
        if not self._url:
            raise BrokerError("A SchemaRegistry runs only inside its `with` block or test.")
        return self._url
