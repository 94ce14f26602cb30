"""Unclean recovery (KIP-966): choosing a leader by the replicas' logs, where none is trusted.

A partition gets here when no in-sync or eligible replica can lead it. There are two cases:

- All that were last in sync have crashed, so any of them may have lost the end of its log. Once all
  are back, the longest log is the best copy that exists, and is elected.
- The operator will not wait, and the longest log that is running is elected. This is an unclean
  leader election, and it can lose committed records.

These functions only decide. `controller.unclean_recovery_manager` asks the replicas for their logs.
"""

from collections.abc import Mapping
from typing import NamedTuple

from controller.decisions.leader_election import ElectionFacts, lead_alone
from controller.metadata.cluster import NO_EPOCH, NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError
from protocol.extensions import DAMAGED_LOG_EPOCH, EMPTIED_LOG_EPOCH


class LogEnd(NamedTuple):
    """How far a replica's log reaches. Of two logs, the longer one compares as greater.

    The epoch counts before the offset, since what an earlier leader wrote beyond the start of a
    later epoch was never committed. A damaged or emptied log has a negative epoch, as
    `protocol.extensions` describes, and so has one that never had records.
    """

    epoch: int  # its last leader epoch
    offset: int  # where that epoch ends

    @property
    def is_damaged(self) -> bool:
        return self.epoch == DAMAGED_LOG_EPOCH and self.offset >= 0


def awaits_comparison(state: PartitionState, facts: ElectionFacts) -> bool:
    """Whether a partition has no leader, and its running replicas' logs can now decide on one."""
    if state.is_new or state.isr or not facts.online:
        return False
    return facts.unclean or _all_crashed_and_are_back(state, facts)


def check_unclean(state: PartitionState, facts: ElectionFacts) -> None:
    """Raise KafkaError if an unclean election is not needed, or cannot be held."""
    if state.leader != NO_LEADER:
        raise KafkaError(Code.ELECTION_NOT_NEEDED, "The partition has a leader.")
    if not facts.online:
        raise KafkaError(Code.ELIGIBLE_LEADERS_NOT_AVAILABLE, "No replica is running.")


def elect_longest(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, LogEnd]
) -> PartitionState:
    """Elect a leader by `logs`, which has the end of each online replica's log.

    Returns the state unchanged if more replicas have to be heard first.
    """
    if _all_crashed_and_are_back(state, facts):
        elected = _elect_after_crashes(state, facts, logs)
        if elected != state or not facts.unclean:
            return elected
    return _elect_uncleanly(state, facts, logs)


def _all_crashed_and_are_back(state: PartitionState, facts: ElectionFacts) -> bool:
    return not state.eligible and all(replica in facts.online for replica in state.last_known)


def _elect_after_crashes(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, LogEnd]
) -> PartitionState:
    """Elect the longest log, now that every replica that was last in sync has been heard.

    Three kinds of log have no epoch to compare, and each has a rule for when it is last known:

    - An emptied log has lost nothing, and all below its end was committed. It gives way only to
      another last known log that reaches as far, since no other can show that it continues this
      one.
    - A log that never had records means a lost disk. If no last known log has an epoch, any other
      replica may hold more, so all must be heard.
    - A damaged log ends with the first record that it lost or at its high watermark, whichever is
      further. It gives way only to a log that reaches as far, since a shorter one would lose more.
    """

    def end_of(replica: int) -> int:
        return logs[replica].offset

    emptied = [replica for replica in facts.online if logs[replica].epoch == EMPTIED_LOG_EPOCH]
    if last_emptied := [replica for replica in emptied if replica in state.last_known]:
        best = max(last_emptied, key=end_of)
        epoch, end_offset = max(logs[replica] for replica in state.last_known)
        if end_offset < end_of(best) or (epoch < 0 and end_offset == end_of(best)):
            return lead_alone(state._replace(last_known=()), best, facts.min_isr)
    wiped = all(logs[replica].epoch == NO_EPOCH for replica in state.last_known)
    if wiped and len(facts.online) < len(state.replicas):
        return state
    best = max(facts.online, key=lambda replica: logs[replica])
    damaged = [r for r in state.last_known if logs[r].is_damaged]
    best = max((best, *(damaged or (emptied if wiped else ()))), key=end_of)
    return lead_alone(state._replace(last_known=()), best, facts.min_isr)


def _elect_uncleanly(
    state: PartitionState, facts: ElectionFacts, logs: Mapping[int, LogEnd]
) -> PartitionState:
    """Elect the longest log that is running. The other replicas will truncate theirs to match.

    A damaged or emptied log has no epoch to compare, so it counts by its offset alone.
    """
    running = facts.by_preference(state.replicas)
    furthest = max(running, key=lambda replica: logs[replica])
    without_epoch = [replica for replica in running if logs[replica].epoch < 0]
    longest = max((furthest, *without_epoch), key=lambda replica: logs[replica].offset)
    state = state._replace(eligible=(), last_known=(), recovering=True)
    return lead_alone(state, longest, facts.min_isr)
