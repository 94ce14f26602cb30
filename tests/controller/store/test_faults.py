"""The ZooKeeper store against a real server, behind a network that fails."""

import asyncio
import logging
import shutil
import threading
import time
import uuid
from contextlib import asynccontextmanager, suppress

import pytest
from kazoo.client import KazooClient
from kazoo.security import make_acl

from common.settings import ConfigError
from controller.store import StoreUnavailableError
from controller.store.operations import Create, Put
from controller.store.zookeeper import ZooKeeperStore
from controller.store.zookeeper.address import parse_ensemble
from tests.harness.ports import free_port
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

LONG_MS = 30_000


class Proxy:
    """Passes bytes on, except in the directions that are `muted`. A muted side hears no close."""

    def __init__(self, port):
        self.muted = set()
        self.connections = 0
        self.address = f"127.0.0.1:{free_port()}"
        self._port = port
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, *self.address.split(":"))
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    def partition(self):
        self.muted = {"requests", "replies"}

    def heal(self):
        self.muted = set()
        self.cut()

    async def _serve(self, reader, writer):
        self.connections += 1
        self._writers.append(writer)
        with suppress(asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
            self._writers.append(far_writer)
            await asyncio.gather(
                self._pump(reader, far_writer, "requests"),
                self._pump(far_reader, writer, "replies"),
            )

    async def _pump(self, reader, writer, direction):
        with suppress(OSError):
            while data := await reader.read(65536):
                if direction not in self.muted:
                    writer.write(data)
        if direction not in self.muted:
            writer.close()


@asynccontextmanager
async def session_on(connect, timeout_ms=LONG_MS):
    store = ZooKeeperStore(connect, timeout_ms, LONG_MS)
    try:
        async with asyncio.timeout(90):
            yield await store.connect()
    finally:
        await store.close()


@pytest.fixture
def chroot():
    return f"/{uuid.uuid4()}"


@pytest.fixture
def run(zookeeper, chroot):
    """Calls a scenario with a proxy, a session through it that owns /mine, and a direct one."""

    async def main(scenario, timeout_ms):
        async with (
            Proxy(zookeeper.port) as proxy,
            session_on(zookeeper.address + chroot) as witness,
            session_on(proxy.address + chroot, timeout_ms) as session,
        ):
            await session.multi([Create("/mine", ephemeral=True)])
            await scenario(proxy, session, witness)

    return lambda timeout_ms=LONG_MS: lambda scenario: asyncio.run(main(scenario, timeout_ms))


@pytest.fixture
def kazoo(zookeeper):
    client = KazooClient(zookeeper.address)
    client.start()
    yield client
    client.stop()
    client.close()


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    """Another server, which grants every session two seconds."""
    limits = {"minSessionTimeout": 2000, "maxSessionTimeout": 2000}
    with ZooKeeper(tmp_path_factory.mktemp("strict"), limits) as server:
        yield server


async def until(session, path, holds):
    while not holds((await session.get([path], changed := asyncio.Event()))[0]):
        await changed.wait()


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("zk", "zk:2181"),
        (" a:1, B.example.:2 ,[::1]:3/", "a:1,b.example.:2,[::1]:3"),
        ("zk_1,10.0.0.2:2182/one/two", "zk_1:2181,10.0.0.2:2182/one/two"),
    ],
)
def test_a_connect_string_names_servers_and_a_chroot(text, meant):
    assert str(parse_ensemble(text)) == meant


@pytest.mark.parametrize(
    "text",
    [
        *("", "/a", "a,", ":1", "a:", "a:x", "a:0", "a:65536", "a b", "a..b", "::1", "zk://a:1"),
        *("a/b/", "a//b", "a/..", "a:1/x,b:1/x", "a/" + "x" * 200, "x" * 64),
    ],
)
def test_a_malformed_connect_string_is_refused(text):
    with pytest.raises(ConfigError, match=r"for zookeeper\.connect"):
        ZooKeeperStore(text, 1000, 1000)


