"""Runs the processes of `klamm cluster`: ZooKeeper starts first and stops last.

Every process runs in the data directory, and is configured by a file that each run writes there.
"""

import asyncio
import fcntl
import os
import shlex
import signal
import socket
import sys
from collections.abc import Awaitable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from common import properties
from klamm import __version__
from klamm.cli.cluster.processes import ChildProcess, ProcessGroup, say, stop

HOST = "127.0.0.1"
START_TIMEOUT_S = 60  # ZooKeeper's; a broker may need any time to recover its logs
STOP_TIMEOUT_S = 60

# The properties that --override may not set.
_OURS = (
    "broker.id",
    "listeners",
    "log.dir",
    "log.dirs",
    "zookeeper.connect",
    "schema.registry.port",
)


class ClusterError(Exception):
    """The cluster cannot start or go on. The message is one sentence for a person."""


@dataclass
class ClusterLayout:
    """Where a local cluster keeps its data and listens, and the properties that say so."""

    data: Path
    ports: range  # one for each broker, in the order of their ids
    zookeeper_port: int | None
    overrides: Sequence[str]
    recover: bool = False  # whether ZooKeeper's data is to be rebuilt from the brokers'
    registry_port: int | None = None  # on the first broker
    console_port: int | None = None  # on the first broker, unless an override gives each one

    def __post_init__(self) -> None:
        if self.ports[-1] > 65535:
            raise ClusterError(f"{len(self.ports)} brokers need more ports than --port leaves")
        if self.zookeeper_port in self.ports:
            raise ClusterError(f"--zookeeper-port {self.zookeeper_port} is a broker's port")
        for override in self.overrides:
            if (name := override.partition("=")[0].strip()) in _OURS:
                raise ClusterError(f"{name} cannot be overridden: the cluster sets it")
            if name == "http.port":
                self.console_port = None

    def broker_properties(self, broker_id: int) -> dict[str, object]:
        replicas = min(3, len(self.ports))
        http = {"schema.registry.port": self.registry_port, "http.port": self.console_port}
        return {
            **{name: port for name, port in http.items() if broker_id == 1 and port is not None},
            "broker.id": broker_id,
            "listeners": f"PLAINTEXT://{HOST}:{self.ports[broker_id - 1]}",
            "log.dirs": f"broker-{broker_id}",
            "zookeeper.connect": f"{HOST}:{self.zookeeper_port}",
            "default.replication.factor": replicas,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": max(1, replicas - 1),
        }

    def zookeeper_properties(self) -> dict[str, object]:
        return {
            "dataDir": "./zookeeper",
            "clientPort": self.zookeeper_port,
            "clientPortAddress": HOST,
            "admin.enableServer": "false",
            "tickTime": 200,  # sessions expire on a tick
            "maxSessionTimeout": 60_000,
            "maxClientCnxns": 0,
            "autopurge.purgeInterval": 1,
        }


def run_cluster(layout: ClusterLayout, zookeeper_command: Sequence[str]) -> int:
    """Run until a signal comes, and return the exit status. Raises ClusterError and OSError."""
    layout.data.mkdir(parents=True, exist_ok=True)
    with open(layout.data / "cluster.lock", "w") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise ClusterError(f"another klamm cluster is running in {layout.data}") from None
        _check_ports(layout)
        # KAFKA_ variables override files, and any that are set were meant for another broker.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("KAFKA_")}
        with ProcessGroup(layout.data, inherited) as processes:
            return asyncio.run(_LocalCluster(layout, processes, zookeeper_command).run())


def _check_ports(layout: ClusterLayout) -> None:
    """Fail early if a port is taken, and choose one for ZooKeeper if none was given."""
    with ExitStack() as held:

        def take(port: int, option: str) -> int:
            try:
                return int(held.enter_context(socket.create_server((HOST, port))).getsockname()[1])
            except OSError as error:
                cause = f"cannot listen on {HOST}:{port} ({os.strerror(error.errno or 0)})"
                raise ClusterError(f"{cause}: choose another {option}") from None

        for port in layout.ports:
            take(port, "--port")
        if layout.registry_port is not None:
            layout.registry_port = take(layout.registry_port, "--registry-port, or --no-registry")
        if layout.console_port is not None:
            layout.console_port = take(layout.console_port, "--console-port, or --no-console")
        layout.zookeeper_port = take(layout.zookeeper_port or 0, "--zookeeper-port")


