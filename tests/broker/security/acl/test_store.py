"""ACLs in the store: Kafka's znodes, and brokers that keep in step through them."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from broker.security.acl.authorizer import Authorizer
from broker.security.acl.config import AclConfig
from controller.metadata.acl_store import AclStore
from controller.metadata.acls import (
    AclEntry,
    Operation,
    PatternType,
    Permission,
    Resource,
    ResourcePattern,
)
from controller.store import znodes
from controller.store.embedded import EmbeddedStore
from controller.store.notifications import NOTIFICATIONS_KEPT
from controller.store.operations import Create
from controller.store.zookeeper import ZooKeeperStore
from protocol.errors import KafkaError
from tests.harness.acl.stage import LOCKED, Acl, grant, held
from tests.harness.servers.kafka import Kafka
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ORDERS = ResourcePattern(Resource.TOPIC, PatternType.LITERAL, "orders")
JOBS = ResourcePattern(Resource.TRANSACTIONAL_ID, PatternType.PREFIXED, "job:")
ANN = AclEntry("User:ann", "*", Operation.DESCRIBE_CONFIGS, Permission.ALLOW)


class Member:
    """One broker's share."""

    async def join(self, store):
        self.settings = SimpleNamespace(session=await store.connect())
        authorizer = Authorizer(AclConfig({name: str(v) for name, v in LOCKED.items()}), None)
        self.held = authorizer.rules.entries
        self.acls = AclStore(authorizer.update_in_slices, self.settings)
        await self.acls.refresh()
        return self

    async def put(self, patterns, entries):
        for pattern in patterns:
            await self.acls.alter(pattern, lambda _: entries)
        await self.acls.publish()

    async def comes_to_hold(self, expected):
        following = asyncio.create_task(self.acls.follow())
        async with asyncio.timeout(30):
            while self.held != expected:
                await asyncio.sleep(0.01)
        following.cancel()


def with_two_members(story):
    async def main():
        store = EmbeddedStore()
        await story(store, *await asyncio.gather(Member().join(store), Member().join(store)))

    asyncio.run(main())


def test_the_znodes_are_kafka_s():
    async def story(store, one, other):
        await one.put([ORDERS, JOBS], [ANN])
        literal, prefixed, notice, extended = await one.settings.session.get(
            [
                "/kafka-acl/Topic/orders",
                "/kafka-acl-extended/prefixed/TransactionalId/job:",
                *[
                    f"{folder}/{name}"
                    for folder in ("/kafka-acl-changes", "/kafka-acl-extended-changes")
                    for name in await one.settings.session.children(folder)
                ],
            ]
        )
        entry = {"principal": "User:ann", "permissionType": "Allow", "operation": "DescribeConfigs"}
        assert json.loads(literal.data) == {"version": 1, "acls": [entry | {"host": "*"}]}
        assert prefixed.data == literal.data
        assert notice.data == b"TOPIC:orders"
        assert json.loads(extended.data) == {
            "version": 1,
            "resourceType": "TRANSACTIONAL_ID",
            "name": "job:",
            "patternType": "PREFIXED",
        }
        await other.comes_to_hold({ORDERS: [ANN], JOBS: [ANN]})
        await other.put([ORDERS], [])
        assert await one.settings.session.children("/kafka-acl/Topic") == []
        await one.comes_to_hold({JOBS: [ANN]})

    with_two_members(story)


@pytest.mark.parametrize("has_seen_a_notice", [False, True])
def test_a_broker_that_missed_notices_reads_everything_again(has_seen_a_notice):
    async def story(store, one, other):
        await one.put([ORDERS] * has_seen_a_notice, [ANN])
        await other.acls.refresh()
        await one.put([ORDERS], [])
        many = [ORDERS._replace(name=f"t{number}") for number in range(NOTIFICATIONS_KEPT + 5)]
        await one.put(many, [ANN])
        assert len(await one.settings.session.children(znodes.ACL_CHANGES)) == NOTIFICATIONS_KEPT
        await other.comes_to_hold({pattern: [ANN] for pattern in many})

    with_two_members(story)


def test_acls_hold_without_a_session_and_are_read_again_in_the_next():
    async def story(store, one, other):
        await other.put([ORDERS], [ANN])
        await other.settings.session.close()
        await one.put([ORDERS], [])
        await one.put([JOBS], [ANN])
        following = asyncio.create_task(other.comes_to_hold({JOBS: [ANN]}))
        for _ in range(10):
            await asyncio.sleep(0)
        assert other.held == {ORDERS: [ANN]}
        other.settings.session = await store.connect()
        await following

    with_two_members(story)


def test_changes_to_one_pattern_that_race_are_all_kept():
    async def story(store, one, other):
        session, write = one.settings.session, one.settings.session.multi
        bo = ANN._replace(principal="User:bo")

        async def overtaken(operations):
            session.multi = write
            await other.acls.alter(ORDERS, lambda old: [*old, bo])
            await write(operations)

        for expected in ([bo, ANN], [bo, ANN, bo, ANN]):  # over its creation, then its version
            session.multi = overtaken
            await one.acls.alter(ORDERS, lambda old: [*old, ANN])
            await other.comes_to_hold({ORDERS: expected})

    with_two_members(story)


@pytest.mark.parametrize("data", [b"{", b"\xff", b"[]", b'{"acls":[{"principal":"User:a"}]}'])
def test_a_damaged_znode_locks_its_resources_until_it_is_deleted(data, caplog):
    async def story(store, one, other):
        notice = Create(f"{znodes.ACL_CHANGES}/acl_changes_", data, sequential=True)
        await one.settings.session.multi([Create("/kafka-acl/Topic/orders", data), notice])
        await one.comes_to_hold({ORDERS: [AclEntry("User:*", "*", Operation.ALL, Permission.DENY)]})
        assert "/kafka-acl/Topic/orders" in caplog.text
        await one.put([ORDERS], [])
        assert one.held == {}

    with_two_members(story)


def test_what_a_znode_cannot_hold_is_refused():
    async def story(store, one, other):
        for name in ("", ".", "..", "../Group/g", "a\0"):
            with pytest.raises(KafkaError, match="name"):
                await one.put([ORDERS._replace(name=name)], [ANN])
        with pytest.raises(KafkaError, match="limited to"):
            await one.put([ORDERS], [ANN._replace(principal="User:" + "a" * 30_000)] * 40)
        await one.acls.refresh()
        assert one.held == {}

    with_two_members(story)


@pytest.mark.conformance
def test_kafka_and_klamm_follow_each_other_s_changes(tmp_path, zookeeper):
    def theirs(pattern):
        return Acl(ANN.operation, pattern.resource, pattern.name, pattern.type)

    async def story(wire):
        store = ZooKeeperStore(zookeeper.address, 20_000, 20_000)
        member = await Member().join(store)
        grant(wire, theirs(ORDERS), theirs(JOBS))
        await member.comes_to_hold({ORDERS: [ANN], JOBS: [ANN]})
        ours = [JOBS._replace(name="other"), JOBS._replace(type=PatternType.LITERAL)]
        await member.put([ORDERS, JOBS], [])
        await member.put(ours, [ANN])
        eventually(lambda: held(wire) == set(map(theirs, ours)))
        await store.close()

    with Kafka(tmp_path, LOCKED, zookeeper=zookeeper) as kafka, Wire(kafka.address) as wire:
        asyncio.run(story(wire))
