"""What goes wrong in a run, within what the cluster promises to survive.

Faults that destroy no data come in any number. A disk is wiped only where writes need two
replicas, and only once the last such victim is back in every ISR. The same goes for a power
loss, unless every write is flushed: then all machines may lose power at once.
"""

import asyncio
import errno
import logging

from controller import znodes
from tests.simulation import store
from tests.simulation.world import DATA

log = logging.getLogger(__name__)


class Faults:
    def __init__(self, world, destructive, flushed):
        self._world = world
        self._wires = world.wires
        self._random = random = world.random("faults")
        self._flushed = flushed
        self._victim = None  # has lost data that it has yet to copy back
        self._repairs = {}
        kinds = [self.crash, self.crash_all, self.restart, self.pause, self.fill_disk]
        kinds += [self.slow_disk, self.cut, self.isolate, self.delay, self.reset]
        kinds += [self.expire, self.lose_replies, self.stop_store, self.cut_store]
        # A run with a few kinds of fault goes deeper into each than one with all of them.
        self._kinds = random.sample(kinds, random.randint(2, len(kinds)))
        self._kinds += [self.wipe, self.lose_power] * destructive + [self.black_out] * flushed

    async def run(self, duration_s):
        random, loop = self._random, self._world.loop
        end_s, pace_s = loop.now + duration_s, random.choice([1, 2, 5])
        while loop.now < end_s:
            # Bursts put one fault into the midst of the recovery from another.
            await asyncio.sleep(random.random() * random.choice([0.02, pace_s, pace_s, pace_s]))
            fault, machine = random.choice(self._kinds), self._target()
            log.warning("FAULT %s %s", fault.__name__, machine.name)
            if repair := fault(machine):
                self._world.counts[fault.__name__] += 1
                self._repairs[key := object()] = repair
                self._wires.later(random.random() * random.choice([1, 5, 12]), self._repair, key)
        repairs, self._repairs = self._repairs, {}
        if random.random() < 0.1:
            await asyncio.sleep(35)  # longer than brokers wait for each other's answers
        for repair in repairs.values():
            repair()
        self._wires.retry_stalled()

    def _repair(self, key):
        if repair := self._repairs.pop(key, None):
            repair()
            self._wires.retry_stalled()

    def _target(self):
        world = self._world
        seat = world.znode(znodes.CONTROLLER)
        if seat and self._random.random() < 0.2:
            return world.brokers[seat["brokerid"]]
        return self._random.choice(list(world.brokers.values()))

    def _may_lose_data(self, machine):
        world, victim = self._world, self._victim
        if victim and victim is not machine:
            held = [state for state in world.states.values() if victim.id in state.replicas]
            if not victim.serving or any(victim.id not in state.isr for state in held):
                return False
        self._victim = machine
        return True

    def crash(self, machine):
        machine.crash()
        return machine.start

    def crash_all(self, _):
        starts = [self.crash(machine) for machine in self._world.brokers.values()]
        return lambda: self._one_by_one(starts)

    def black_out(self, _):
        for machine in self._world.brokers.values():
            machine.lose_power()
        return lambda: self._one_by_one([m.start for m in self._world.brokers.values()])

    def _one_by_one(self, starts):
        for start in starts:
            self._wires.later(self._random.random() * 4, start)

    def lose_power(self, machine):
        if not self._flushed and not self._may_lose_data(machine):
            return None
        machine.lose_power()
        return machine.start

    def wipe(self, machine):
        if not self._may_lose_data(machine):
            return None
        machine.crash()
        machine.wipe()
        return machine.start

    def restart(self, machine):
        machine.stop()
        return machine.start

    def pause(self, machine):
        if process := machine.process:
            process.paused = True
        return process and process.resume

    def fill_disk(self, machine):
        machine.drive.fail(DATA, errno.ENOSPC)
        return machine.drive.heal

    def slow_disk(self, machine):
        usual_s, machine.disk_delay_s = 0.004, self._random.choice([0.1, 2])
        machine.drive.drop_cache()
        return lambda: setattr(machine, "disk_delay_s", usual_s)

    def cut(self, machine):
        return self._set(self._wires.cuts, self._some_paths(machine), True)

    def isolate(self, machine):
        others = [other.name for other in self._world.brokers.values()]
        paths = _both_ways(machine.name, others + [store.MACHINE] * self._random.randint(0, 1))
        return self._set(self._wires.cuts, paths, True)

    def cut_store(self, machine):
        return self._set(self._wires.cuts, _both_ways(machine.name, [store.MACHINE]), True)

    def delay(self, machine):
        return self._set(self._wires.slow, self._some_paths(machine), self._random.choice([0.2, 2]))

    def _some_paths(self, machine):
        others = sorted({process.machine for process in self._world.loop.processes})
        paths = _both_ways(machine.name, [*others, store.MACHINE])
        return [path for path in paths if self._random.random() < 0.4]

    def _set(self, table, paths, value):
        table.update(dict.fromkeys(paths, value))
        return lambda: [table.pop(path, None) for path in paths]

    def reset(self, machine):
        self._wires.reset(machine.name)
        return self._wires.retry_stalled

    def expire(self, machine):
        server = self._world.store
        for session in [s for s in server.sessions if s.process is machine.process]:
            server.expire(session)
        return self._wires.retry_stalled

    def lose_replies(self, _):
        self._world.store.loss = self._random.choice([0.03, 0.2])
        return lambda: setattr(self._world.store, "loss", 0)

    def stop_store(self, _):
        self._wires.dark.add(store.MACHINE)
        return lambda: self._wires.dark.discard(store.MACHINE)


def _both_ways(machine, others):
    return [path for other in others for path in ((machine, other), (other, machine))]
