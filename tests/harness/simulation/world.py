"""The machines of one run: brokers that live, die and come back, and the clients' hosts."""

import asyncio
import logging
from collections import Counter
from contextlib import nullcontext
from random import Random

from broker.config.broker_config import BrokerConfig
from broker.network.request_channel import MANY_REQUESTS, RequestChannel
from broker.node import BrokerNode
from client.network.cluster import ClusterClient
from common.settings import ConfigError
from controller.store import StoreUnavailableError, znodes
from host import Host
from host.network import Address
from host.tasks import Tasks
from protocol.names import TopicPartition
from storage.errors import DirectoryError
from tests.harness.simulation.fakes import store
from tests.harness.simulation.fakes.disk import Drive
from tests.harness.simulation.fakes.helpers import SimulatedHelpers
from tests.harness.simulation.fakes.loop import Process
from tests.harness.simulation.fakes.network import Network, Wires

log = logging.getLogger(__name__)

DATA = "/data"
DISK_DELAY_S = 0.004
PROPERTIES = {
    "zookeeper.connect": f"{store.MACHINE}:2181",
    "zookeeper.session.timeout.ms": int(store.TIMEOUT_S * 1000),
    "log.dirs": DATA,
    "replica.lag.time.max.ms": 2000,
    "auto.create.topics.enable": "false",
    "leader.imbalance.check.interval.seconds": 7,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.segment.bytes": 4096,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.segment.bytes": 4096,
    "group.initial.rebalance.delay.ms": 100,
    "group.min.session.timeout.ms": 1000,
    "log.retention.check.interval.ms": 2000,
    "log.cleaner.backoff.ms": 3000,
    "log.cleaner.dedupe.buffer.size": 1 << 20,
}
SINGLE_REPLICAS = {
    "default.replication.factor": "1",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
}


class Clock:
    def __init__(self, world, machine, skew_ms):
        self._loop = world.loop
        self._jumps_ms = world.clock_jumps_ms
        self._machine = machine
        self._start_ms = 1_700_000_000_000 + skew_ms

    def now_ms(self):
        return self._start_ms + self._jumps_ms.get(self._machine, 0) + int(self._loop.now * 1000)

    def monotonic_ms(self):
        return int(self._loop.now * 1000)


class _Tasks(Tasks):
    """In a crowded world, queued requests wait for so long that others join them."""

    def __init__(self, world):
        super().__init__(world.loop.fail)
        self._world = world

    def last(self, callback):
        if getattr(callback, "__func__", None) is RequestChannel.serve and self._world.is_crowded:
            self.later(20, callback)
        else:
            super().last(callback)


class World:
    def __init__(self, seed, brokers, properties):
        self.loop = asyncio.get_running_loop()
        self.seed = seed
        self.properties = {name: str(value) for name, value in (PROPERTIES | properties).items()}
        self.has_single_replicas = SINGLE_REPLICAS.items() <= self.properties.items()
        self.wires = Wires(self.loop, self.random("network"))
        timeout_s = int(self.properties["zookeeper.session.timeout.ms"]) / 1000
        self.store = store.Server(self.wires, self.random("store"), timeout_s)
        self.directories = self.properties["log.dirs"].split(",")
        self.clock_jumps_ms = {}  # by machine, how far its wall clock has been set off
        self.brokers = {number: Machine(self, number) for number in range(1, brokers + 1)}
        self.counts = Counter()  # of faults, and of what else shows that a run did something
        self.states = {}  # by topic id and partition name, as the store has them
        # Whether brokers queue small requests, as they do when many sockets are ready at once.
        self.is_crowded = False
        self.on_states = lambda: None
        self.on_step = lambda machine: None
        self.store.on_change = self._read_states
        self._parsed = {}

    def random(self, purpose):
        return Random(f"{self.seed} {purpose}")

    def host(self, process, random, drive=None, device_delay_s=None):
        async def blocking(work):
            done = self.loop.create_future()

            def run():
                try:
                    with drive.off_the_loop() if drive else nullcontext():
                        result = work()
                except Exception as error:
                    return done.cancelled() or done.set_exception(error)
                return done.cancelled() or done.set_result(result)

            process.later(device_delay_s(), run)
            return await done

        clock = Clock(self, process.machine, random.randint(-2000, 2000))
        disk = drive and drive.mount(clock, blocking, guarded=True)
        blocking.disk = disk  # for `slips.SavedOnDrive`, which is given nothing else of the host
        network = Network(self.wires, process)
        process.tasks = _Tasks(self)
        process.helpers = SimulatedHelpers(disk, blocking)
        host = Host(clock, random, network, disk, blocking, process.tasks, process.helpers)
        host.count_ready_sockets = lambda: MANY_REQUESTS if self.is_crowded else 0
        return host

    def client(self, name, kind=ClusterClient):
        host = self.host(Process(self.loop, name), self.random(name))
        addresses = [machine.address for machine in self.brokers.values()]
        return kind(host, addresses, name, request_timeout_ms=2500)

    def spawn(self, work):
        """Run a part of the test, whose failure is the run's."""
        task = self.loop.create_task(work)
        task.add_done_callback(lambda _: task.cancelled() or self.loop.fail(task.exception()))
        return task

    def state(self, topic, index=0):
        return next(state for (_, name), state in self.states.items() if name == (topic, index))

    def znode(self, path):
        node = self.store.embedded.tree.nodes.get(path)
        return node and znodes.load(node)

    def has_cluster(self):
        return "id" in (self.znode(znodes.CLUSTER_ID) or ())

    def is_admitted(self, machine):
        """Whether the controller has taken this life's losses into account."""
        admitted = self.znode(f"{znodes.ADMITTED}/{machine.id}")
        return bool(machine.wiring and admitted) and admitted["epoch"] in machine.epochs()

    async def until(self, problem, timeout_s):
        """Wait until `problem()` finds none."""
        deadline_s = self.loop.now + timeout_s
        while found := problem():
            assert self.loop.now < deadline_s, f"stuck: {found}"
            await asyncio.sleep(0.1)

    def _read_states(self):
        tree, states = self.store.embedded.tree, {}
        if not self.has_cluster():
            return  # until a recovery has ended, the last states stand
        for topic_name in sorted(tree.children.get(znodes.TOPICS, ())):
            topic = self._parse(
                znodes.load_topic, topic_name, tree.nodes[znodes.topic_path(topic_name)]
            )
            for index, assigned in enumerate(topic.partitions):
                name = TopicPartition(topic_name, index)
                node = tree.nodes.get(znodes.state_path(name))
                state = self._parse(znodes.load_state, assigned, node) if node else assigned
                states[topic.id, name] = state
                if state != self.states.get((topic.id, name)):
                    log.info("%s is now %s", name, state)
        if states != self.states:
            self.states = states
            self.on_states()

    def _parse(self, parse, *arguments):
        if (key := (parse, *arguments)) not in self._parsed:
            self._parsed[key] = parse(*arguments)
        return self._parsed[key]


