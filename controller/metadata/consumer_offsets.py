"""The offsets that consumers keep in ZooKeeper, as they did before `__consumer_offsets` existed.

Such consumers read and write these znodes themselves, or have a broker do it with version 0 of
OffsetCommit and OffsetFetch. The functions raise KafkaError, with the code that the client gets.
"""

from contextlib import suppress

from controller.store import RefusedError, StoreSession, StoreUnavailableError, znodes
from controller.store.bulk import missing, put_or_create
from controller.store.operations import Create
from controller.store.paths import is_legal
from protocol.errors import Code, KafkaError

_ATTEMPTS = 5  # an attempt fails only if another commit creates the same znodes at that moment


def check_group_id(group: str) -> None:
    """Refuse a group whose id cannot be the name of a znode. Call this before the others."""
    if "/" in group or not is_legal(f"{znodes.CONSUMERS}/{group}"):
        raise KafkaError(Code.INVALID_GROUP_ID)


async def read(session: StoreSession, group: str, topic: str, index: int) -> int:
    """Return a group's offset in a partition."""
    try:
        await session.catch_up()
        [node] = await session.get([_path(group, topic, index)])
        if not node or not node.data:
            raise KafkaError(Code.UNKNOWN_TOPIC_OR_PARTITION)  # how version 0 says "no offset"
        return int(node.data[:20])
    except StoreUnavailableError:
        raise KafkaError(Code.COORDINATOR_NOT_AVAILABLE) from None
    except ValueError:
        raise KafkaError(Code.CORRUPT_MESSAGE) from None


async def write(session: StoreSession, group: str, topic: str, index: int, offset: int) -> None:
    """Save a group's offset in a partition."""
    path = _path(group, topic, index)
    parents = [path.rsplit("/", depth)[0] for depth in (3, 2, 1)]
    with suppress(StoreUnavailableError):
        for _ in range(_ATTEMPTS):
            absent = await missing(session, [*parents, path])
            save = put_or_create(path, b"%d" % offset, exists=path not in absent)
            with suppress(RefusedError):
                return await session.multi([*(Create(p) for p in parents if p in absent), save])
    raise KafkaError(Code.COORDINATOR_NOT_AVAILABLE)


def _path(group: str, topic: str, index: int) -> str:
    return f"{znodes.CONSUMERS}/{group}/offsets/{topic}/{index}"