def test_connecting_gives_up_with_the_cause_and_leaves_no_thread():
    before = set(threading.enumerate())
    address = f"127.0.0.1:{free_port()}"
    with pytest.raises(StoreUnavailableError, match=rf"{address} within 1000 ms .*refused"):
        asyncio.run(ZooKeeperStore(address, 6000, 1000).connect())
    eventually(lambda: set(threading.enumerate()) <= before)


def test_empty_data_is_null_in_zookeeper(run, kazoo, chroot):
    @run()
    async def _(proxy, session, witness):
        await session.multi([Create("/a"), Create("/b", b"x"), Put("/b", b"")])

    assert [kazoo.get(chroot + path)[0] for path in ("", "/a", "/b")] == [None] * 3


def test_a_write_that_an_acl_forbids_is_reported(zookeeper, kazoo, chroot):
    async def main():
        async with session_on(zookeeper.address + chroot) as session:
            with pytest.raises(StoreUnavailableError, match="denies access to its znodes"):
                await session.multi([Create("/a")])

    kazoo.create(chroot, acl=[make_acl("world", "anyone", read=True)])
    asyncio.run(main())


def test_a_break_fires_all_watches_and_logs_two_lines(run, caplog):
    caplog.set_level(logging.INFO)

    @run()
    async def _(proxy, session, witness):
        await session.get(["/mine"], present := asyncio.Event())
        await session.get(["/other"], missing := asyncio.Event())
        await session.children("/", listing := asyncio.Event())
        proxy.cut()
        await asyncio.gather(present.wait(), missing.wait(), listing.wait())
        present.clear()
        assert (await session.get(["/mine"], present))[0].owner == session.id
        await witness.multi([Put("/mine", b"x")])
        await present.wait()

    assert [line.split(" at ")[0] for line in caplog.messages] == [
        "Lost the connection to ZooKeeper",
        "ZooKeeper is back",
    ]


def test_reads_under_way_survive_a_break(run):
    @run()
    async def _(proxy, session, witness):
        proxy.muted = {"replies"}
        reads = asyncio.gather(*(session.get(["/mine"] * 100) for _ in range(10)))
        await witness.catch_up()
        proxy.heal()
        assert [node.owner for nodes in await reads for node in nodes] == [session.id] * 1000
        assert proxy.connections == 2


def test_a_write_whose_reply_is_lost_is_unknown_and_not_repeated(run):
    @run()
    async def _(proxy, session, witness):
        proxy.muted = {"replies"}
        write = asyncio.create_task(session.multi([Put("/mine", b"x")]))
        await until(witness, "/mine", lambda node: node.version)
        proxy.heal()
        with pytest.raises(StoreUnavailableError):
            await write
        assert (await session.get(["/mine"]))[0].version == 1


def test_a_busy_session_notices_a_silent_partition_and_then_its_expiry(run):
    @run(1500)
    async def _(proxy, session, witness):
        await session.get(["/mine"], watch := asyncio.Event())
        proxy.partition()
        calls = []
        while not watch.is_set():
            calls.append(asyncio.create_task(session.multi([Put("/mine", b"x")])))
            await asyncio.sleep(0.02)
        # More than kazoo could queue without blocking the loop.
        calls += [asyncio.create_task(session.get(["/mine"])) for _ in range(1000)]
        failures = await asyncio.gather(*calls, return_exceptions=True)
        assert set(map(type, failures)) == {StoreUnavailableError}
        await until(witness, "/mine", lambda node: node is None)
        assert not session.ended.is_set()
        proxy.heal()
        await session.ended.wait()


def test_a_session_moves_from_a_silent_server_to_another(zookeeper, chroot):
    async def main():
        async with Proxy(zookeeper.port) as one, Proxy(zookeeper.port) as two:
            dead = f"127.0.0.1:{free_port()}"
            async with session_on(f"{one.address},{dead},{two.address}{chroot}", 4000) as session:
                await session.multi([Create("/mine", ephemeral=True)])
                used, spare = (
                    (one, two) if str(session._link.sockets.server) == one.address else (two, one)
                )
                one.connections = two.connections = 0
                # The server still hears it, so a close sent by the old client would arrive.
                used.muted = {"replies"}
                assert (await session.get(["/mine"]))[0].owner == session.id
                assert (used.connections, spare.connections) == (0, 1)

    asyncio.run(main())


