"""Writes a recovered cluster to an empty store.

The brokers' directories may be on several machines, so each run of `klamm recover` leaves its
surveys in the store, and the run that completes them writes the cluster. Until its last write,
/cluster/id holds a claim in place of an id. No broker can start on that, and a run that was cut
short can simply be repeated.
"""

import json
import posixpath
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from controller.metadata import bootstrap
from controller.recovery.copy import compress, decompress
from controller.recovery.plan import RecoveryPlan
from controller.recovery.survey import DirectorySurvey
from controller.store import RefusedError, StoreSession, znodes
from controller.store.bulk import missing, read_children, write_in_steps
from controller.store.operations import Check, Create, Delete, Put, Znode, ZnodeOperation

_PIECE_BYTES = 400_000  # a survey may be larger than a znode


class RecoveryError(Exception):
    """A recovery cannot go on. The message tells the operator why."""


class RecoveryProgress(NamedTuple):
    """How far a recovery has come after one run of the command."""

    plan: RecoveryPlan
    heard: list[int]  # the brokers whose surveys are in
    awaited: list[int]  # if there are none, the cluster has been written


async def check_target(session: StoreSession, cluster_id: str) -> Znode | None:
    """Raise RecoveryError unless the store is empty or is being recovered.

    Returns the znode with the recovery's claim, if there is one.
    """
    await session.catch_up()
    [node] = await session.get([znodes.CLUSTER_ID])
    content = znodes.load(node) if node else {}
    if content.get("recovering") == cluster_id:
        return node
    if content.get("id") == cluster_id:
        raise RecoveryError(
            "ZooKeeper holds this cluster already. If it has just been recovered, start the "
            "brokers. To replace an outdated state, name an empty ZooKeeper or a new chroot."
        )
    if node or await session.children(znodes.TOPICS):
        raise RecoveryError(
            "ZooKeeper holds another cluster, which a broker with an empty directory may have "
            "founded there. Name an empty ZooKeeper, or a new chroot as in host:2181/recovered."
        )
    return None


async def contribute(
    session: StoreSession,
    cluster_id: str,
    surveys: Sequence[DirectorySurvey],
    brokers: Collection[int] | None,
) -> RecoveryProgress:
    """Add surveys to the store, and write the cluster if none is missing any more.

    `brokers` are those whose surveys are needed. By default that is all that hold replicas.
    """
    if brokers is None and not any(survey.copy for survey in surveys):
        raise RecoveryError(
            "These directories hold no copy of the cluster's metadata, so klamm cannot tell which "
            "other brokers there are. Name all of the cluster's, as in --brokers 1,2,3."
        )
    await _claim(session, cluster_id)
    for survey in surveys:
        await _stage(session, survey)
    staged = await _staged(session)
    plan = RecoveryPlan(list(staged.values()))
    awaited = sorted(set(plan.replica_holders if brokers is None else brokers) - staged.keys())
    if not awaited:
        await _write_cluster(session, cluster_id, plan)
    return RecoveryProgress(plan, list(staged), awaited)


async def _claim(session: StoreSession, cluster_id: str) -> None:
    """Mark the store as being recovered, unless an earlier run has done so."""
    while not await check_target(session, cluster_id):
        await bootstrap.create_top_level_paths(session)
        claim = znodes.dump(version="1", recovering=cluster_id)
        with suppress(RefusedError):  # a run on another machine was quicker
            await session.multi([Create(znodes.CLUSTER_ID, claim)])


async def _stage(session: StoreSession, survey: DirectorySurvey) -> None:
    """Save one broker's survey in the store, in place of any earlier one.

    For broker N, the pieces are the znodes N.0, N.1 and so on. The znode N says how many there are,
    and is written last.
    """
    name, data = str(survey.broker_id), compress(json.dumps(survey.to_json()))
    earlier = [n for n in await session.children(znodes.SURVEYS) if n.partition(".")[0] == name]
    path = f"{znodes.SURVEYS}/{name}"
    pieces = [data[start : start + _PIECE_BYTES] for start in range(0, len(data), _PIECE_BYTES)]
    operations: list[ZnodeOperation] = [Delete(f"{znodes.SURVEYS}/{each}") for each in earlier]
    operations += [Create(f"{path}.{index}", piece) for index, piece in enumerate(pieces)]
    operations.append(Create(path, b"%d" % len(pieces)))
    await write_in_steps(session, ([operation] for operation in operations))


async def _staged(session: StoreSession) -> dict[int, DirectorySurvey]:
    """Return by broker the complete surveys that the store holds."""
    await session.catch_up()
    nodes = {name: node.data for name, node in await read_children(session, znodes.SURVEYS)}
    surveys = {}
    for name in sorted(filter(str.isdigit, nodes), key=int):
        data = b"".join(nodes[f"{name}.{index}"] for index in range(int(nodes[name])))
        surveys[int(name)] = DirectorySurvey.from_json(decompress(data))
    return surveys


async def _write_cluster(session: StoreSession, cluster_id: str, plan: RecoveryPlan) -> None:
    """Write the planned znodes, and last of all replace the claim with the cluster's id."""
    claim = await check_target(session, cluster_id)
    assert claim
    # The new version fences off another run that is writing too, or was cut short.
    await session.multi([Put(znodes.CLUSTER_ID, claim.data, claim.version)])
    fence = Check(znodes.CLUSTER_ID, claim.version + 1)
    units = await _writes(session, plan.nodes())
    # The version of this node is the count of generated broker ids.
    units += [[Put(znodes.BROKER_SEQUENCE, b"")]] * plan.generated_broker_ids()
    await write_in_steps(session, units, [fence])
    surveys = [Delete(f"{znodes.SURVEYS}/{n}") for n in await session.children(znodes.SURVEYS)]
    identity = znodes.dump(version="1", id=cluster_id)
    await session.multi([*surveys, Put(znodes.CLUSTER_ID, identity, fence.version)])


async def _writes(
    session: StoreSession, nodes: Mapping[str, bytes]
) -> list[Sequence[ZnodeOperation]]:
    """Return operations that create the missing znodes, parents first, and then put their data.

    That also leaves no partition's state at version 0, which brokers take for a new partition's.
    """
    wanted = set()
    for path in nodes:
        while path != "/" and path not in wanted:
            wanted.add(path)
            path = posixpath.dirname(path)
    absent = await missing(session, sorted(wanted))
    return [*([Create(p)] for p in absent), *([Put(p, data)] for p, data in nodes.items())]
