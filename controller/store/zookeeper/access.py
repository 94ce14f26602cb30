"""ZooKeeper's own ACLs on our znodes: who may do what to them under `zookeeper.set.acl`.

As in Kafka, the brokers may do anything, and everyone may read what is not secret. /consumers stays
open, since old consumers write there themselves.

The right to create or delete a znode lies in its parent's ACL. So the chroot is locked too, or
ZooKeeper's root if there is no chroot.
"""

import logging
import posixpath
import re
from collections.abc import Sequence
from functools import partial

from kazoo.security import (
    ACL,
    CREATOR_ALL_ACL,
    OPEN_ACL_UNSAFE,
    READ_ACL_UNSAFE,
    Permissions,
    make_digest_acl,
)

from common.settings import ConfigError
from controller.store.digest import DigestConfig
from controller.store.znodes import DECOY_KEY, SURVEYS
from controller.store.zookeeper.address import Ensemble
from controller.store.zookeeper.link import ZooKeeperLink

log = logging.getLogger(__name__)

_SECRET = re.compile(
    rf"(/config/users|/config/brokers|/delegation_token|{DECOY_KEY}|{SURVEYS})(/.*)?"
)
_OPEN = re.compile(r"/consumers(/.*)?")

# Our top-level znodes. Without a chroot, those of other programs stand beside them.
_OURS = re.compile(
    "admin|brokers|cluster|config|controller(_epoch)?|delegation_token|feature|kafka-acl.*|klamm|"
    "(isr_change|log_dir_event)_notification|latest_producer_id_block|migration"
)
_NOT_OTHERS = ("consumers", "zookeeper")
_POWER_OVER_CHILDREN = Permissions.CREATE | Permissions.DELETE | Permissions.ADMIN


def new_acl(path: str, digest: DigestConfig) -> list[ACL]:
    """Return the ACL for a znode that is being created. `path` is below the chroot."""
    return _acl(path, CREATOR_ALL_ACL) if digest.set_acl else list(OPEN_ACL_UNSAFE)


def _acl(path: str, brokers: Sequence[ACL]) -> list[ACL]:
    if _OPEN.fullmatch(path):
        return list(OPEN_ACL_UNSAFE)
    return list(brokers) if _SECRET.fullmatch(path) else [*brokers, *READ_ACL_UNSAFE]


async def is_locked(ensemble: Ensemble, link: ZooKeeperLink) -> bool:
    """Whether a broker with the same login has locked the tree."""
    [found] = await link.call([ensemble.absolute("/brokers")], link.client.get_acls_async)
    return bool(found) and found[0] == _acl("/brokers", _brokers(ensemble.digest))


async def lock_existing(ensemble: Ensemble, link: ZooKeeperLink) -> None:
    """Give the nodes that were made without `zookeeper.set.acl` the ACL that they would have had.

    Parents come first, so that nobody can add a child behind the walk. Raises ConfigError.
    """
    client, brokers = link.client, _brokers(ensemble.digest)
    level, count = ["/"], 0
    if not ensemble.chroot:
        await _lock_root(link, brokers)
        [names] = await link.call(level, client.get_children_async)
        level = [f"/{name}" for name in names if _OURS.fullmatch(name)]
    while level:
        replies = await link.call(list(map(ensemble.absolute, level)), client.get_acls_async)
        found = {path: reply for path, reply in zip(level, replies, strict=True) if reply}
        wrong = [path for path, (acl, _) in found.items() if acl != _acl(path, brokers)]
        await link.call(wrong, partial(_lock, link, ensemble, brokers))
        count += len(wrong)
        locked = set(wrong)
        parents = [path for path, (_, stat) in found.items() if stat.numChildren or path in locked]
        families = await link.call(list(map(ensemble.absolute, parents)), client.get_children_async)
        level = [
            path
            for parent, names in zip(parents, families, strict=True)
            for name in names or ()
            if not _OPEN.fullmatch(path := posixpath.join(parent, name))
        ]
    if count:
        log.info("Set the ACLs of %d znode(s) that were made without them", count)


async def _lock_root(link: ZooKeeperLink, brokers: Sequence[ACL]) -> None:
    """Lock ZooKeeper's root, if everyone may create or delete znodes under it.

    Any other root is left as its administrator has set it. Raises ConfigError if other programs
    keep znodes there, since locking it could break them.
    """
    client = link.client
    [(acl, _)] = await link.call(["/"], client.get_acls_async)
    if not any(e.id.scheme == "world" and e.perms & _POWER_OVER_CHILDREN for e in acl):
        return
    [names] = await link.call(["/"], client.get_children_async)
    if others := sorted(n for n in names if n not in _NOT_OTHERS and not _OURS.fullmatch(n)):
        raise ConfigError(
            "zookeeper.set.acl cannot protect this cluster: zookeeper.connect has no chroot, and "
            "anyone may create and delete nodes under /. Locking / could break whoever owns "
            f"{'/' + others[0]!r}. Give a new cluster a chroot. For one that exists, set an ACL "
            "on / that lets the world only read, and its programs and the brokers' user do all."
        )
    kept = [entry for entry in acl if entry.id.scheme != "world" and entry not in brokers]
    await link.call(["/"], partial(client.set_acls_async, acls=[*kept, *_acl("/", brokers)]))
    log.warning("zookeeper.connect has no chroot, so now only brokers may create nodes under /")


def _brokers(digest: DigestConfig) -> list[ACL]:
    return [make_digest_acl(digest.username, digest.password, all=True)]


def _lock(link: ZooKeeperLink, ensemble: Ensemble, brokers: Sequence[ACL], path: str) -> object:
    return link.client.set_acls_async(ensemble.absolute(path), _acl(path, brokers))
