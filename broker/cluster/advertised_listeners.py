"""The addresses that this broker gives out. `advertised.listeners` can change while it runs."""

import logging
from collections.abc import Mapping, Sequence

from broker.config.broker_config import ADVERTISED, BrokerConfig
from broker.config.endpoints import EVERYWHERE
from broker.wiring import Wiring
from common.settings import ConfigError
from host import Host
from host.network import Address

log = logging.getLogger(__name__)


class AdvertisedListeners:
    def __init__(self, host: Host, config: BrokerConfig, bound: Mapping[str, Address]) -> None:
        """`bound` has the ports that the listeners really got."""
        self._host = host
        self._config = config
        self._bound = bound
        self._live: str | None = None

    def endpoints(self, advertised: Mapping[str, Address]) -> dict[str, Address]:
        endpoints = {}
        for name, configured in self._config.bound.items():
            host, port = advertised.get(name, configured)
            if host in EVERYWHERE and name not in self._config.as_reached(advertised):
                host = self._host.network.host_name()
            endpoints[name] = Address(host, port or self._bound[name].port)
        return endpoints

    def follow(self, wiring: Wiring, topics: Sequence[str]) -> None:
        """Called after every change of settings."""
        own = wiring.settings.of_this_broker
        if own.get(ADVERTISED) == self._live:
            return
        self._live = own.get(ADVERTISED)
        try:
            advertised = self._config.advertised_by(own)
        except ConfigError as error:  # `listeners` has changed since it was set
            log.error("Ignoring a setting of this broker in the metadata store: %s", error)
            return
        wiring.metadata.advertised_as_reached = self._config.as_reached(advertised)
        wiring.registration.move(self.endpoints(advertised))
