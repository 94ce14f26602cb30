"""kafka-python, in whichever release comes first on the path."""

import builtins
import sys
from contextlib import closing
from importlib.metadata import version
from itertools import islice

from tests.harness.conformance.drivers.lines import serve

# It takes `range` from a copy of six that Python 3.12 can no longer import from.
if version("kafka-python") == "2.0.2":
    sys.modules["kafka.vendor.six.moves"] = builtins

import kafka
from kafka import TopicPartition, admin, errors


def check(code):
    if code:
        raise errors.for_code(code)


def acl(kind, topic, user):
    pattern = admin.ResourcePattern(admin.ResourceType.TOPIC, topic)
    return kind(user, "*", admin.ACLOperation.READ, admin.ACLPermissionType.ALLOW, pattern)


class Release2:
    def __init__(self, bootstrap):
        self._common = {"bootstrap_servers": bootstrap}
        self._admin = admin.KafkaAdminClient(**self._common)

    def version(self):
        return [kafka.__version__]

    def copy(self, source, target, group, codec, count):
        codec = None if codec == "none" else codec
        settings = {"group_id": group, "auto_offset_reset": "earliest", "enable_auto_commit": False}
        with (
            closing(kafka.KafkaConsumer(source, **self._common, **settings)) as consumer,
            closing(kafka.KafkaProducer(**self._common, compression_type=codec)) as producer,
        ):
            receipts = [
                producer.send(target, r.value, r.key, r.headers, r.partition, r.timestamp)
                for r in islice(consumer, count)
            ]
            for receipt in receipts:
                receipt.get(60)
            consumer.commit()

    def transact(self, topic):
        with closing(kafka.KafkaProducer(**self._common, transactional_id=topic)) as producer:
            producer.init_transactions()
            ends = {b"aborted": producer.abort_transaction, b"kept": producer.commit_transaction}
            for value, end in ends.items():
                producer.begin_transaction()
                producer.send(topic, value).get(60)
                end()

    def cluster(self):
        found = self._admin.describe_cluster()
        addresses = sorted(f"{broker['host']}:{broker['port']}" for broker in found["brokers"])
        return [found["cluster_id"], found["controller_id"], *addresses]

    def create_topic(self, topic, partitions, replicas):
        self._admin.create_topics([admin.NewTopic(topic, partitions, replicas)])

    def grow_topic(self, topic, partitions):
        self._admin.create_partitions({topic: admin.NewPartitions(partitions)})

    def delete_topic(self, topic):
        self._admin.delete_topics([topic])

    def topics(self):
        return self._admin.list_topics()

    def leaders(self, topic):
        [found] = self._admin.describe_topics([topic])
        return [p["leader"] for p in sorted(found["partitions"], key=lambda p: p["partition"])]

    def config(self, kind, resource, name):
        [response] = self._admin.describe_configs([admin.ConfigResource(kind, str(resource))])
        return [value for key, value, *_ in response.resources[0][4] if key == name]

    def set_config(self, topic, name, value):
        resource = admin.ConfigResource("TOPIC", topic, {name: str(value)})
        check(self._admin.alter_configs([resource]).resources[0][0])

    def delete_records(self, topic, offset):
        self._admin.delete_records({TopicPartition(topic, 0): offset})

    def groups(self):
        return [name for name, _ in self._admin.list_consumer_groups()]

    def group(self, group):
        [found] = self._admin.describe_consumer_groups([group])
        return [found.state, *(member.client_id for member in found.members)]

    def offset(self, group, topic):
        return [self._admin.list_consumer_group_offsets(group)[TopicPartition(topic, 0)].offset]

    def delete_group(self, group):
        [(_, error)] = self._admin.delete_consumer_groups([group])
        check(error.errno)

    def create_acl(self, topic, user):
        return self._admin.create_acls([acl(admin.ACL, topic, user)])["failed"]

    def acl_users(self, topic):
        found, _ = self._admin.describe_acls(acl(admin.ACLFilter, topic, None))
        return [each.principal for each in found]

    def delete_acls(self, topic):
        [(_, deleted, _)] = self._admin.delete_acls([acl(admin.ACLFilter, topic, None)])
        return [each.principal for each, _ in deleted]

    def elect(self, topic):
        response = self._admin.perform_leader_election(0, {topic: [0]})
        check(response.replication_election_results[0][1][0][1])

    def log_size(self, topic):
        [(_, _, topics)] = self._admin.describe_log_dirs().log_dirs
        return [dict(topics)[topic][0][1]]