def test_servers_that_each_run_alone_are_refused(zookeeper, strict, kazoo, chroot):
    async def main():
        async with session_on(f"{zookeeper.address},{strict.address}{chroot}"):
            pass

    with pytest.raises(ConfigError, match="not servers of one ensemble"):
        asyncio.run(main())
    assert not kazoo.exists(chroot)


@pytest.mark.parametrize("below", ["/made", "/new/deeper"])
def test_a_chroot_needs_no_right_to_read_its_parents(zookeeper, kazoo, chroot, below):
    async def main():
        async with session_on(f"{zookeeper.address}{chroot}/tenants{below}") as session:
            await session.multi([Create("/a", b"x")])
            assert (await session.get(["/a"]))[0].data == b"x"

    kazoo.create(f"{chroot}/tenants/made", makepath=True)
    kazoo.set_acls(f"{chroot}/tenants", [make_acl("world", "anyone", create=below != "/made")])
    kazoo.set_acls(chroot, [make_acl("world", "anyone")])
    asyncio.run(main())


def test_a_chroot_that_cannot_be_created_is_named(zookeeper, kazoo, chroot):
    kazoo.create(chroot, acl=[make_acl("world", "anyone", read=True)])
    with pytest.raises(ConfigError, match=f"{chroot}/a/b .* under {chroot}\\. "):
        asyncio.run(ZooKeeperStore(f"{zookeeper.address}{chroot}/a/b", LONG_MS, LONG_MS).connect())


def test_a_hang_is_timed_by_a_granted_timeout_that_is_shorter(strict, caplog):
    async def main():
        async with session_on(strict.address, 3_600_000) as session:
            assert session.granted_timeout_ms == 2000
            eventually(lambda: session._link.loop_hung)  # blocks the loop
            await session.ended.wait()

    asyncio.run(main())
    assert "hung" in caplog.text


def test_a_hang_is_timed_by_a_granted_timeout_that_is_longer(strict):
    async def main():
        async with session_on(strict.address, 200) as session:
            time.sleep(0.6)
            assert await session.children("/")
            assert (session.connected, session.granted_timeout_ms) == (True, 2000)

    asyncio.run(main())


def test_an_idle_session_keeps_its_connection(run):
    @run(2000)
    async def _(proxy, session, witness):
        await session.get(["/mine"], watch := asyncio.Event())
        await asyncio.sleep(2.5)
        assert (watch.is_set(), proxy.connections) == (False, 1)


def test_a_hung_loop_gives_up_its_session(zookeeper, kazoo, chroot, caplog):
    async def main():
        async with session_on(zookeeper.address + chroot, 1500) as session:
            await session.multi([Create("/mine", ephemeral=True)])
            eventually(lambda: not kazoo.exists(f"{chroot}/mine"))  # blocks the loop
            await session.ended.wait()

    asyncio.run(main())
    assert "hung" in caplog.text


def test_a_session_outlives_a_long_outage_but_not_the_loss_of_the_data(tmp_path):
    async def main(server):
        async with session_on(server.address, 3000) as session:
            await session.multi([Create("/mine", ephemeral=True)])
            server.kill()
            began = time.monotonic()
            with pytest.raises(StoreUnavailableError, match="cannot reach"):
                await session.get(["/mine"])
            assert time.monotonic() - began >= 3
            await asyncio.to_thread(server.start)
            assert (await session.get(["/mine"]))[0].owner == session.id

            server.kill()
            shutil.rmtree(server.data)
            await asyncio.to_thread(server.start)
            await session.ended.wait()

    with ZooKeeper(tmp_path) as server:
        asyncio.run(main(server))
