"""The broker properties that govern groups and their offsets."""

from collections.abc import Mapping

from protocol.properties import ConfigError
from protocol.settings import MAX_INT, Settings, integer, long


class GroupConfig(Settings):
    min_session_timeout_ms = integer(
        "group.min.session.timeout.ms", 6_000, "The shortest session that a member may ask for."
    )
    max_session_timeout_ms = integer(
        "group.max.session.timeout.ms", 1_800_000, "The longest session that a member may ask for."
    )
    initial_rebalance_delay_ms = integer(
        "group.initial.rebalance.delay.ms",
        0,
        "How long an empty group waits for more members before its first rebalance.",
    )
    max_size = integer("group.max.size", MAX_INT, "The most members in one group.", least=1)
    metadata_max_bytes = integer(
        "offset.metadata.max.bytes", 4096, "The longest text that may accompany a committed offset."
    )
    retention_minutes = integer(
        "offsets.retention.minutes",
        7 * 24 * 60,
        "How long an offset is kept once its group no longer consumes the topic.",
        least=1,
    )
    retention_check_interval_ms = long(
        "offsets.retention.check.interval.ms",
        600_000,
        "How often expired offsets and empty groups are removed.",
        least=1,
    )
    commit_timeout_ms = integer(
        "offsets.commit.timeout.ms",
        5_000,
        "How long a commit waits for the replicas of the offsets topic.",
        least=1,
    )

    def __init__(self, given: Mapping[str, str]) -> None:
        super().__init__(given)
        if self.min_session_timeout_ms > self.max_session_timeout_ms:
            raise ConfigError(
                f"group.min.session.timeout.ms ({self.min_session_timeout_ms}) must not exceed "
                f"group.max.session.timeout.ms ({self.max_session_timeout_ms})"
            )