class Machine:
    """A broker's machine. Like a service manager, it starts the broker again if that exits."""

    def __init__(self, world, number):
        self.id = number
        self.name = f"broker{number}"
        self.address = Address(self.name, 9092)
        self.process = self.node = None
        self.serving = False
        self.disk_delay_s = DISK_DELAY_S
        self.properties = {}  # in which it differs from the others
        self.held_down = False  # the operator has turned its service off
        self.next_life = None  # what runs once in place of the broker, given a host and properties
        self.on_crash_in_write = self.crash
        self.on_exit = lambda refusal: None  # after a clean stop, or a start that was refused
        self._world = world
        self._random = world.random(self.name)
        self._stopping = self._life = None
        self.wipe()

    @property
    def wiring(self):
        return getattr(self.node, "wiring", None)

    def epochs(self):
        return self.wiring.registration.epoch, self.wiring.registration.intact_epoch

    def start(self):
        if self.process or self.held_down:
            return
        world = self._world
        world.wires.dark.discard(self.name)
        world.wires.retry_stalled()
        self.process = Process(world.loop, self.name)
        self.process.after_step = self._stepped
        self._life = self.drive.life
        self._stopping = asyncio.Event()
        self.process.spawn(self._live(self.process)).add_done_callback(
            lambda task: task.cancelled() or world.loop.fail(task.exception()),
            context=world.loop.outside,
        )

    def stop(self):
        """Ask for a clean stop, which a start follows."""
        self._stopping.set()

    def crash(self, silently=False):
        if process := self.process:
            process.kill()
            self._world.wires.drop(process, silently)
        self.drive.crash()
        self.process = self.node = None
        self.serving = False

    def lose_power(self):
        self.crash(silently=True)
        self.drive.lose_power()
        self._world.wires.dark.add(self.name)

    def wipe(self):
        self.drive = Drive(Random(self._random.random()), self._world.directories)

    def _stepped(self):
        if self.process and self.drive.life != self._life:  # as `crash_after` has arranged
            self.on_crash_in_write()
        else:
            self._world.on_step(self)

    async def _live(self, process):
        world, random = self._world, Random(self._random.random())
        own = {"broker.id": str(self.id), "listeners": f"PLAINTEXT://{self.address}"}
        host = world.host(process, random, self.drive, lambda: random.random() * self.disk_delay_s)
        properties, refusal = world.properties | own | self.properties, ""
        instead, self.next_life = self.next_life, None
        if instead:
            await instead(host, properties)
        else:
            refusal = await self._run(
                BrokerNode(host, BrokerConfig(properties), store.Store(world.store, process))
            )
        if self.process is process:
            self.crash()
            self.on_exit(refusal)
            world.wires.later(random.random() * 2, self.start)

    async def _run(self, node):
        """Returns why the broker did not start, if it did not."""
        self.node, stopping = node, self._stopping
        running = self._world.spawn(self._serve(node, stopping))
        await stopping.wait()
        running.cancel()
        await asyncio.wait([running])
        self.serving = False
        await node.stop()
        return "" if running.cancelled() else running.result()

    async def _serve(self, node, stopping):
        refusal = ""
        try:
            await node.start()
            self.serving = True
            await node.disks_failed.wait()
        except (ConfigError, DirectoryError, StoreUnavailableError) as error:
            log.warning("Cannot start: %s", error)
            refusal = str(error)
        stopping.set()
        return refusal
