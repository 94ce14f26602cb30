"""Who is calling, and what they may do.

A caller logs in by HTTP Basic, with the registry's one password or as a user of the broker that the
registry runs in. That broker's ACLs decide about a subject by its topic: `orders` for `orders-key`
and `orders-value`. Any other subject counts as a topic of its own name.

Without a login, a web site could point its own name at this machine (DNS rebinding), and its pages
would not be cross-origin. So the Host header must then be one that no stranger can have chosen.
"""

import asyncio
import ipaddress
import logging
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from host.http import HttpError, HttpRequest
from host.real.http.access import (
    BasicLogin,
    addressed_host,
    basic_credentials,
    login_required,
    refuse_other_sites,
)
from registry.config import RegistryConfig
from registry.errors import ErrorCode, RegistryApiError
from serdes.subjects import topic_of

log = logging.getLogger(__name__)

_ANONYMOUS = "ANONYMOUS"
_FAILED_LOGIN_DELAY_S = 0.1


class Right(StrEnum):
    """The operations of Kafka's ACLs that the registry asks for."""

    DESCRIBE = "Describe"  # which Read, Write and Delete imply
    WRITE = "Write"
    DELETE = "Delete"
    ALTER_CONFIGS = "AlterConfigs"


class BrokerAccess(Protocol):
    """The users and the ACLs of the broker that a registry runs in."""

    @property
    def has_users(self) -> bool: ...

    async def accepts(self, user: str, password: str) -> bool: ...

    def allows(self, user: str, host: str, right: Right, topic: str | None) -> bool:
        """A topic of None stands for the cluster."""


@dataclass(frozen=True, slots=True)
class RestCaller:
    user: str
    host: str
    _broker: BrokerAccess | None

    def may(self, right: Right, subject: str | None) -> bool:
        """A subject of None stands for the whole registry."""
        broker = self._broker
        return not broker or broker.allows(self.user, self.host, right, topic_of(subject))

    def require(self, right: Right, subject: str | None) -> None:
        if not self.may(right, subject):
            what = "the cluster" if (topic := topic_of(subject)) is None else f"the topic '{topic}'"
            problem = f"User:{self.user} is denied. This takes {right} on {what}."
            raise RegistryApiError(ErrorCode.FORBIDDEN, problem)


class RegistryAccessPolicy:
    def __init__(self, config: RegistryConfig, broker: BrokerAccess | None) -> None:
        self._user = config.user or ""
        self._login = BasicLogin(self._user, config.password) if config.password else None
        self._broker = broker
        self._users = broker if broker and broker.has_users and not config.login_is_off else None
        self._names = config.host_names

    async def admit(self, request: HttpRequest) -> RestCaller:
        """Return who is calling, or raise HttpError."""
        refuse_other_sites(request)
        if not self._users and not self._login:
            self._check_host(addressed_host(request))
            return RestCaller(_ANONYMOUS, request.peer_host, self._broker)
        if not (credentials := basic_credentials(request)):
            raise login_required()
        user, _, password = credentials.decode(errors="replace").partition(":")
        if self._users and await self._users.accepts(user, password):
            return RestCaller(user, request.peer_host, self._broker)
        if self._login and self._login.accepts(request):
            return RestCaller(self._user, request.peer_host, self._broker)
        log.warning("Failed login as %r from %s on the registry", user[:100], request.peer_host)
        await asyncio.sleep(_FAILED_LOGIN_DELAY_S)
        raise login_required()

    def trust(self, user: str, host: str) -> RestCaller:
        """Return the caller for one whom the broker's console has let in, perhaps as ANONYMOUS."""
        if user == _ANONYMOUS and (self._users or self._login):
            raise login_required()
        return RestCaller(user, host, self._broker)

    def _check_host(self, name: str) -> None:
        """Accept an IP address, a name that public DNS cannot hold, or one that we were told of."""
        if (
            (name and "." not in name)
            or name.removesuffix(".") in self._names
            or "*" in self._names
        ):
            return
        try:
            ipaddress.ip_address(name)
        except ValueError:
            problem = "Host is not a name of this registry. Add it to http.allowed.hosts."
            raise HttpError(403, problem) from None
