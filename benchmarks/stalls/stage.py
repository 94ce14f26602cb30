"""What the cases of the stalls benchmark share: their list, their servers, and the measuring.

    @case("abort-backlog", size=100_000)
    def abort_backlog(stage: Stage, aborts: int) -> None:
        '''A read_committed fetch of 1 KB, with many aborts later in the log.'''
        broker = stage.broker()
        write_aborts(broker.data, aborts)
        broker.start()
        with stage.watch(broker):
            fetch(broker)

A case checks that its event has really happened, and may add rows of its own to `stage.figures`.
"""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, TypeAlias

import psutil

from benchmarks.frame import Figures, cpu_s
from benchmarks.stalls import quiet_client
from tests.harness.ports import free_port
from tests.harness.servers.broker import Broker
from tests.harness.servers.zookeeper import ZooKeeper

LONGEST_WAIT = "CPU in the longest wait, ms"
TOTAL = "CPU in all, s"
LOST_SESSIONS = "sessions lost"
_SESSION_ENDED = "The session with the metadata store has ended"

Play: TypeAlias = Callable[["Stage", int], None]


class Case(NamedTuple):
    play: Play
    size: int
    most_times: int  # 1 if ten times the size is past a limit, or too much for a small machine


CASES: dict[str, Case] = {}


def case(name: str, size: int, *, ten_times: bool = True) -> Callable[[Play], Play]:
    def add(play: Play) -> Play:
        assert name not in CASES, name
        CASES[name] = Case(play, size, 10 if ten_times else 1)
        return play

    return add


class Stage:
    """The servers of one play of a case. `close` kills them."""

    def __init__(self, directory: Path, scale: float = 1) -> None:
        self.directory = directory
        self.scale = scale  # for amounts other than the case's size, which is scaled already
        self.figures: Figures = {}
        self._running = ExitStack()
        self._zookeeper: ZooKeeper | None = None
        self._count = 0

    def close(self) -> None:
        self._running.close()

    def zookeeper(self) -> ZooKeeper:
        """Return the stage's ZooKeeper, which is started at the first call."""
        if not self._zookeeper:
            self._zookeeper = ZooKeeper(self.directory / "zookeeper")
            self._running.callback(self._zookeeper.kill)
            self._zookeeper.start()
        return self._zookeeper

    def broker(
        self, properties: Mapping[str, object] | None = None, *, in_cluster: bool = False
    ) -> Broker:
        """Return a broker that has an HTTP port and has not been started. Ids count from 1."""
        self._count += 1
        given: dict[str, object] = {"broker.id": self._count, "http.port": free_port()}
        if in_cluster:
            given["zookeeper.connect"] = self.zookeeper().address
        broker = Broker(self.directory / f"broker-{self._count}", {**given, **(properties or {})})
        self._running.callback(broker.kill)
        return broker

    @contextmanager
    def watch(self, *brokers: Broker, health: bool = False) -> Iterator[None]:
        """Measure brokers, which must have been launched, during the block.

        With several brokers or blocks, the longest wait is the worst of all, and CPU times add up.
        The quiet client sends ApiVersions. With `health` it asks for /health instead, which a
        broker answers while it starts and stops. A broker may end within the block, but must not
        have been waited for (`stop` and `kill` do that), or its last CPU time cannot be read.
        """
        logged = [broker.log_path.stat().st_size for broker in brokers]
        before_s = cpu_s(brokers)
        with ExitStack() as watching:
            for broker in brokers:
                watching.enter_context(self._quiet_client(broker, health))
            yield
            self._add(TOTAL, cpu_s(brokers) - before_s)
        for broker, start in zip(brokers, logged, strict=True):
            if "zookeeper.connect" in broker.properties:
                self._add(LOST_SESSIONS, broker.log_text(start).count(_SESSION_ENDED))

    def _add(self, row: str, amount: float) -> None:
        self.figures[row] = self.figures.get(row, 0) + amount

    @contextmanager
    def _quiet_client(self, broker: Broker, health: bool) -> Iterator[None]:
        """Run the client in a process of its own, so that the case's own work cannot delay it."""
        self.figures.setdefault(LONGEST_WAIT, 0)
        port = int(broker.properties["http.port"]) if health else broker.port
        ours, theirs = multiprocessing.Pipe()
        arguments = theirs, broker.pid, port, health
        client = multiprocessing.get_context("fork").Process(
            None, quiet_client.run, None, arguments
        )
        client.start()
        theirs.close()
        try:
            ours.recv()  # it has had its first answer
            yield
            ours.send("stop")
            self.figures[LONGEST_WAIT] = max(self.figures[LONGEST_WAIT], ours.recv() * 1000)
        finally:
            client.kill()
            client.join()


def wait_for_exit(broker: Broker) -> None:
    """Wait until a broker that was told to stop has ended, and leave its CPU time readable."""
    while psutil.Process(broker.pid).status() != psutil.STATUS_ZOMBIE:
        time.sleep(0.02)
