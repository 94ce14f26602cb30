"""The store in ZooKeeper. Kafka's class is ZooKeeperClient. No other package imports kazoo.

A session outlives its connections: when one breaks, it opens another with the same id and password,
for as long as that takes. Only ZooKeeper can say that the session has expired, since a restarted
server gives every session that it knew a fresh timeout.
"""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from kazoo.exceptions import KazooException, NoAuthError, UnimplementedError

from common.backoff import Backoff
from controller.store import StoreUnavailableError, check_size
from controller.store.digest import DigestConfig
from controller.store.operations import Znode, ZnodeOperation
from controller.store.paths import check_paths, is_legal
from controller.store.zookeeper import access, multi_read, requests, setup
from controller.store.zookeeper.address import Ensemble, parse_ensemble
from controller.store.zookeeper.link import LinkLostError, ZooKeeperLink

T = TypeVar("T")


log = logging.getLogger(__name__)


class ZooKeeperStore:
    """A `ZnodeStore` on the ensemble that `zookeeper.connect` names."""

    def __init__(
        self,
        connect: str,
        session_timeout_ms: int,
        connection_timeout_ms: int,
        digest: DigestConfig | None = None,
    ) -> None:
        """Raises ConfigError for a malformed `connect`."""
        self._ensemble = parse_ensemble(connect, digest)
        self._must_lock = self._ensemble.digest.set_acl
        self._session_timeout_s = session_timeout_ms / 1000
        self._connection_timeout_ms = connection_timeout_ms
        self._sessions: list[ZooKeeperSession] = []

    async def connect(self) -> "ZooKeeperSession":
        """Open a session. With `zookeeper.set.acl`, the first one also locks existing znodes."""
        session = await self.connect_without_locking()
        if self._must_lock:
            try:
                await session.lock_existing()
            except BaseException:
                await session.close()
                raise
            self._must_lock = False
        return session

    async def connect_without_locking(self) -> "ZooKeeperSession":
        """Open a session, and change no znode's ACL, whatever `zookeeper.set.acl` says."""
        servers, _, digest = self._ensemble
        trouble, backoff = "no answer", Backoff()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._connection_timeout_ms / 1000):
                while True:
                    link = ZooKeeperLink(servers, digest, self._session_timeout_s, None)
                    try:
                        return await self._begin_session(link)
                    except LinkLostError:
                        await backoff.wait()
                    finally:
                        trouble = link.sockets.trouble
        raise StoreUnavailableError(
            f"cannot reach ZooKeeper at {self._ensemble} within {self._connection_timeout_ms} ms "
            f"({trouble}): check that it runs, and zookeeper.connect"
        )

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions))

    async def _begin_session(self, link: ZooKeeperLink) -> "ZooKeeperSession":
        try:
            await link.open()
            if not self._sessions:
                await setup.check_one_ensemble(self._ensemble, link)
            await setup.create_chroot(self._ensemble, link)
            await self._lock_if_tree_is_locked(link)
        except BaseException as error:
            link.drop("abandoned")
            if isinstance(error, KazooException):
                raise _unavailable(self._ensemble, error) from error
            raise
        session = ZooKeeperSession(self._ensemble, self._session_timeout_s, link)
        self._sessions = [*(each for each in self._sessions if not each.ended.is_set()), session]
        return session

    async def _lock_if_tree_is_locked(self, link: ZooKeeperLink) -> None:
        """Act as with `zookeeper.set.acl` in a locked tree, so that it gains no open znode."""
        digest = self._ensemble.digest
        if digest.username and not digest.set_acl and await access.is_locked(self._ensemble, link):
            log.warning("The znodes are locked, so new ones are too, as with zookeeper.set.acl")
            locking = DigestConfig(digest.given | {"zookeeper.set.acl": "true"})
            self._ensemble = self._ensemble._replace(digest=locking)


