"""From the end of a dead broker's session until its 1,000 partitions have new leaders.

The session has ended when ZooKeeper drops the broker's registration. The partitions have leaders
when the Metadata of both survivors says so. A round kills a plain broker, then a controller, each
in a new cluster: Kafka's JVMs have created the partitions, but have seen no failover before.
"""

import tempfile
import time
from concurrent.futures import Future
from contextlib import ExitStack
from pathlib import Path

from kazoo.client import KazooClient

from benchmarks.brokers import RIVALS_3_9, Maker, cluster
from benchmarks.frame import Figures, Run, Table
from tests.harness.requests import create_topic, describe
from tests.harness.servers.server import Server
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

ROUNDS = 1
PARTITIONS = 1000
PROPERTIES = {"zookeeper.session.timeout.ms": 6000}
LOOK_EVERY_S = 0.02
TOPIC = "failover"


def measure(run: Run) -> Table:
    table = Table(*RIVALS_3_9)
    run.alternate(table, RIVALS_3_9, lambda make: both_deaths(run, make))
    return table


def both_deaths(run: Run, make: Maker) -> Figures:
    count = run.scaled(PARTITIONS)
    figures = {}
    for role in ("broker", "controller"):
        with (
            tempfile.TemporaryDirectory(dir=run.directory) as directory,
            cluster(make, Path(directory), PROPERTIES) as (zookeeper, brokers),
        ):
            assert zookeeper
            elapsed_s = failover_s(zookeeper, dict(enumerate(brokers, 1)), role, count)
        figures[f"new leaders for a dead {role}'s {count:,} partitions, s"] = elapsed_s
    return figures


def failover_s(zookeeper: ZooKeeper, brokers: dict[int, Server], role: str, count: int) -> float:
    with Wire(brokers[1].address) as wire:
        controller = describe(wire).controller_id
    victim = controller if role == "controller" else min(brokers.keys() - {controller})
    survivors = sorted(brokers.keys() - {victim})
    orders = ([victim, *survivors], [victim, *reversed(survivors)])
    create_topic(brokers[victim].address, TOPIC, assignment=[orders[n % 2] for n in range(count)])
    with ExitStack() as connections:
        wires = [connections.enter_context(Wire(brokers[number].address)) for number in survivors]
        for wire in wires:
            wait_for_leaders(wire, {victim}, count)
        for number in survivors:
            wait_for_logs(brokers[number], count)
        session_end = kill_and_wait_for_session_end(zookeeper, brokers[victim], victim)
        for wire in wires:
            wait_for_leaders(wire, set(survivors), count)
        return time.perf_counter() - session_end


def wait_for_leaders(wire: Wire, candidates: set[int], count: int) -> None:
    def led() -> int:
        return sum(p.leader_id in candidates for p in describe(wire, TOPIC).topics[0].partitions)

    eventually(lambda: led() == count, 120, LOOK_EVERY_S)


def wait_for_logs(follower: Server, count: int) -> None:
    eventually(lambda: len(list(follower.data.glob(f"{TOPIC}-*"))) == count, 120)


def kill_and_wait_for_session_end(zookeeper: ZooKeeper, broker: Server, broker_id: int) -> float:
    """The moment at which the broker's registration went, by `time.perf_counter`."""
    observer = KazooClient(zookeeper.address)
    observer.start()
    try:
        ended: Future[float] = Future()
        observer.get(f"/brokers/ids/{broker_id}", lambda _: ended.set_result(time.perf_counter()))
        broker.kill()
        return ended.result(60)
    finally:
        observer.stop()
        observer.close()
