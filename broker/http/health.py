"""What `/health` checks: whether this broker can do its work.

Trouble elsewhere in the cluster does not count, because a supervisor that acts on the answer would
restart the brokers that are left.
"""

from broker.cluster.metadata_cache import MetadataCache
from broker.http.access.viewer import Viewer
from broker.security.acl.authorizer import Operation, Resource
from broker.wiring import Wiring
from controller.metadata.cluster import PartitionInfo

PROBE_MS = 1000


class Health:
    def __init__(self, wiring: Wiring) -> None:
        self._wiring = wiring
        self._absence: str | None = None

    def problems(self, viewer: Viewer | None = None) -> list[str]:
        """Return a sentence for each problem. A healthy broker has none.

        They name only what `viewer` may describe, and nothing without one.
        """
        wiring, metadata = self._wiring, self._wiring.metadata
        is_operator = viewer and viewer.may(Operation.DESCRIBE, Resource.CLUSTER)
        found = [
            f"The log directory {path} has failed."
            if is_operator
            else "A log directory has failed."
            for path in wiring.logs.directories.failed_paths
        ]
        for name in (name for name in metadata.awaited if name not in metadata.topics):
            is_known = viewer and viewer.may(Operation.DESCRIBE, Resource.TOPIC, name)
            found.append(
                f"The broker has yet to create {f'topic {name}' if is_known else 'a topic'}."
            )
        if not wiring.registration.disks_respond.is_set():
            found.append("A log directory hangs, so the broker has left the cluster.")
        elif self._absence:
            cause = f": {self._absence}" if is_operator else ""
            found.append(f"The broker has lost its place in the cluster{cause}.")
        return list(dict.fromkeys(found)) + wiring.host.tasks.failing()

    async def probe(self) -> None:
        """Check that this broker is still registered. Call it every `PROBE_MS`.

        It must ask, because a session that cannot reach ZooKeeper is not told that it has ended.
        """
        self._absence = await self._wiring.registration.why_unregistered()


def is_offline(state: PartitionInfo, metadata: MetadataCache) -> bool:
    """Say whether a partition has no live leader."""
    return state.leader not in metadata.brokers
