"""The broker properties that the controller reads."""

from protocol.settings import Settings, boolean, integer, long


class ControllerConfig(Settings):
    num_partitions = integer("num.partitions", 1, "A new topic's partitions.", least=1)
    default_replication_factor = integer(
        "default.replication.factor", 1, "A new topic's replicas.", least=1, most=32_767
    )
    delete_topic_enable = boolean("delete.topic.enable", True, "Whether topics can be deleted.")
    auto_leader_rebalance_enable = boolean(
        "auto.leader.rebalance.enable", True, "Whether preferred replicas get their lead back."
    )
    leader_imbalance_check_interval_seconds = long(
        "leader.imbalance.check.interval.seconds", 300, "How often they do.", least=1
    )
    leader_imbalance_per_broker_percentage = integer(
        "leader.imbalance.per.broker.percentage",
        10,
        "The share of its partitions that a broker may go without leading.",
        most=100,
    )
