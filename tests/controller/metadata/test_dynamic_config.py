"""Brokers follow the settings in a real ZooKeeper, whatever scripts and old tools write there."""

import asyncio
import json
import uuid

import pytest

from broker.replication.throttle import ReplicationThrottle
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
from controller.metadata.bootstrap import create_top_level_paths
from controller.metadata.dynamic_config import KEEP_EVERYTHING, DynamicConfigManager
from controller.store import znodes
from controller.store.notifications import NOTIFICATIONS_KEPT
from controller.store.operations import Create, Delete, Put
from controller.store.zookeeper import ZooKeeperStore
from host.real import RealClock
from protocol.errors import KafkaError

TOPIC = "/config/topics/t"
NOTICE = f"{znodes.CONFIG_CHANGES}/config_change_"
MALFORMED = [b"", b"t", b'"t"', b"\xff", b"[]", b"null", b"{}", b"[" * 100_000]


class Stage:
    """A broker that follows the settings and the ACLs, and another that changes them."""

    async def start(self, store):
        self.session = await store.connect()
        await create_top_level_paths(self.session)
        await self.session.multi([Create(TOPIC, znodes.dump_config({"retention.ms": "1"}))])
        self.writer, self.reader = DynamicConfigManager(1, {}), DynamicConfigManager(2, {})
        await self.writer.attach(self.session)
        await self.reader.attach(await store.connect())
        await self.reader.ensure([("t", b"id")])
        ReplicationThrottle("leader", 2, self.reader, RealClock())
        authorizer = Authorizer(AclConfig({}), None)
        self.held = authorizer.rules.entries
        self.acls = AclStore(Authorizer(AclConfig({}), None).update_in_slices, self.writer)
        acls = AclStore(authorizer.update_in_slices, self.reader)
        await acls.refresh()
        self.following = asyncio.gather(self.reader.follow(), acls.follow())

    async def write(self, path, data, notice):
        [node] = await self.session.get([path])
        change = Put(path, data) if node else Create(path, data)
        await self.session.multi([change, Create(NOTICE, notice, sequential=True)])

    async def until(self, condition):
        while not condition():
            assert not self.following.done(), self.following.exception()
            await asyncio.sleep(0.005)

    async def assert_following(self, number):
        await self.writer.alter("topics/t", lambda _: {"retention.ms": str(number)})
        await self.until(lambda: self.reader.topic("t").retention_ms == number)
        pattern = ResourcePattern(Resource.TOPIC, PatternType.LITERAL, "t")
        entries = [AclEntry(f"User:{number}", "*", Operation.READ, Permission.DENY)]
        await self.acls.alter(pattern, lambda _: entries)
        await self.acls.publish()
        await self.until(lambda: self.held == {pattern: entries})


@pytest.fixture
def run(zookeeper):
    async def main(story):
        store, stage = (
            ZooKeeperStore(f"{zookeeper.address}/{uuid.uuid4()}", 20_000, 20_000),
            Stage(),
        )
        try:
            async with asyncio.timeout(30):
                await stage.start(store)
                await story(stage)
                stage.following.cancel()
                await asyncio.wait([stage.following])
                stage.following.exception()
        finally:
            await store.close()

    return lambda story: asyncio.run(main(story))


def naming(entity):
    return znodes.dump(version=2, entity_path=entity)


def test_a_notice_of_version_1_is_read(run, caplog):
    async def story(stage):
        notice = znodes.dump(version=1, entity_type="topics", entity_name="t")
        await stage.write(TOPIC, znodes.dump_config({"retention.ms": "5"}), notice)
        await stage.until(lambda: stage.reader.topic("t").retention_ms == 5)
        assert "cannot be read" not in caplog.text

    run(story)


def test_settings_whose_znodes_are_deleted_by_hand_stay_in_force(run):
    async def story(stage):
        await stage.writer.alter("topics/t", lambda _: {"retention.ms": "-1"})
        await stage.writer.alter("brokers/<default>", lambda _: {"log.retention.ms": "-1"})
        await stage.reader.catch_up()
        notices = await stage.session.children(znodes.CONFIG_CHANGES)
        paths = TOPIC, "/config/brokers/<default>"
        await stage.session.multi(
            [*map(Delete, paths), *(Delete(f"{znodes.CONFIG_CHANGES}/{each}") for each in notices)]
        )
        await stage.reader.catch_up()
        assert stage.reader.topic("t").retention_ms == -1
        assert stage.reader.defaults.retention_ms == -1
        await stage.reader.ensure([("t", b"another id")])
        assert stage.reader.topic("t").given.items() >= KEEP_EVERYTHING.items()

    run(story)


