"""Whether this broker can do its work.

Trouble elsewhere in the cluster does not count: a supervisor that acts on the answer would
restart the brokers that are left.
"""

from broker.cluster_view import ClusterView
from broker.membership import Membership
from controller.store import StoreUnavailableError, znodes
from host.tasks import Tasks
from protocol.messages.roles import UpdatePartition
from storage.logs import Logs

PROBE_MS = 1000


class Health:
    def __init__(self, membership: Membership, logs: Logs, view: ClusterView, tasks: Tasks) -> None:
        self._tasks = tasks
        self._membership = membership
        self._logs = logs
        self._view = view
        self._absence: str | None = None

    def problems(self) -> list[str]:
        """A sentence for each."""
        found = [f"The log directory {path} has failed." for path in self._logs.failed_directories]
        missing = (name for name in self._view.awaited if name not in self._view.topics)
        found += (f"The broker has yet to create topic {name}." for name in missing)
        if not self._membership.fit.is_set():
            found.append("A log directory hangs, so the broker has left the cluster.")
        elif self._absence:
            found.append(f"The broker has lost its place in the cluster: {self._absence}.")
        return found + self._tasks.failing()

    async def probe(self) -> None:
        """A session that cannot reach ZooKeeper does not learn that it has ended, so this asks."""
        session = self._membership.session
        assert session
        try:
            [node] = await session.get([f"{znodes.BROKERS}/{self._membership.id}"])
        except StoreUnavailableError as error:
            self._absence = str(error)
        else:
            self._absence = None if node and node.owner == session.id else "it is not registered"


def is_offline(state: UpdatePartition, view: ClusterView) -> bool:
    return state.leader not in view.brokers
