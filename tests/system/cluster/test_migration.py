"""`klamm migrate`: a standalone broker grows into a cluster."""

import asyncio
import uuid

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from controller.metadata import bootstrap
from controller.recovery.migration import MigrationError, migrate, read_tree
from controller.store import METADATA_FILE, RefusedError, StoreUnavailableError, znodes
from controller.store.embedded import EmbeddedStore
from controller.store.operations import Create
from controller.store.zookeeper import ZooKeeperStore
from tests.harness.cluster.commands import consume, produce
from tests.harness.cluster.interruptions import Interrupted
from tests.harness.processes import run
from tests.harness.security import KLAMM
from tests.harness.servers.broker import Broker
from tests.harness.waiting import eventually


@pytest.fixture
def connect(zookeeper):
    return f"{zookeeper.address}/{uuid.uuid4()}"


def klamm_migrate(directory, connect):
    return run([*KLAMM, "migrate", "--data", directory, "--zookeeper", connect], check=False)


def refusal(result):
    assert result.returncode
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


async def standalone_tree():
    """Large enough for the copy to take several writes."""
    session = await EmbeddedStore().connect()
    await bootstrap.create_top_level_paths(session)
    await bootstrap.create_cluster_id(session, "the-cluster")
    await bootstrap.generate_broker_id(session, 1000)
    for number in range(4):
        await session.multi([Create(znodes.topic_path(f"t{number}"), bytes(300_000))])
    await session.multi(
        [
            Create(znodes.CONTROLLER_EPOCH, b"7"),
            Create(znodes.CONTROLLER, ephemeral=True),
            Create(f"{znodes.ADMITTED}/1001"),
            Create(f"{znodes.CONFIG_CHANGES}/config_change_", sequential=True),
        ]
    )
    return await read_tree(session)


def contents(tree):
    return {path: node.data for path, node in tree.items()}


def test_the_copy_can_be_cut_short_at_any_write_and_run_again():
    async def attempt(tree, writes):
        retired = []
        target = await EmbeddedStore().connect()
        cut = Interrupted(target, writes)
        try:
            await migrate(tree, cut, lambda: retired.append(True))
        except StoreUnavailableError:
            [identity] = await target.get([znodes.CLUSTER_ID])
            assert not identity or "id" not in znodes.load(identity)
        await migrate(tree, target, None if retired else lambda: retired.append(True))
        if cut.held:
            with pytest.raises(RefusedError):
                await target.multi(cut.held)
        assert retired == [True]
        assert contents(await read_tree(target)) == contents(tree)
        assert await bootstrap.generate_broker_id(target, 1000) == 1002
        return cut.held

    async def main():
        tree = await standalone_tree()
        assert tree[znodes.CONTROLLER_EPOCH].data == b"7"
        assert znodes.CONTROLLER not in tree
        assert not [p for p in tree if p.startswith((f"{znodes.ADMITTED}/", "/config/changes/"))]
        writes = 0
        while await attempt(tree, writes):
            writes += 1
        assert writes > 4

    asyncio.run(main())


def test_a_store_that_is_not_empty_is_left_as_it_is():
    async def main():
        target = await EmbeddedStore().connect()
        await target.multi([Create("/other")])
        with pytest.raises(MigrationError, match=r"not empty \(it holds /other\)"):
            await migrate(await standalone_tree(), target, pytest.fail)
        assert await target.children("/") == ["other"]

    asyncio.run(main())


def test_no_broker_starts_on_half_a_tree(tmp_path, connect):
    async def copy_half():
        store = ZooKeeperStore(connect, 20_000, 20_000)
        with pytest.raises(StoreUnavailableError):
            await migrate(
                await standalone_tree(), Interrupted(await store.connect(), 2), pytest.fail
            )
        await store.close()

    asyncio.run(copy_half())
    broker = Broker(tmp_path, zookeeper_connect=connect)
    result = run(broker.command(), check=False, timeout_s=30)
    assert (bool(result.returncode), result.stdout) == (True, "")
    assert not (broker.data / "meta.properties").exists()


def test_a_directory_without_metadata_is_refused(tmp_path, connect):
    assert f"holds no {METADATA_FILE}" in refusal(klamm_migrate(tmp_path, connect))
    assert not list(tmp_path.iterdir())


def test_the_broker_that_is_migrated_is_the_one_whose_properties_are_given(tmp_path, connect):
    used, other = tmp_path / "used", tmp_path / "klamm-data"
    for directory in used, other:
        Broker(tmp_path, log_dirs=directory).start().stop()
    file = tmp_path / "server.properties"
    file.write_text(f"\ufefflog.dirs = {tmp_path / 'added'}, {used} \r\n")
    run([*KLAMM, "migrate", "--config", file, "--zookeeper", connect], cwd=tmp_path)
    assert [path.parent for path in tmp_path.glob("*/*.migrated")] == [used]


def test_topics_records_and_offsets_become_a_cluster_s(new_broker, connect):
    first = new_broker()
    admin = AdminClient({"bootstrap.servers": first.address})
    admin.create_topics([NewTopic("events", 1, config={"retention.ms": "-1"})])["events"].result()
    cluster_id = admin.list_topics(timeout=30).cluster_id
    produce(first.address, "events", b"read")
    assert consume(first.address, "events", 1) == [b"read"]
    produce(first.address, "events", b"unread")
    assert "stop its broker first" in refusal(klamm_migrate(first.data, connect))
    first.kill()

    assert "zookeeper.connect" in refusal(klamm_migrate(first.data, "no such thing"))
    for _ in range(2):
        assert klamm_migrate(first.data, connect).returncode == 0
    assert [file.name for file in first.data.glob(f"{METADATA_FILE}*")] == [
        f"{METADATA_FILE}.migrated"
    ]
    assert "migrated already" in refusal(klamm_migrate(first.data, f"{connect}-other"))
    assert "has been migrated" in refusal(run(first.command(), check=False, timeout_s=30))

    first.properties["zookeeper.connect"] = connect
    first.start()
    second = new_broker(zookeeper_connect=connect)
    admin = AdminClient({"bootstrap.servers": second.address})
    eventually(lambda: len(admin.list_topics(timeout=30).brokers) == 2)
    assert admin.list_topics(timeout=30).cluster_id == cluster_id
    [settings] = admin.describe_configs([ConfigResource("topic", "events")]).values()
    assert settings.result()["retention.ms"].value == "-1"
    produce(second.address, "events", b"new")
    assert consume(second.address, "events", 2) == [b"unread", b"new"]
    admin.create_topics([NewTopic("copied", 1, 2)])["copied"].result()
    produce(second.address, "copied", b"twice")
    assert consume(first.address, "copied", 1) == [b"twice"]
