"""The contract of `controller.store`, held against both stores and the simulation's."""

import asyncio
import sqlite3
import uuid
from contextlib import closing

import pytest

from controller.store import Refusal, RefusedError, StoreUnavailableError
from controller.store.embedded import EmbeddedStore
from controller.store.operations import MAX_WRITE_BYTES, Check, Create, Delete, Put
from controller.store.sqlite import SqliteFile
from controller.store.zookeeper import ZooKeeperStore
from tests.harness.simulation.fakes import store as simulated
from tests.harness.simulation.fakes.loop import Process
from tests.harness.simulation.run import simulate
from tests.harness.simulation.world import World


def on_file(path):
    return EmbeddedStore(SqliteFile(str(path), asyncio.to_thread))


@pytest.fixture(params=["embedded", pytest.param("zookeeper", marks=pytest.mark.slow), "simulated"])
def run(request, tmp_path):
    """`run(scenario)` calls it with two sessions on an empty store."""

    async def with_sessions(scenario, store):
        try:
            async with asyncio.timeout(60):
                await scenario(await store.connect(), await store.connect())
        finally:
            await store.close()

    async def in_a_world(scenario):
        world = World(0, 0, {})
        await with_sessions(scenario, simulated.Store(world.store, Process(world.loop, "client")))

    if request.param == "simulated":
        return lambda scenario: simulate(in_a_world(scenario))
    if request.param == "embedded":
        store = on_file(tmp_path / "tree")
    else:
        address = request.getfixturevalue("zookeeper").address
        store = ZooKeeperStore(f"{address}/deep/{uuid.uuid4()}/chroot", 20_000, 20_000)
    return lambda scenario: asyncio.run(with_sessions(scenario, store))


async def refusal(session, *operations):
    with pytest.raises(RefusedError) as refused:
        await session.multi(operations)
    return refused.value.operation, refused.value.reason


def test_a_new_store_has_only_its_root(run):
    @run
    async def _(one, two):
        root, missing = await one.get(["/", "/a"])
        assert (root.data, missing) == (b"", None)
        assert await one.children("/") == await one.children("/a") == await one.get([]) == []
        await one.multi([])
        assert one.id != two.id


def test_a_put_raises_the_version_and_keeps_the_creation(run):
    @run
    async def _(one, two):
        await one.multi([Create("/a", b"1")])
        [first] = await one.get(["/a"])
        await one.multi([Put("/a", b"2", 0), Put("/a", b"")])
        await two.catch_up()
        assert (first.data, first.version, first.owner) == (b"1", 0, 0)
        assert await two.get(["/a", "/a"]) == [first._replace(data=b"", version=2)] * 2


def test_a_node_created_again_starts_over_in_a_later_transaction(run):
    @run
    async def _(one, two):
        await one.multi([Create("/a"), Create("/b"), Put("/a", b"x")])
        old, sibling = await one.get(["/a", "/b"])
        await one.multi([Delete("/a", 1), Create("/a")])
        [new] = await one.get(["/a"])
        assert new.version == 0
        assert new.created > old.created == sibling.created


@pytest.mark.parametrize(
    ("culprit", "reason"),
    [
        (Create("/a"), Refusal.NODE_EXISTS),
        (Create("/missing/child"), Refusal.NO_NODE),
        (Create("/ephemeral/child"), Refusal.NO_NODE),
        (Put("/missing", b""), Refusal.NO_NODE),
        (Put("/a", b"", 7), Refusal.BAD_VERSION),
        (Delete("/missing"), Refusal.NO_NODE),
        (Delete("/a/b", 7), Refusal.BAD_VERSION),
        (Delete("/a"), Refusal.NOT_EMPTY),
        (Check("/missing", -1), Refusal.NO_NODE),
        (Check("/a", 7), Refusal.BAD_VERSION),
        (Put("/a", bytes(MAX_WRITE_BYTES)), Refusal.TOO_LARGE),
    ],
    ids=lambda value: getattr(value, "name", None) or f"{type(value).__name__}{value.path}",
)
def test_a_refused_write_names_its_culprit_and_changes_nothing(run, culprit, reason):
    @run
    async def _(one, two):
        await one.multi([Create("/a"), Create("/a/b"), Create("/ephemeral", ephemeral=True)])
        assert await refusal(one, Create("/c"), culprit, Create("/d")) == (culprit, reason)
        assert await one.children("/") == ["a", "ephemeral"]


def test_an_illegal_path_is_missing_and_cannot_be_created(run):
    @run
    async def _(one, two):
        await one.multi([Create("/a"), Create("/a/größe .."), Create("/a/...")])
        for path in ("", "a", "/a/", "//a", "/a/.", "/a/..", "/a/../a", "/a/\0", "/a/\n", "/a/😀"):
            assert await one.get([path]) == [None]
            assert await one.children(path) == []
            assert await refusal(one, Create(path)) == (Create(path), Refusal.NO_NODE)
        for character in "\x9f\ue000\uf8ff\ufff0":
            assert (await refusal(one, Create(f"/a/{character}")))[1] == Refusal.NO_NODE
        assert await one.children("/a") == ["...", "größe .."]


def test_the_largest_write_is_taken(run):
    @run
    async def _(one, two):
        data = b"x" * (MAX_WRITE_BYTES - 300)
        await one.multi([Create("/a", data)])
        assert (await one.get(["/a"]))[0].data == data


def test_sequential_names_rise_even_after_a_delete(run):
    @run
    async def _(one, two):
        change = Create("/q/change_", sequential=True)
        await one.multi([Create("/q"), change, change, change, change])
        old = await one.children("/q")
        await one.multi([Delete(f"/q/{name}") for name in old])
        await one.multi([change])
        [new] = await one.children("/q")
        assert len(old) == 4
        assert len(new) == len("change_") + 10
        assert new > old[-1]


