"""The embedded store at the far end of a network, behaving as ZooKeeper does behind our adapter.

A session expires when the server has not heard from it for its timeout, and its owner learns of
that only on reconnecting. A broken connection fires and drops every watch, repeats the reads
that were under way, and leaves the outcome of writes unknown.
"""

import asyncio
from contextlib import suppress

from controller.store import RefusedError, StoreUnavailableError, check_size
from controller.store.embedded import EmbeddedStore
from controller.store.paths import check_paths

MACHINE = "store"
TIMEOUT_S = 3.0


def _at_once(coroutine):
    """Without a file, the embedded store never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("The embedded store waited")


class Server:
    def __init__(self, wires, random, timeout_s=TIMEOUT_S):
        self.timeout_s = timeout_s
        self.tick_s = timeout_s / 6
        self.wires = wires
        self.random = random
        self.embedded = EmbeddedStore()
        self.sessions = {}
        self.loss = 0  # the chance that a connection breaks over a call
        self.on_change = lambda: None

    def reaches(self, machine):
        return self.wires.passes(machine, MACHINE) and self.wires.passes(MACHINE, machine)

    def lose_data(self):
        for session in list(self.sessions):
            self.expire(session)
        self.embedded = EmbeddedStore()

    def expire(self, session):
        if self.sessions.pop(session, None):
            _at_once(self.embedded.end(session.remote))
            self.on_change()


class Store:
    """One process's `controller.store.Store`."""

    def __init__(self, server, process):
        self._server = server
        self._process = process

    async def connect(self):
        for _ in range(20):
            await asyncio.sleep(self._server.wires.delay_s(self._process.machine, MACHINE))
            if self._server.reaches(self._process.machine):
                return Session(self._server, self._process)
            await asyncio.sleep(self._server.tick_s)
        raise StoreUnavailableError("cannot reach the store")

    async def close(self):
        """Its owner closes each session."""


class _Watch:
    def __init__(self, connection, event):
        self._connection = connection
        self._event = event

    def set(self):
        self._connection.reply(self._event.set)


class _Connection:
    """Calls arrive in order, and so do replies and the news of watches."""

    def __init__(self, wires, process):
        self.broken = False
        self.watches = {}
        self.calls = {}
        self._wires = wires
        self._process = process
        self._up_s = self._down_s = 0

    def request(self, serve):
        wires = self._wires
        delay_s = wires.delay_s(self._process.machine, MACHINE)
        self._up_s = max(self._up_s, wires.loop.now + delay_s)
        wires.loop.call_at(self._up_s, serve, context=wires.loop.outside)

    def reply(self, receive):
        wires = self._wires
        delay_s = wires.delay_s(MACHINE, self._process.machine)
        self._down_s = max(self._down_s, wires.loop.now + delay_s)
        wires.loop.call_at(
            self._down_s, lambda: self.broken or receive(), context=self._process.context
        )

    def drop(self):
        self.broken = True
        for event in (*self.watches, *self.calls):
            event.set()


class Session:
    granted_timeout_ms = 0

    def __init__(self, server, process):
        self.remote = _at_once(server.embedded.connect())
        self.id = self.remote.id
        self.ended = asyncio.Event()
        self.process = process
        self._server = server
        self._loop = server.wires.loop
        self._connection = _Connection(server.wires, process)
        self._heard_s = self._loop.now
        server.sessions[self] = True
        process.later(self._server.tick_s, self._ping)
        server.wires.later(self._server.tick_s, self._judge)

    @property
    def connected(self):
        return not (self.ended.is_set() or self._connection.broken)

    async def get(self, paths, watch=None):
        return await self._call(lambda remote: self.remote.get(paths, remote), watch)

    async def children(self, path, watch=None):
        return await self._call(lambda remote: self.remote.children(path, remote), watch)

    async def catch_up(self):
        await self._call(lambda _: self.remote.catch_up())

    async def multi(self, operations):
        check_size(operations)
        check_paths(operations)

        async def write(_):
            await self._server.embedded.write(self.remote, operations)
            self._server.on_change()

        await self._call(write, repeatable=False)

    async def close(self):
        connection = self._connection
        if not connection.broken and self._server.reaches(self.process.machine):
            connection.request(lambda: self._server.expire(self))
        self.ended.set()
        connection.drop()
        await asyncio.sleep(0.005)

    async def _call(self, work, watch=None, repeatable=True):
        deadline_s = self._loop.now + self._server.timeout_s
        while not self.ended.is_set():
            if (connection := self._connection).broken:
                if self._loop.now > deadline_s:
                    break
                await asyncio.sleep(0.05)
            elif outcome := await self._attempt(connection, work, watch):
                if isinstance(outcome[0], RefusedError):
                    raise outcome[0]
                return outcome[0]
            elif not repeatable:
                break
        await asyncio.sleep(0)
        raise StoreUnavailableError("the store did not answer")

    async def _attempt(self, connection, work, watch):
        """A list with the result, or an empty one if the connection broke."""
        server, answered, outcome = self._server, asyncio.Event(), []
        remote = watch and connection.watches.setdefault(watch, _Watch(connection, watch))
        fate = server.random.random()

        def serve():
            result = []
            if fate >= server.loss / 2 and server.wires.passes(self.process.machine, MACHINE):
                with suppress(StoreUnavailableError):
                    try:
                        result.append(_at_once(work(remote)))
                    except RefusedError as error:
                        result.append(error)
            if not server.reaches(self.process.machine):
                self.process.later(self._server.timeout_s / 2, connection.drop)
            elif result and fate >= server.loss:
                connection.reply(lambda: (outcome.extend(result), answered.set()))
            else:
                connection.reply(connection.drop)

        connection.calls[answered] = None
        connection.request(serve)
        try:
            await answered.wait()
        finally:
            del connection.calls[answered]
        return outcome

    def _ping(self):
        if self.ended.is_set():
            return
        if not self._server.reaches(self.process.machine):
            self._connection.drop()
        elif self.remote.ended.is_set():
            self.ended.set()
            self._connection.drop()
        else:
            self._heard_s = self._loop.now
            if self._connection.broken:
                self._connection = _Connection(self._server.wires, self.process)
        self.process.later(self._server.tick_s, self._ping)

    def _judge(self):
        if MACHINE in self._server.wires.dark:
            self._heard_s = self._loop.now  # a restarted server gives every session a fresh timeout
        if self._loop.now - self._heard_s > self._server.timeout_s:
            self._server.expire(self)
        elif self in self._server.sessions:
            self._server.wires.later(self._server.tick_s, self._judge)
