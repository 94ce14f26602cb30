"""Who may do what to our znodes under `zookeeper.set.acl`.

As in Kafka, the brokers may do anything, and everyone may read what is not secret. /consumers stays
open, since old consumers write there themselves.
"""

import logging
import posixpath
import re
from collections.abc import Sequence
from functools import partial

from kazoo.security import ACL, CREATOR_ALL_ACL, OPEN_ACL_UNSAFE, READ_ACL_UNSAFE, make_digest_acl

from controller.store.digest import DECOY_KEY, DigestConfig
from controller.store.zookeeper.address import Ensemble
from controller.store.zookeeper.link import Link

log = logging.getLogger(__name__)

_SECRET = re.compile(rf"(/config/users|/config/brokers|/delegation_token|{DECOY_KEY})(/.*)?")
_OPEN = re.compile(r"/consumers(/.*)?")

# Without a chroot, other programs' nodes stand beside ours.
_OURS = re.compile(
    "admin|brokers|cluster|config|controller(_epoch)?|delegation_token|feature|kafka-acl.*|klamm|"
    "(isr_change|log_dir_event)_notification|latest_producer_id_block|migration"
)


def new_acl(path: str, digest: DigestConfig) -> list[ACL]:
    """The ACL of a node that is being created. `path` is below the chroot."""
    return _acl(path, CREATOR_ALL_ACL) if digest.set_acl else list(OPEN_ACL_UNSAFE)


def _acl(path: str, brokers: Sequence[ACL]) -> list[ACL]:
    if _OPEN.fullmatch(path):
        return list(OPEN_ACL_UNSAFE)
    return list(brokers) if _SECRET.fullmatch(path) else [*brokers, *READ_ACL_UNSAFE]


async def lock_existing(ensemble: Ensemble, link: Link) -> None:
    """Give the nodes that were made without `zookeeper.set.acl` the ACL that they would have had.

    Parents come first, so that nobody can add a child behind the walk.
    """
    client, digest = link.client, ensemble.digest
    brokers = [make_digest_acl(digest.username, digest.password, all=True)]
    level, count = ["/"], 0
    if not ensemble.chroot:
        log.warning("Without a chroot in zookeeper.connect, anyone can delete nodes under /")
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


def _lock(link: Link, ensemble: Ensemble, brokers: Sequence[ACL], path: str) -> object:
    return link.client.set_acls_async(ensemble.absolute(path), _acl(path, brokers))