def test_ephemeral_nodes_go_with_their_session(run):
    @run
    async def _(one, two):
        await one.multi([Create("/kept"), Create("/mine", ephemeral=True)])
        await two.catch_up()
        [node] = await two.get(["/mine"], gone := asyncio.Event())
        assert node.owner == one.id
        await one.close()
        await gone.wait()
        assert await two.children("/") == ["kept"]


@pytest.mark.parametrize("change", [Create("/new"), Put("/a", b"x"), Delete("/a")], ids=repr)
def test_a_read_watches_for_creation_change_and_deletion(run, change):
    @run
    async def _(one, two):
        await one.multi([Create("/a")])
        await one.get(["/a", "/new"], watch := asyncio.Event())
        assert not watch.is_set()
        await two.multi([change])
        await watch.wait()


@pytest.mark.parametrize("change", [Create("/a/b"), Delete("/c/d"), Delete("/a")], ids=repr)
def test_a_listing_watches_the_children_and_the_node_s_deletion(run, change):
    @run
    async def _(one, two):
        await one.multi([Create("/a"), Create("/c"), Create("/c/d")])
        await one.children("/a", watch := asyncio.Event())
        await one.children("/c", watch)
        assert not watch.is_set()
        await two.multi([change])
        await watch.wait()


def test_a_listing_watches_for_a_child_that_is_replaced_in_one_step(run):
    @run
    async def _(one, two):
        await one.multi([Create("/a"), Create("/a/b")])
        await one.children("/a", watch := asyncio.Event())
        await two.multi([Delete("/a/b"), Create("/a/b")])
        await watch.wait()


def test_a_watch_fires_once_until_it_is_armed_again(run):
    @run
    async def _(one, two):
        async def fires():
            # Watches fire in the order of the changes, so the later one bounds the wait.
            watch.clear()
            await one.get(["/later"], later := asyncio.Event())
            await two.multi([Put("/a", b"x")])
            await two.multi([Put("/later", b"x")])
            await later.wait()
            return watch.is_set()

        await one.multi([Create("/a"), Create("/later")])
        watch = asyncio.Event()
        for _ in range(3):
            await one.get(["/a"], watch)
        assert [await fires(), await fires()] == [True, False]
        await one.get(["/a"], watch)
        assert await fires()


def test_the_end_of_a_session_fires_its_watches_and_fails_its_calls(run):
    @run
    async def _(one, two):
        await one.get(["/a"], node := asyncio.Event())
        await one.children("/", listing := asyncio.Event())
        await one.close()
        await one.close()
        assert [node.is_set(), listing.is_set(), one.ended.is_set()] == [True] * 3
        for call in (one.get(["/"]), one.children("/"), one.catch_up(), one.multi([Create("/a")])):
            with pytest.raises(StoreUnavailableError):
                await call
        assert await two.children("/") == []


def test_one_of_many_racing_writers_wins(run):
    @run
    async def _(one, two):
        await one.multi([Create("/a")])
        writes = [session.multi([Put("/a", b"x", 0)]) for session in (one, two) * 200]
        results = await asyncio.gather(*writes, return_exceptions=True)
        assert [result.reason for result in results if result] == [Refusal.BAD_VERSION] * 399


def test_ten_thousand_nodes_are_read_in_order(run):
    @run
    async def _(one, two):
        paths = [f"/{number}" for number in range(10_000)]
        for start in range(0, 10_000, 2_000):
            await one.multi([Create(path, path.encode()) for path in paths[start : start + 2_000]])
        assert [node.data.decode() for node in await one.get(paths, asyncio.Event())] == paths


def test_a_cancelled_call_leaves_the_session_usable(run):
    @run
    async def _(one, two):
        for _ in range(10):
            read = asyncio.create_task(one.get(["/"] * 500))
            await asyncio.sleep(0)
            read.cancel()
        await one.multi([Create("/a")])
        assert await one.children("/") == ["a"]


def test_the_file_keeps_all_but_ephemeral_nodes(tmp_path):
    async def life(*operations):
        store = on_file(tmp_path / "tree")
        session = await store.connect()
        await session.multi(operations)
        names = await session.children("/")
        nodes = await session.get([f"/{name}" for name in names])
        await store.close()
        return dict(zip(names, nodes, strict=True))

    asyncio.run(life(Create("/a"), Create("/b"), Create("/c")))
    before = asyncio.run(
        life(Put("/a", b"x"), Delete("/b"), Delete("/c"), Create("/c", ephemeral=True))
    )
    after = asyncio.run(life(Create("/d")))
    assert list(after) == ["a", "d"]
    assert after["a"] == before["a"]
    assert after["d"].created > before["c"].created


def test_only_its_owner_may_read_the_file(tmp_path):
    async def main():
        store = on_file(tmp_path / "tree")
        await (await store.connect()).multi([Create("/a")])
        modes = {(tmp_path / name).stat().st_mode & 0o777 for name in ("tree", "tree-wal")}
        await store.close()
        return modes

    assert asyncio.run(main()) == {0o600}


def test_a_damaged_file_is_reported_and_left_alone(tmp_path):
    (tmp_path / "tree").write_text("not a database" * 100)
    with pytest.raises(StoreUnavailableError, match="tree: file is not a database"):
        asyncio.run(on_file(tmp_path / "tree").connect())
    assert (tmp_path / "tree").read_text() == "not a database" * 100


def test_a_file_from_a_newer_release_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "tree")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(StoreUnavailableError, match="needs a newer klamm"):
        asyncio.run(on_file(tmp_path / "tree").connect())
