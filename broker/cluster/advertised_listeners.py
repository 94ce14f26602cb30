"""The addresses at which this broker tells others to reach it: `advertised.listeners`.

The property can also be set for a running broker (KIP-226), which then registers anew.
"""

import logging
from collections.abc import Mapping

from broker.cluster.metadata_cache import MetadataCache
from broker.cluster.registration import BrokerRegistration
from broker.config.broker_config import ADVERTISED, BrokerConfig
from broker.config.endpoints import EVERYWHERE
from common.settings import ConfigError
from controller.metadata.dynamic_config import DynamicConfigManager
from host import Host
from host.network import Address

log = logging.getLogger(__name__)


class AdvertisedListeners:
    """Works out this broker's addresses, at its start and after each change of settings."""

    def __init__(self, host: Host, config: BrokerConfig, bound: Mapping[str, Address]) -> None:
        """`bound` has the ports that the listeners really got."""
        self._host = host
        self._config = config
        self._bound = bound
        self._live: str | None = None  # the dynamic setting, as it was last applied

    def endpoints(self, advertised: Mapping[str, Address]) -> dict[str, Address]:
        """Return each listener's address, with a real host for 0.0.0.0 and a real port for 0."""
        endpoints = {}
        for name, configured in self._config.bound.items():
            host, port = advertised.get(name, configured)
            if host in EVERYWHERE and name not in self._config.as_reached(advertised):
                host = self._host.network.host_name()
            endpoints[name] = Address(host, port or self._bound[name].port)
        return endpoints

    def apply(
        self,
        settings: DynamicConfigManager,
        metadata: MetadataCache,
        registration: BrokerRegistration,
    ) -> None:
        """Put the dynamic setting in force, if it has changed."""
        own = settings.of_this_broker
        if own.get(ADVERTISED) == self._live:
            return
        self._live = own.get(ADVERTISED)
        try:
            advertised = self._config.advertised_by(own)
        except ConfigError as error:  # `listeners` has changed since it was set
            log.error("Ignoring a setting of this broker in the metadata store: %s", error)
            return
        metadata.advertise_as_reached(self._config.as_reached(advertised))
        registration.change_endpoints(self.endpoints(advertised))
