"""What is done before a new session is used: creating the chroot, and checking the servers."""

import asyncio
import posixpath
from contextlib import suppress

from kazoo.exceptions import NoAuthError

from common.settings import ConfigError
from controller.store import Refusal, RefusedError
from controller.store.digest import DigestConfig
from controller.store.operations import Create
from controller.store.zookeeper import requests
from controller.store.zookeeper.address import Ensemble
from controller.store.zookeeper.link import LinkLostError, ZooKeeperLink
from host.network import Address

_ENSEMBLE_CONFIG = "/zookeeper/config"  # empty on a server that runs alone
_TRIAL_SESSION_S = 30
_TRIAL_PATIENCE_S = 2


async def create_chroot(ensemble: Ensemble, link: ZooKeeperLink) -> None:
    """Create the chroot and its parents, if they are missing. Raises ConfigError.

    Nothing above the chroot is read, since we may not be allowed to. The znodes are made open,
    since other clusters may share them. That gives nobody power over ours: ZooKeeper's ACLs are not
    inherited, and a znode that has children cannot be deleted.
    """
    root = ensemble._replace(chroot="", digest=DigestConfig({}))
    if not ensemble.chroot or any(await link.call([ensemble.chroot], link.client.exists_async)):
        return
    missing = [ensemble.chroot]
    while missing:
        parent = posixpath.dirname(missing[-1])
        try:
            await requests.multi([Create(missing[-1])], root, link)
        except RefusedError as error:
            if error.reason is Refusal.NO_NODE and parent not in missing:
                missing.append(parent)
                continue
            if error.reason is not Refusal.NODE_EXISTS:  # as when another broker came first
                raise
        except NoAuthError:
            raise ConfigError(
                f"The chroot {ensemble.chroot} of zookeeper.connect does not exist, and ZooKeeper "
                f"denies access to create nodes under {parent}. Have the chroot created, or check "
                "zookeeper.digest.username and zookeeper.digest.password."
            ) from None
        missing.pop()


async def check_one_ensemble(ensemble: Ensemble, link: ZooKeeperLink) -> None:
    """Raise ConfigError if the servers each run alone: brokers would form several clusters."""
    reached = link.sockets.server
    others = [server for server in ensemble.servers if server != reached]
    if not reached or not others:
        return
    with suppress(NoAuthError):
        [config] = await link.call([_ENSEMBLE_CONFIG], link.client.get_async)
        if not config or config[0]:
            return
        apart = await asyncio.gather(*(_are_apart(ensemble, reached, other) for other in others))
        if any(apart):
            raise ConfigError(
                f"zookeeper.connect names {reached} and {others[apart.index(True)]}, which are not "
                "servers of one ensemble, so brokers would form separate clusters. List all "
                "servers in each one's zoo.cfg (server.1=...), or name only one here."
            )


async def _are_apart(ensemble: Ensemble, one: Address, other: Address) -> bool:
    """Whether two addresses are different servers. One server knows a session under both."""
    link = ZooKeeperLink([one], ensemble.digest, _TRIAL_SESSION_S, None)
    try:
        async with asyncio.timeout(_TRIAL_PATIENCE_S):
            await link.open()
            credentials = link.credentials
            link.drop("abandoned")
            link = ZooKeeperLink([other], ensemble.digest, _TRIAL_SESSION_S, credentials)
            await link.open()
        return link.credentials != credentials
    except (TimeoutError, LinkLostError):
        return False
    finally:
        await link.end_session()