class ZooKeeperSession:
    """A `StoreSession` with ZooKeeper, which uses one `ZooKeeperLink` after another."""

    def __init__(self, ensemble: Ensemble, timeout_s: float, link: ZooKeeperLink) -> None:
        assert link.credentials
        self.id = link.credentials[0]
        self.ended = asyncio.Event()
        self._credentials = link.credentials
        self._ensemble = ensemble
        self._asked_timeout_s = timeout_s
        self._link = link
        self._reads_many: bool | None = None  # whether the server has multiRead, once known
        self._changed = asyncio.Event()  # set when there is a new link, or the session ends
        self._reconnecting = asyncio.create_task(self._stay_connected())

    @property
    def granted_timeout_ms(self) -> int:
        return round(self._link.timeout_s * 1000)

    @property
    def connected(self) -> bool:
        return not (self.ended.is_set() or self._link.lost.is_set())

    async def get(
        self, paths: Sequence[str], watch: asyncio.Event | None = None
    ) -> list[Znode | None]:
        legal = list(filter(is_legal, paths))
        absolute = list(map(self._ensemble.absolute, legal))
        nodes = await self._run(partial(self._get, absolute, watch))
        return list(map(dict(zip(legal, nodes, strict=True)).get, paths))

    async def _get(
        self, paths: Sequence[str], watch: asyncio.Event | None, link: ZooKeeperLink
    ) -> list[Znode | None]:
        """Read znodes with multiRead where they are many and unwatched, and else one by one."""
        if watch or len(paths) < multi_read.PATHS_PER_REQUEST or self._reads_many is False:
            return await requests.get(paths, watch, link)
        try:
            nodes = await requests.get_many(paths, link)
        except (LinkLostError, UnimplementedError) as error:
            if not self._reads_many or isinstance(error, UnimplementedError):
                self._reads_many = False
                link.drop("it refused a multiRead")  # as a server before 3.6 does, and hangs up
            raise LinkLostError from None
        self._reads_many = True
        return nodes

    async def children(self, path: str, watch: asyncio.Event | None = None) -> list[str]:
        if not is_legal(path):
            return []
        return await self._run(partial(requests.children, self._ensemble.absolute(path), watch))

    async def catch_up(self) -> None:
        await self._run(requests.catch_up)

    async def multi(self, operations: Sequence[ZnodeOperation]) -> None:
        check_size(operations)
        check_paths(operations)
        await self._run(partial(requests.multi, operations, self._ensemble), repeatable=False)

    async def lock_existing(self) -> None:
        await self._run(partial(access.lock_existing, self._ensemble))

    async def close(self) -> None:
        self._reconnecting.cancel()
        self._end()
        await self._link.end_session()

    async def _run(
        self, request: Callable[[ZooKeeperLink], Awaitable[T]], repeatable: bool = True
    ) -> T:
        """Make a request, and repeat it on the next link if this one breaks and it is a read.

        It waits for a link for one session timeout in all, and then raises StoreUnavailableError.
        """
        deadline = None
        while not self.ended.is_set():
            if self._link.lost.is_set():
                deadline = deadline or asyncio.get_running_loop().time() + self._link.timeout_s
                await self._wait_for_link(deadline)
                continue
            try:
                return await request(self._link)
            except LinkLostError:
                if not repeatable:
                    cause = f"ZooKeeper at {self._ensemble} did not answer a write"
                    raise StoreUnavailableError(cause) from None
            except KazooException as error:
                raise _unavailable(self._ensemble, error) from error
        raise StoreUnavailableError("the session with ZooKeeper has ended")

    async def _wait_for_link(self, deadline: float) -> None:
        try:
            async with asyncio.timeout_at(deadline):
                await self._changed.wait()
        except TimeoutError:
            raise StoreUnavailableError(f"cannot reach ZooKeeper at {self._ensemble}") from None

    async def _stay_connected(self) -> None:
        """Replace each link that breaks, until the session has expired or is closed."""
        try:
            while True:
                await self._link.lost.wait()
                if self._link.loop_hung:
                    log.warning("Gave up the ZooKeeper session: this process hung past its timeout")
                    return
                server, cause = self._link.sockets.server, self._link.cause
                log.warning("Lost the connection to ZooKeeper at %s: %s", server, cause)
                link = await self._reconnect()
                if link.credentials != self._credentials:
                    log.warning("ZooKeeper is back, and the session has expired")
                    self._end()
                    await link.end_session()
                    return
                log.info("ZooKeeper is back at %s, with the same session", link.sockets.server)
                self._link = link
                self._changed.set()
                self._changed = asyncio.Event()
        except asyncio.CancelledError:
            if not self.ended.is_set():  # the loop is shutting down
                self._link.drop("abandoned")
            raise
        finally:
            self._end()

    async def _reconnect(self) -> ZooKeeperLink:
        """Try the servers until one answers. If the session has expired, it gives a new one."""
        servers = self._ensemble.servers
        link, backoff = self._link, Backoff()
        while True:
            # The server that failed us last is the last to be tried.
            if link.sockets.server in servers:
                after = servers.index(link.sockets.server) + 1
                servers = servers[after:] + servers[:after]
            link = ZooKeeperLink(
                servers, self._ensemble.digest, self._asked_timeout_s, self._credentials
            )
            try:
                async with asyncio.timeout(2 * self._link.timeout_s):
                    await link.open()
                return link
            except BaseException as error:
                link.drop("abandoned")
                if not isinstance(error, TimeoutError | LinkLostError | KazooException):
                    raise
            await backoff.wait()

    def _end(self) -> None:
        self.ended.set()
        self._changed.set()


def _unavailable(ensemble: Ensemble, error: Exception) -> StoreUnavailableError:
    if isinstance(error, NoAuthError):
        return StoreUnavailableError(
            f"ZooKeeper at {ensemble} denies access to its znodes: "
            "check zookeeper.digest.username and zookeeper.digest.password"
        )
    # Kazoo's errors have no text, so a name like NotReadOnlyCallError is made into words.
    words = re.findall("[A-Z][a-z]+", type(error).__name__.removesuffix("Error"))
    cause = " ".join(words).lower()
    return StoreUnavailableError(f"ZooKeeper at {ensemble} has refused a request ({cause})")
