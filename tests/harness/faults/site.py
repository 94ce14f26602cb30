"""ZooKeeper and three brokers with a proxy on every path, kept in the state that faults ask for.

Like a service manager, it starts a broker again that gave up on starting.
"""

import shutil
from contextlib import suppress
from functools import partial

from tests.harness.faults.schedule import BROKERS, ZOOKEEPER
from tests.harness.requests import describe
from tests.harness.servers.cluster import Cluster
from tests.harness.servers.zookeeper import ZooKeeper
from tests.harness.wire import Wire

PROPERTIES = {
    "min.insync.replicas": 2,
    "replica.lag.time.max.ms": 2500,
    "auto.create.topics.enable": False,
    "leader.imbalance.check.interval.seconds": 11,
    "offsets.topic.segment.bytes": 20_000,
    "transaction.state.log.segment.bytes": 20_000,
    "log.cleaner.backoff.ms": 3000,
    "log.cleaner.dedupe.buffer.size": 1 << 20,
}


class Site:
    def __init__(self, directory, links, note):
        self.problems = []
        self.links = links
        self._note = note
        self._faults = ()
        self._ended = set()  # the processes that we ended
        self._paused = set()
        zookeeper = ZooKeeper(directory / ZOOKEEPER)
        self.cluster = Cluster(directory, zookeeper, PROPERTIES, len(BROKERS))
        self.brokers = dict(zip(BROKERS, self.cluster.brokers.values(), strict=True))
        self._servers = {ZOOKEEPER: zookeeper, **self.brokers}
        proxies = {name: links.proxy(name, broker.port) for name, broker in self.brokers.items()}
        self.bootstrap = ",".join(proxies.values())
        for name, broker in self.brokers.items():
            broker.properties["advertised.listeners"] = f"PLAINTEXT://{proxies[name]}"
            broker.properties["zookeeper.connect"] = links.proxy(ZOOKEEPER, zookeeper.port, name)

    def start(self):
        self._servers[ZOOKEEPER].start()
        self.cluster.start()

    def kill(self):
        for server in self._servers.values():
            server.kill()

    def suffer(self, faults):
        """Call this often, with the faults that hold now."""
        begun = [fault for fault in faults if fault not in self._faults]
        for fault in self._faults:
            if fault not in faults:
                self._note(f"over: {fault}")
        self._faults = faults
        self.links.cut(path for fault in faults for path in fault.cuts)
        for fault in begun:
            self._note(f"FAULT {fault}")
            self._strike(fault)
        down = {name for fault in faults for name in fault.killed + fault.stopped}
        paused = {name for fault in faults for name in fault.paused}
        for name, server in self._servers.items():
            if not server.running and name not in down:
                self._revive(name, server)
            if name in paused:
                server.pause()
            elif name in self._paused:
                server.resume()
        self._paused = paused

    def unconverged(self, topics):
        """What a healthy cluster has yet to put right, or None."""
        views = [self.ask(name, partial(_view, topics)) for name in BROKERS]
        if None in views or any(view != views[0] for view in views):
            return f"the brokers disagree: {views}"
        behind = {n: s for n, s in views[0].items() if s[0] < 0 or len(s[1]) < len(BROKERS)}
        return f"these lack a leader or a replica: {behind}" if behind else None

    def ask(self, name, question):
        """Past the proxies. None if the broker does not answer."""
        with suppress(OSError), Wire(self.brokers[name].address, timeout_s=2) as wire:
            return question(wire)
        return None

    def _strike(self, fault):
        for name in fault.killed + fault.stopped:
            server = self._servers[name]
            if server.running:
                self._ended.add(server.process)
                (server.kill if fault.killed else server.process.terminate)()
        for name in fault.wiped:
            shutil.rmtree(self._servers[name].data, ignore_errors=True)
        for name in fault.reset:
            self.links.reset(name)

    def _revive(self, name, server):
        if server.process not in self._ended:
            self._note(f"{name} exited with {server.process.returncode}")
            if name == ZOOKEEPER or server.accepts_clients():
                self.problems.append(("exit", f"{name} ended with {server.process.returncode}"))
        server.launch()


def _view(topics, wire):
    found = describe(wire, *topics).topics
    if any(topic.error_code for topic in found):
        return None
    return {
        (topic.name, p.partition_index): (p.leader_id, sorted(p.isr_nodes), p.leader_epoch)
        for topic in found
        for p in topic.partitions
    }
