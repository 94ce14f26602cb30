"""Whether this broker can do its work.

Trouble elsewhere in the cluster does not count: a supervisor that acts on the answer would
restart the brokers that are left.
"""

from broker.cluster_view import ClusterView
from broker.membership import Membership
from protocol.messages.roles import UpdatePartition
from storage.logs import Logs


def problems(membership: Membership, logs: Logs) -> list[str]:
    """A sentence for each."""
    found = [f"The log directory {path} has failed." for path in logs.failed_directories]
    if not membership.fit.is_set():
        found.append("A log directory hangs, so the broker has left the cluster.")
    elif not membership.session or membership.session.ended.is_set():
        found.append("The broker has lost its session with ZooKeeper, and is joining again.")
    return found


def is_offline(state: UpdatePartition, view: ClusterView) -> bool:
    return state.leader not in view.brokers
