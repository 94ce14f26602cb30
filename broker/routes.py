"""Which handler serves which API, and the parts that each is given.

A family's modules are imported at its first request, so a broker starts without them.
"""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from broker.call import Handler
from protocol import apis

if TYPE_CHECKING:
    from broker.parts import Parts


def route(parts: "Parts") -> None:
    _records(parts)
    _cluster(parts)
    _administration(parts)
    _logins(parts)
    _groups(parts)
    _transactions(parts)


def _records(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.PRODUCE)
    def produce() -> Sequence[Handler]:
        from broker.handlers.produce import Produce

        handler = Produce(
            parts.replicas,
            parts.view,
            lambda: parts.verifier,
            parts.authorizer,
            parts.host.clock,
            parts.config.limits.max_decompressed_bytes,
        )
        return [handler.handle]

    @serve(apis.FETCH)
    def fetch() -> Sequence[Handler]:
        from broker.handlers.fetch import Fetch
        from broker.replication.sessions import Sessions

        config, host = parts.config, parts.host
        sessions = Sessions(host, config.fetch_session_slots, config.limits.fetch_session_bytes)
        throttle = parts.leader_throttle
        handler = Fetch(
            host.tasks,
            parts.replicas,
            parts.view,
            sessions,
            throttle,
            config.fetch_max_bytes,
            parts.authorizer,
            followers_serve=config.follower_reads.selector is not None,
        )
        return [handler.handle]

    @serve(apis.LIST_OFFSETS, apis.OFFSET_FOR_LEADER_EPOCH)
    def log_offsets() -> Sequence[Handler]:
        from broker.handlers.log_offsets import LogOffsets

        handler = LogOffsets(parts.replicas, parts.authorizer)
        return handler.list_offsets, handler.end_of_epoch

    @serve(apis.INIT_PRODUCER_ID)
    def init_producer_id() -> Sequence[Handler]:
        from broker.handlers.init_producer_id import InitProducerId

        handler = InitProducerId(parts.producer_ids, lambda: parts.transactions, parts.authorizer)
        return [handler.handle]


def _cluster(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.METADATA, apis.DESCRIBE_CLUSTER)
    def metadata() -> Sequence[Handler]:
        from broker.handlers.metadata import Metadata

        handler = Metadata(parts.view, parts.auto_create, parts.authorizer, parts.host.tasks)
        return handler.metadata, handler.describe_cluster

    @serve(apis.FIND_COORDINATOR)
    def find_coordinator() -> Sequence[Handler]:
        from broker.handlers.find_coordinator import FindCoordinator

        return [FindCoordinator(parts.view, parts.auto_create, parts.authorizer).handle]

    @serve(apis.UPDATE_METADATA, apis.LEADER_AND_ISR, apis.STOP_REPLICA)
    def roles() -> Sequence[Handler]:
        from broker.handlers.roles import FromController

        handler = FromController(parts.roles, parts.authorizer)
        return handler.update_metadata, handler.leader_and_isr, handler.stop_replica

    @serve(apis.ALTER_PARTITION, apis.CONTROLLED_SHUTDOWN, apis.ALLOCATE_PRODUCER_IDS)
    def controller() -> Sequence[Handler]:
        from broker.handlers.controller import ForBrokers

        handler = ForBrokers(parts.candidate, parts.authorizer)
        return handler.alter_partition, handler.controlled_shutdown, handler.allocate_producer_ids


def _administration(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.CREATE_TOPICS, apis.CREATE_PARTITIONS, apis.DELETE_TOPICS)
    def topics() -> Sequence[Handler]:
        from broker.handlers.topics import Topics

        handler = Topics(parts.candidate, parts.settings, parts.authorizer)
        return handler.create, handler.grow, handler.delete

    @serve(apis.DESCRIBE_CONFIGS, apis.ALTER_CONFIGS, apis.INCREMENTAL_ALTER_CONFIGS)
    def configs() -> Sequence[Handler]:
        from broker.handlers.configs import Configs

        handler = Configs(parts.settings, parts.config, parts.view, parts.authorizer)
        return handler.describe, handler.replace, handler.edit

    @serve(apis.DESCRIBE_CLIENT_QUOTAS, apis.ALTER_CLIENT_QUOTAS)
    def quotas() -> Sequence[Handler]:
        from broker.handlers.quotas import ClientQuotas

        handler = ClientQuotas(parts.settings, parts.authorizer)
        return handler.describe, handler.alter

    @serve(apis.DELETE_RECORDS, apis.DESCRIBE_LOG_DIRS, apis.ALTER_REPLICA_LOG_DIRS)
    def log_admin() -> Sequence[Handler]:
        from broker.handlers.log_admin import LogAdmin

        handler = LogAdmin(parts.replicas, parts.logs, parts.authorizer)
        return handler.delete_records, handler.describe_directories, handler.move

    @serve(
        apis.ELECT_LEADERS, apis.ALTER_PARTITION_REASSIGNMENTS, apis.LIST_PARTITION_REASSIGNMENTS
    )
    def leadership() -> Sequence[Handler]:
        from broker.handlers.leadership import Leadership

        handler = Leadership(parts.candidate, parts.authorizer)
        return handler.elect, handler.reassign, handler.list_reassignments

    @serve(apis.DESCRIBE_ACLS, apis.CREATE_ACLS, apis.DELETE_ACLS)
    def acls() -> Sequence[Handler]:
        from broker.handlers.acls import Acls

        handler = Acls(parts.authorizer, parts.acls)
        return handler.describe, handler.create, handler.delete


