"""One run of a test's broker, from a start to a stop or a crash.

A test's brokers share a process, so a crash cannot be `kill -9`. Instead each run gets a real host
and a way into the metadata store, and `revoke` takes both away. Its sockets close, its session
ends, and any task that touches the disk is cancelled, so it writes nothing on its way out.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast
from weakref import WeakSet

from controller.store import StoreSession, ZnodeStore
from host.disk import Disk
from host.network import Address, Tls
from host.real import real_host
from host.real.channel import SocketChannel
from host.real.disk import RealDisk
from host.real.network import Opener, RealListener, RealNetwork, RealSecureNetwork
from klamm._testbed.clock import MovableClock

T = TypeVar("T")


class Incarnation:
    """The host of one run, and its `ZnodeStore`, which passes calls on to the shared store."""

    def __init__(self, store: ZnodeStore, clock: MovableClock) -> None:
        self.held = ExitStack()  # closes its listeners and releases its locks
        self.open: WeakSet[SocketChannel | _RevocableFile] = WeakSet()
        self._store = store
        self._sessions: list[StoreSession] = []
        self._threads = ThreadPoolExecutor(4)
        self._revoked = False
        host = real_host()
        disk = cast(Disk, _RevocableDisk(_UnsyncedDisk(self._blocking), self))
        network = _RevocableNetwork(self, host.tasks)
        host = replace(
            host, clock=clock, ahead_ms=lambda: clock.ahead_ms, written_ms=clock.written_ms
        )
        self.host = replace(host, network=network, disk=disk, blocking=self._blocking)

    async def connect(self) -> StoreSession:
        self.check()
        self._sessions.append(await self._store.connect())
        return self._sessions[-1]

    async def close(self) -> None:
        """The store is shared, and outlives its brokers."""

    def check(self) -> None:
        """Cancel the calling task if this run is over."""
        if self._revoked:
            raise asyncio.CancelledError

    async def revoke(self) -> None:
        """End this run. When this returns, nothing of it runs, and the next run may begin."""
        self._revoked = True
        for each in list(self.open):
            each.close()
        self.held.close()
        for session in self._sessions:
            await session.close()
        await self.host.tasks.close()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def _blocking(self, work: Callable[[], T], /) -> T:
        self.check()
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)


class _RevocableNetwork(RealNetwork):
    def __init__(self, incarnation: Incarnation, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._incarnation = incarnation
        self._open = partial(self._open_channel, self._open)

    def secured(self, tls: Tls) -> RealSecureNetwork:
        return _RevocableSecureNetwork(self._incarnation, self._tasks, tls)

    async def listen(self, address: Address) -> RealListener:
        listener = await super().listen(address)
        self._incarnation.held.callback(listener.close)
        return listener

    def _open_channel(self, opener: Opener, *arguments: Any) -> None:
        self._incarnation.check()
        self._incarnation.open.add(cast(SocketChannel, opener(*arguments)))


class _RevocableSecureNetwork(_RevocableNetwork, RealSecureNetwork):
    """The same, under TLS."""


class _UnsyncedDisk(RealDisk):
    def sync(self, path: str) -> None:
        """A test's data need not survive a power loss, and waiting for the device is slow."""

    sync_directory = write_back = sync


class _Revocable:
    """Passes every call on to a real object, until the run is over."""

    def __init__(self, real: Any, incarnation: Incarnation) -> None:
        self._real = real
        self._incarnation = incarnation

    def __getattr__(self, name: str) -> Any:
        self._incarnation.check()
        return getattr(self._real, name)


class _RevocableFile(_Revocable):
    async def sync(self) -> None:
        self._incarnation.check()

    def prepare_sync(self) -> Callable[[], None]:
        self._incarnation.check()
        return lambda: None

    def close(self) -> None:
        self._real.close()


class _RevocableDisk(_Revocable):
    def open(self, path: str, *, create: bool = False) -> _RevocableFile:
        self._incarnation.check()
        file = _RevocableFile(self._real.open(path, create=create), self._incarnation)
        self._incarnation.open.add(file)
        return file

    def lock(self, path: str) -> Callable[[], None]:
        self._incarnation.check()
        release: Callable[[], None] = self._real.lock(path)
        self._incarnation.held.callback(release)
        return release