class Release3(Release2):
    def leaders(self, topic):
        [found] = self._admin.describe_topics([topic])
        partitions = sorted(found["partitions"], key=lambda p: p["partition_index"])
        return [partition["leader_id"] for partition in partitions]

    def config(self, kind, resource, name):
        wanted = admin.ConfigResource(kind, str(resource))
        found = self._admin.describe_configs([wanted], config_filter="all")
        return [found[kind.lower()][str(resource)][name]["value"]]

    def set_config(self, topic, name, value):
        self._admin.alter_configs([admin.ConfigResource("TOPIC", topic, {name: str(value)})])

    def bounds(self, topic):
        partition = TopicPartition(topic, 0)
        ends = admin.OffsetSpec.EARLIEST, admin.OffsetSpec.LATEST
        return [self._admin.list_partition_offsets({partition: e})[partition].offset for e in ends]

    def groups(self):
        return [group["group_id"] for group in self._admin.list_groups()]

    def group(self, group):
        found = self._admin.describe_groups([group])[group]
        return [found["group_state"], *(member["client_id"] for member in found["members"])]

    def offset(self, group, topic):
        return [self._admin.list_group_offsets(group)[group][TopicPartition(topic, 0)].offset]

    def set_offset(self, group, topic, offset):
        offsets = {TopicPartition(topic, 0): kafka.OffsetAndMetadata(offset, "", -1)}
        [error] = self._admin.alter_group_offsets(group, offsets).values()
        check(error.errno)

    def delete_offset(self, group, topic):
        [error] = self._admin.delete_group_offsets(group, [TopicPartition(topic, 0)]).values()
        check(error.errno)

    def expel(self, group, instance):
        member = admin.MemberToRemove(group_instance_id=instance)
        [error] = self._admin.remove_group_members(group, [member]).values()
        check(error.errno)

    def delete_group(self, group):
        if (outcome := self._admin.delete_groups([group])[group]) != "OK":
            raise getattr(errors, outcome)

    def delete_acls(self, topic):
        [(_, deleted, _)] = self._admin.delete_acls([acl(admin.ACLFilter, topic, None)])
        return [each.principal for each in deleted]

    def reassign(self, topic, *brokers):
        self._admin.alter_partition_reassignments({TopicPartition(topic, 0): brokers})

    def reassigning(self):
        return [partition.topic for partition in self._admin.list_partition_reassignments()]

    def elect(self, topic):
        response = self._admin.elect_leaders(0, {topic: [0]})
        check(response.replica_election_results[0].partition_result[0].error_code)

    def log_size(self, topic):
        [directory] = self._admin.describe_log_dirs({topic: [0]}, [1])[0]["log_dirs"]
        return [directory["topics"][0]["partitions"][0]["partition_size"]]

    def set_password(self, user, iterations):
        change = admin.UserScramCredentialUpsertion(user, "SCRAM-SHA-256", "secret", iterations)
        self._admin.alter_user_scram_credentials([change])

    def iterations(self, user):
        found = self._admin.describe_user_scram_credentials([user])[user]
        return [credential["iterations"] for credential in found["credential_infos"]]

    def transactions(self):
        by_broker = self._admin.list_transactions()
        return [each.transactional_id for listed in by_broker.values() for each in listed]

    def transaction(self, name):
        return [self._admin.describe_transactions([name])[name].state.value]

    def sequences(self, topic):
        [found] = self._admin.describe_producers([TopicPartition(topic, 0)]).values()
        return [producer.last_sequence for producer in found.active_producers]


if __name__ == "__main__":
    release = Release2 if kafka.__version__.startswith("2.") else Release3
    serve(release(sys.argv[1]), lambda error: getattr(error, "errno", None))