@dataclass
class _LocalCluster:
    _layout: ClusterLayout
    _processes: ProcessGroup
    _zookeeper_command: Sequence[str]
    _zookeeper: list[ChildProcess] = field(default_factory=list)
    _brokers: list[ChildProcess] = field(default_factory=list)
    _stopping: bool = False

    async def run(self) -> int:
        """Run until a signal comes or every broker has ended, then stop what is left."""
        work = asyncio.create_task(self._start_and_watch())
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal, work)
        try:
            with suppress(asyncio.CancelledError):
                await work
        finally:
            self._stopping = True
            running = [broker for broker in self._brokers if broker.status is None]
            await stop(running, STOP_TIMEOUT_S)
            await stop(self._zookeeper, STOP_TIMEOUT_S)
        # SIGTERM kills a broker that is only just launching, and so has nothing to lose.
        failed = [broker for broker in running if broker.status not in (0, -signal.SIGTERM)]
        for broker in failed:
            say("cluster", f"{broker.name} did not stop cleanly: it {broker.how_it_ended}")
        say("cluster", "Stopped")
        return 1 if failed else 0

    def _on_signal(self, work: asyncio.Task[None]) -> None:
        """Stop cleanly at the first signal, and kill everything at the second."""
        if self._stopping:
            self._processes.kill()
        else:
            self._stopping = True
            say("cluster", "Stopping; press Ctrl-C again to kill")
            work.cancel()

    async def _start_and_watch(self) -> None:
        await self._start_zookeeper()
        if self._layout.recover:
            await self._recover()
        await self._start_brokers()
        servers = ",".join(f"{HOST}:{port}" for port in self._layout.ports)
        print(f"klamm {__version__} is ready on {servers}", flush=True)
        async with asyncio.TaskGroup() as watchers:
            zookeeper = watchers.create_task(self._report_end_of_zookeeper())
            await asyncio.gather(*map(self._report_end_of_broker, self._brokers))
            zookeeper.cancel()
        raise ClusterError("every broker has ended")

    async def _start_zookeeper(self) -> None:
        self._write("zookeeper.properties", self._layout.zookeeper_properties())
        command = [*self._zookeeper_command, "./zookeeper.properties"]
        # A start that succeeds can still print a stack trace, for a probe that came too early.
        held: list[str] = []
        started = False

        def show(line: str) -> bool:
            if not started:
                held.append(line)
            return started

        self._zookeeper.append(await self._processes.start("zookeeper", command, show))
        try:
            async with asyncio.timeout(START_TIMEOUT_S):
                await _started(self._zookeeper[0], self._zookeeper_answers())
            held.clear()
        except TimeoutError:
            raise ClusterError(f"ZooKeeper did not start within {START_TIMEOUT_S} s") from None
        finally:
            started = True
            for line in held:
                say("zookeeper", line)
        say("zookeeper", f"Listening on {HOST}:{self._layout.zookeeper_port}")

    async def _zookeeper_answers(self) -> None:
        while True:
            with suppress(OSError):  # TimeoutError is one
                reader, writer = await asyncio.open_connection(HOST, self._layout.zookeeper_port)
                try:
                    writer.write(b"srvr")
                    async with asyncio.timeout(0.5):
                        if b"Mode" in await reader.read():
                            return
                finally:
                    writer.close()
            await asyncio.sleep(0.03)

    async def _recover(self) -> None:
        """Recover from every broker's directory, since one that is left out is refused later."""
        names = (path.name.removeprefix("broker-") for path in self._layout.data.glob("broker-*"))
        left = sorted(filter(str.isdecimal, names), key=int)
        if not left:
            raise ClusterError(f"{self._layout.data} holds no broker's directory to recover from")
        command = [sys.executable, "-P", "-m", "klamm", "recover", f"--brokers={','.join(left)}"]
        command += [f"--zookeeper={HOST}:{self._layout.zookeeper_port}"]
        command += [f"broker-{broker_id}" for broker_id in left]
        command += [f"--override={override}" for override in self._layout.overrides]
        child = await self._processes.start("recover", command, lambda line: True)
        await child.ended.wait()
        if child.status:
            raise ClusterError(f"the recovery failed: it {child.how_it_ended}")

    async def _start_brokers(self) -> None:
        count = len(self._layout.ports)
        if (self._layout.data / f"broker-{count + 1}").exists():
            say("cluster", f"broker-{count + 1} has data but is not started: see --brokers")
        ready = [asyncio.Event() for _ in range(count)]
        for broker_id, event in enumerate(ready, start=1):
            name = f"broker-{broker_id}"
            self._write(f"{name}.properties", self._layout.broker_properties(broker_id))
            command = [sys.executable, "-P", "-m", "klamm", *self._serve_arguments(name)]
            self._brokers.append(await self._processes.start(name, command, partial(_show, event)))
        await asyncio.gather(*map(_started, self._brokers, (event.wait() for event in ready)))

    async def _report_end_of_broker(self, broker: ChildProcess) -> None:
        await broker.ended.wait()
        serve = shlex.join(["klamm", *self._serve_arguments(broker.name)])
        again = f"cd {shlex.quote(str(self._layout.data))} && {serve}"
        say("cluster", f"{broker.name} {broker.how_it_ended}. To bring it back: {again}")

    async def _report_end_of_zookeeper(self) -> None:
        [child] = self._zookeeper
        await child.ended.wait()
        outlook = "Leaders serve on, but no new one can be elected"
        say("cluster", f"ZooKeeper {child.how_it_ended}. {outlook}")

    def _serve_arguments(self, name: str) -> list[str]:
        overrides = (f"--override={override}" for override in self._layout.overrides)
        return ["serve", f"{name}.properties", *overrides]

    def _write(self, name: str, entries: dict[str, object]) -> None:
        header = b"# Written anew by each run of `klamm cluster`.\n"
        (self._layout.data / name).write_bytes(header + properties.render(entries))


def _show(ready: asyncio.Event, line: str) -> bool:
    """Say whether to print a broker's line. Its ready line sets `ready` and is not printed."""
    if line.startswith(f"klamm {__version__} is ready on "):
        ready.set()
        return False
    return True


async def _started(child: ChildProcess, readiness: Awaitable[object]) -> None:
    """Wait until a process is ready. Raises ClusterError if it ends first."""
    ready, ended = asyncio.ensure_future(readiness), asyncio.ensure_future(child.ended.wait())
    try:
        await asyncio.wait([ready, ended], return_when=asyncio.FIRST_COMPLETED)
    finally:
        ready.cancel()
        ended.cancel()
    if child.ended.is_set():
        raise ClusterError(f"{child.name} did not start: it {child.how_it_ended}")