def test_a_topic_whose_settings_are_lost_deletes_nothing_until_they_are_set_again(run):
    async def story(stage):
        await stage.session.multi([Delete(TOPIC)])
        with pytest.raises(KafkaError, match="does not exist"):
            await stage.writer.alter("topics/t", lambda own: own)
        await stage.session.multi([Create(znodes.topic_path("t"))])
        await stage.reader.ensure([("t", b"as after a restart")])
        assert stage.reader.topic("t").retention_ms == -1
        await stage.writer.alter("topics/t", lambda own: own | {"retention.bytes": "5"})
        await stage.reader.catch_up()
        assert stage.reader.topic("t").retention_bytes == 5
        assert stage.reader.topic("t").retention_ms == -1

    run(story)


def test_the_change_behind_a_malformed_notice_is_found(run):
    async def story(stage):
        for number, notice in enumerate([*MALFORMED, naming(None), naming(["topics/t"])], 10):
            await stage.write(TOPIC, znodes.dump_config({"retention.ms": str(number)}), notice)
            await stage.until(lambda n=number: stage.reader.topic("t").retention_ms == n)

    run(story)


def test_malformed_notices_of_acls_stop_nothing(run):
    async def story(stage):
        odd = [b"Topic:a/b", b"Topic:", b'{"resourceType":"Topic","name":7}']
        for number, data in enumerate([*MALFORMED, *odd]):
            for folder in (znodes.ACL_CHANGES, znodes.PREFIXED_ACL_CHANGES):
                await stage.session.multi([Create(f"{folder}/acl_changes_", data, sequential=True)])
            await stage.assert_following(number)

    run(story)


@pytest.mark.parametrize("name", ["zzz", "config_change_9999999999", "acl_changes_9999999999"])
def test_a_stray_name_hides_no_later_notice(run, name):
    async def story(stage):
        for folder in (znodes.CONFIG_CHANGES, znodes.ACL_CHANGES):
            await stage.session.multi([Create(f"{folder}/{name}")])
        for number in range(10, 13):
            await stage.assert_following(number)

    run(story)


def test_a_notice_that_cannot_be_deleted_holds_up_no_change(run):
    async def story(stage):
        notices = [Create(NOTICE, naming("topics/t"), sequential=True)] * (NOTIFICATIONS_KEPT + 2)
        await stage.session.multi([*notices, Create(f"{NOTICE}{0:010}/child")])
        await stage.assert_following(10)

    run(story)


def test_deleting_the_folder_of_notices_stops_nothing(run):
    async def story(stage):
        for number in range(10, 13):
            await stage.assert_following(number)
            for folder in (znodes.CONFIG_CHANGES, znodes.ACL_CHANGES):
                names = await stage.session.children(folder)
                paths = [*(f"{folder}/{name}" for name in names), folder]
                await stage.session.multi(list(map(Delete, paths)))
                while None in await stage.session.get([folder]):
                    await asyncio.sleep(0.005)

    run(story)


@pytest.mark.parametrize("entity", ["topics/t", "brokers/2", "brokers/<default>"])
def test_nothing_is_deleted_under_settings_that_cannot_be_read(run, entity):
    name = "retention.ms" if entity == "topics/t" else "log.retention.ms"
    values = ("a week", 5, None)
    bad = [*MALFORMED[1:], *(json.dumps({"config": {name: v}}).encode() for v in values)]

    async def story(stage):
        await stage.writer.alter("topics/t", lambda _: {})
        for data in bad:
            await stage.writer.alter(entity, lambda _: {name: "5"})
            await stage.until(lambda: stage.reader.topic("t").retention_ms == 5)
            await stage.write(znodes.config_path(entity), data, naming(entity))
            await stage.until(lambda: stage.reader.topic("t").retention_ms == -1)

    run(story)


def test_one_invalid_value_leaves_the_other_settings_in_force(run):
    async def story(stage):
        own = {"min.insync.replicas": "3", "segment.bytes": "large"}
        await stage.write(TOPIC, znodes.dump_config(own), naming("topics/t"))
        await stage.until(lambda: stage.reader.topic("t").retention_ms == -1)
        assert stage.reader.topic("t").min_insync_replicas == 3
        rate = znodes.dump_config({"leader.replication.throttled.rate": "fast"})
        await stage.write("/config/brokers/2", rate, naming("brokers/2"))
        await stage.assert_following(10)

    run(story)


def test_a_user_whose_znode_is_malformed_has_no_settings(run):
    async def story(stage):
        for data in MALFORMED:
            await stage.writer.alter("users/ann", lambda _: {"producer_byte_rate": "5"})
            await stage.until(lambda: "users/ann" in stage.reader.entities)
            await stage.write("/config/users/ann", data, naming("users/ann"))
            await stage.until(lambda: not stage.reader.entities)

    run(story)