def _logins(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.SASL_HANDSHAKE, apis.SASL_AUTHENTICATE)
    def sasl() -> Sequence[Handler]:
        from broker.handlers.sasl import authenticate, handshake

        return handshake, authenticate

    @serve(apis.DESCRIBE_USER_SCRAM_CREDENTIALS, apis.ALTER_USER_SCRAM_CREDENTIALS)
    def scram_users() -> Sequence[Handler]:
        from broker.handlers.scram_users import ScramAdmin

        handler = ScramAdmin(parts.settings, parts.authorizer)
        return handler.describe, handler.alter


def _groups(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.JOIN_GROUP, apis.SYNC_GROUP, apis.HEARTBEAT, apis.LEAVE_GROUP)
    def membership() -> Sequence[Handler]:
        from broker.handlers.group_membership import GroupMembership

        handler = GroupMembership(parts.groups, parts.authorizer)
        return handler.join, handler.sync, handler.heartbeat, handler.leave

    @serve(apis.CONSUMER_GROUP_HEARTBEAT, apis.CONSUMER_GROUP_DESCRIBE)
    def consumer_groups() -> Sequence[Handler]:
        from broker.handlers.consumer_groups import ConsumerGroups

        handler = ConsumerGroups(parts.groups, parts.authorizer)
        return handler.heartbeat, handler.describe

    @serve(apis.OFFSET_COMMIT, apis.OFFSET_FETCH, apis.OFFSET_DELETE)
    def offsets() -> Sequence[Handler]:
        from broker.handlers.flushed_commits import flush_before
        from broker.handlers.group_offsets import GroupOffsets
        from broker.handlers.stored_offsets import StoredOffsets

        handler = GroupOffsets(parts.groups, parts.authorizer)
        every_version = StoredOffsets(handler, parts.settings, parts.view, parts.authorizer)
        commit = flush_before(every_version.commit, parts.replicas, parts.authorizer)
        return commit, every_version.fetch, handler.delete

    @serve(apis.LIST_GROUPS, apis.DESCRIBE_GROUPS, apis.DELETE_GROUPS)
    def admin() -> Sequence[Handler]:
        from broker.handlers.group_admin import GroupAdmin

        handler = GroupAdmin(parts.groups, parts.authorizer)
        return handler.list, handler.describe, handler.delete


def _transactions(parts: "Parts") -> None:
    serve = parts.dispatch.serve

    @serve(apis.ADD_PARTITIONS_TO_TXN, apis.ADD_OFFSETS_TO_TXN, apis.END_TXN)
    def course() -> Sequence[Handler]:
        from broker.handlers.transactions import Transactions

        handler = Transactions(
            parts.transactions, parts.config.offsets_partitions, parts.authorizer
        )
        return handler.add_partitions, handler.add_offsets, handler.end

    @serve(apis.WRITE_TXN_MARKERS)
    def markers() -> Sequence[Handler]:
        from broker.handlers.transactions import write_markers

        return [partial(write_markers, parts.markers, parts.authorizer)]

    @serve(apis.TXN_OFFSET_COMMIT)
    def offsets() -> Sequence[Handler]:
        from broker.handlers.flushed_commits import flush_before
        from broker.handlers.transaction_offsets import TransactionOffsets

        handler = TransactionOffsets(parts.groups, parts.verifier, parts.authorizer)
        return [flush_before(handler.commit, parts.replicas, parts.authorizer)]

    @serve(apis.DESCRIBE_PRODUCERS, apis.DESCRIBE_TRANSACTIONS, apis.LIST_TRANSACTIONS)
    def admin() -> Sequence[Handler]:
        from broker.handlers.transaction_admin import TransactionAdmin

        handler = TransactionAdmin(parts.transactions, parts.replicas, parts.authorizer)
        return handler.describe_producers, handler.describe, handler.list
