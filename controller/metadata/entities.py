"""The names under which users and clients have settings: their quotas and SCRAM credentials.

An entity is a path below /config: `users/U`, `clients/C` or `users/U/clients/C`. A name in it is
escaped, so it can be neither mistaken for the default nor hold a slash.
"""

import asyncio
from collections.abc import Mapping
from typing import TypeAlias

from controller.store import StoreSession, znodes

USERS = "users"
CLIENTS = "clients"
DEFAULT = "<default>"

Names: TypeAlias = Mapping[str, str | None]  # by USERS and CLIENTS; None is the default


def topic_entity(topic: str) -> str:
    return f"topics/{topic}"


def broker_entity(broker_id: int | None) -> str:
    """One broker's settings, or with None those of all brokers."""
    return f"brokers/{'<default>' if broker_id is None else broker_id}"


def user_entity(name: str) -> str:
    return join({USERS: name})


def join(names: Names) -> str:
    return "/".join(f"{kind}/{_escape(names[kind])}" for kind in (USERS, CLIENTS) if kind in names)


def split(entity: str) -> Names:
    from urllib.parse import unquote_plus

    pieces = entity.split("/")
    return {
        kind: None if name == DEFAULT else unquote_plus(name)
        for kind, name in zip(pieces[::2], pieces[1::2], strict=False)
    }


def is_tenant(entity: str) -> bool:
    return entity.startswith((f"{USERS}/", f"{CLIENTS}/"))


async def list_tenants(session: StoreSession) -> list[str]:
    """Every entity that has a node, which may be empty."""

    async def under(parent: str) -> list[str]:
        return [f"{parent}/{name}" for name in await session.children(znodes.config_path(parent))]

    users = await under(USERS)
    pairs = await asyncio.gather(*(under(f"{user}/{CLIENTS}") for user in users))
    return [*users, *await under(CLIENTS), *(pair for some in pairs for pair in some)]


def _escape(name: str | None) -> str:
    """As Java's URLEncoder does, with the two corrections that Kafka adds."""
    from urllib.parse import quote

    return DEFAULT if name is None else quote(name, safe="").replace("~", "%7E")
