"""The broker properties that govern groups and their offsets: Kafka's GroupCoordinatorConfig."""

from collections.abc import Mapping

from common.settings import MAX_INT, ConfigError, Settings, choice, integer, items, long, one_of

ASSIGNOR_NAMES = ("uniform", "range")


def _assignor(text: str) -> str:
    """Read an assignor's name, or the name of its Java class, which is what Kafka 3.9 takes."""
    name = text.removeprefix("org.apache.kafka.coordinator.group.assignor.")
    return one_of(name.removesuffix("Assignor"), ASSIGNOR_NAMES)


class GroupCoordinatorConfig(Settings):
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
    consumer_session_timeout_ms = integer(
        "group.consumer.session.timeout.ms",
        45_000,
        "How long a member of the consumer protocol may be silent.",
        least=1,
    )
    consumer_min_session_timeout_ms = integer(
        "group.consumer.min.session.timeout.ms",
        45_000,
        "The least that its session timeout may be.",
    )
    consumer_max_session_timeout_ms = integer(
        "group.consumer.max.session.timeout.ms", 60_000, "The most that its session timeout may be."
    )
    consumer_heartbeat_interval_ms = integer(
        "group.consumer.heartbeat.interval.ms",
        5_000,
        "How often a member of the consumer protocol is told to send a heartbeat.",
        least=1,
    )
    consumer_min_heartbeat_interval_ms = integer(
        "group.consumer.min.heartbeat.interval.ms",
        5_000,
        "The least that its heartbeat interval may be.",
    )
    consumer_max_heartbeat_interval_ms = integer(
        "group.consumer.max.heartbeat.interval.ms",
        15_000,
        "The most that its heartbeat interval may be.",
    )
    consumer_max_size = integer(
        "group.consumer.max.size",
        MAX_INT,
        "The most members in one group of the consumer protocol.",
        least=1,
    )
    consumer_assignors = items(
        "group.consumer.assignors",
        ASSIGNOR_NAMES,
        "The assignors that members may ask for. The first is the default.",
        _assignor,
    )
    consumer_assignment_interval_ms = integer(
        "group.consumer.assignment.interval.ms",
        1_000,
        "The pause between a group's assignments, in which arrivals and departures gather.",
        most=15_000,
    )
    consumer_regex_refresh_interval_ms = integer(
        "group.consumer.regex.refresh.interval.ms",
        600_000,
        "How often patterns are matched again though no topic has changed, to follow ACLs.",
        least=10_000,
    )
    consumer_migration_policy = choice(
        "group.consumer.migration.policy",
        "bidirectional",
        "In which direction a group with members may change between the two protocols.",
        ("bidirectional", "upgrade", "downgrade", "disabled"),
    )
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
    group_bytes_per_principal = long(
        "group.max.offset.bytes.per.principal",
        512 << 20,
        "The memory that one principal's groups and committed offsets may take in a broker.",
        least=1,
    )
    member_bytes_per_principal = long(
        "group.max.member.bytes.per.principal",
        512 << 20,
        "The memory that one principal's group members may take in a broker.",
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
        for what in ("session.timeout.ms", "heartbeat.interval.ms"):
            names = [f"group.consumer.{bound}{what}" for bound in ("min.", "", "max.")]
            least, value, most = (int(self.text(name) or 0) for name in names)
            if not least <= value <= most:
                raise ConfigError(
                    f"{names[1]} ({value}) must lie between {names[0]} ({least}) "
                    f"and {names[2]} ({most})"
                )
        if self.consumer_heartbeat_interval_ms >= self.consumer_session_timeout_ms:
            raise ConfigError(
                "group.consumer.heartbeat.interval.ms must be less than "
                "group.consumer.session.timeout.ms"
            )
        if not self.consumer_assignors:
            raise ConfigError("group.consumer.assignors must name uniform, range or both")
