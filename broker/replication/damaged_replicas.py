"""Keeps a replica that has found damage in its log offline, until the controller knows of it.

The controller takes an in-sync or eligible replica to hold every committed record. A damaged one
does not, and will hold fewer still once it has truncated its log to copy it anew. So it is
withdrawn, in three steps:

1. It refuses every role with KAFKA_STORAGE_ERROR, as a replica on a failed disk does.
2. It sends the controller a `damage_report`. The controller stops trusting the replica, and answers
   with the partition epoch of the state that says so.
3. It accepts roles from that partition epoch on, which makes the controller count it as online.

A controller of klamm 0.1.0 refuses the report. The replica then stays at the first step until a
newer controller is elected, or its own broker restarts.
"""

import asyncio
import logging
from contextlib import suppress

from broker.cluster.registration import BrokerRegistration
from broker.replication.alter_partition_manager import AlterPartitionManager
from common.backoff import SLOW_MS, Backoff
from host.tasks import Tasks
from protocol.extensions import damage_report
from storage.log.log import Log
from storage.log.truncation import Truncation, run_truncation

logger = logging.getLogger(__name__)


class DamagedReplicas:
    """The withdrawn replicas of this broker."""

    def __init__(
        self, tasks: Tasks, sender: AlterPartitionManager, registration: BrokerRegistration
    ) -> None:
        self._tasks = tasks
        self._sender = sender
        self._registration = registration
        self._unreported: dict[Log, None] = {}
        self._reported: dict[Log, int] = {}  # with the first partition epoch that distrusts each
        self._task: asyncio.Task[None] | None = None

    def add(self, log: Log) -> None:
        """Start the first two steps for a log."""
        logger.error(
            "%s is damaged. It is offline until the controller has taken note, and is then "
            "copied from a sound replica",
            log.partition,
        )
        self._reported = {held: epoch for held, epoch in self._reported.items() if not held.closed}
        self._unreported[log] = None
        if not self._task or self._task.done():
            self._task = self._tasks.supervise("reporting damaged replicas", self._report)

    def may_take_role(self, log: Log, partition_epoch: int) -> bool:
        """Whether a log may take a role of that epoch: any damage was known when it was decided."""
        if log in self._unreported or partition_epoch < self._reported.get(log, partition_epoch):
            return False
        if self._reported.pop(log, None) is not None:
            log.damage.mark_reported()
        return True

    async def _report(self) -> None:
        """Send the reports again and again, until the controller has accepted each."""
        backoff = Backoff(SLOW_MS)
        while logs := [log for log in self._unreported if not log.closed]:
            self._unreported = dict.fromkeys(logs)
            with suppress(OSError):
                await self._send(logs)
            if self._unreported:
                await backoff.wait()

    async def _send(self, logs: list[Log]) -> None:
        by_key = {(log.topic_id, log.partition.partition): log for log in logs}
        reports = [(topic_id, damage_report(index)) for topic_id, index in by_key]
        for topic in (await self._sender.call(reports)).topics:
            for result in topic.partitions:
                if not result.error_code:
                    log = by_key[topic.topic_id, result.partition_index]
                    del self._unreported[log]
                    self._reported[log] = result.partition_epoch
                    self._registration.report_failed_disk()  # so that its role is sent again


def cut_for_copying(log: Log, damaged_from: int) -> None:
    """Begin to truncate a damaged follower's log, so that it fetches the lost records again.

    A compacted log is emptied. The leader may have removed the tombstones and transaction markers
    that would end what lies below the damage.
    """
    offset = log.segments[0].base_offset if log.config.compacts else damaged_from
    logger.warning("Copying %s anew from offset %d, because it is damaged", log.partition, offset)
    log.host.tasks.spawn(run_truncation(Truncation(log, offset, fully=log.config.compacts)))
