"""What goes wrong in a run, within what the cluster promises to survive.

Faults that destroy no data come in any number. A disk is wiped or rots only where writes need
two replicas, and only once the last such victim is whole and back in every ISR. The same goes
for a power loss, unless every acks=all write is flushed, by a setting or because its partition has
one replica: then all machines may lose power at once.

An operator's slips are faults too. Those that cost a broker its data count as a wiped disk.

Each fault returns its repair, or None if it could not strike.
"""

import asyncio
import errno
import logging
import re
from functools import partial

from controller.store import znodes
from protocol.records.batch import MAGIC_POSITION, crc_matches
from tests.harness.simulation import slips
from tests.harness.simulation.fakes import store
from tests.harness.simulation.rebuild import batches_of
from tests.harness.simulation.world import DISK_DELAY_S

log = logging.getLogger(__name__)

HARMLESS = [
    *("crash", "crash_all", "crash_in_write", "restart", "pause", "jump_clock"),
    *("fill_disk", "fail_disk", "slow_disk", "stall_disk"),
    *("cut", "isolate", "delay", "congest", "reset", "ambush"),
    *("expire", "lose_replies", "stop_store", "cut_store"),
    *("start_alone", "swap_directories"),
]
DESTRUCTIVE = ["wipe", "lose_power", "rot", "adopt", "take_directories", "restore_backup"]
IF_NOTHING_IS_DELETED = ["lose_store"]  # a deletion just before it may come undone
IF_FLUSHED = ["black_out"]
_TWO_CLUSTERS = re.compile(r"of cluster (\S+), not to broker \d+ of cluster (?!\1)")


class Faults:
    def __init__(self, world, kinds):
        self._world = world
        self._wires = world.wires
        self._random = world.random("faults")
        self._kinds = kinds
        self._flushed = (
            "log.flush.interval.messages" in world.properties or world.has_single_replicas
        )
        self._victim = None  # has lost data that it has yet to copy back
        self._repairs = {}
        self._lurking = False
        self._misplaced = set()  # the machines that have another's directories for now
        self._backups = {}
        for machine in world.brokers.values():
            machine.on_exit = partial(self._exited, machine)
            self._back_up(machine)
        self._check_step, world.on_step = world.on_step, self._stepped

    async def run(self, duration_s):
        random, loop = self._random, self._world.loop
        end_s, pace_s = loop.now + duration_s, random.choice([0.6, 1.2, 2])
        while loop.now < end_s:
            # Bursts put one fault into the midst of the recovery from another.
            await asyncio.sleep(random.random() * random.choice([0.02, pace_s, pace_s, pace_s]))
            self._strike(random.choice(self._kinds), self._target())
        repairs, self._repairs, self._lurking = self._repairs, {}, False
        if random.random() < 0.02:
            await asyncio.sleep(35)  # longer than brokers wait for each other's answers
        for repair in repairs.values():
            repair()
        self._wires.retry_stalled()

    def unhealed(self):
        """Restart whoever has taken a directory offline, as an operator would. Rot needs none."""
        for machine in self._world.brokers.values():
            if _restart_if_maimed(machine) or self._is_rotten(machine):
                return f"{machine.name} has damage"
        return None

    def _strike(self, kind, machine):
        log.warning("FAULT %s %s", kind, machine.name)
        if repair := getattr(self, kind)(machine):
            self._world.counts[f"fault {kind}"] += 1
            longest_s = 12 if kind == "stall_disk" else self._random.choice([0.5, 2, 5])
            self._repair_after(self._random.random() * longest_s, repair)

    def _repair_after(self, delay_s, repair):
        self._repairs[key := object()] = repair
        self._wires.later(delay_s, self._repair, key)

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
        if machine.held_down:
            return False
        if victim and victim is not machine:
            held = [state for state in world.states.values() if victim.id in state.replicas]
            if not victim.serving or any(victim.id not in state.isr for state in held):
                return False
            if self._is_rotten(victim):
                return False
        self._victim = machine
        return True

    def _is_rotten(self, machine):
        if machine is not self._victim or "rot" not in self._kinds or not machine.serving:
            return False
        if _is_maimed(machine) or any(each.damaged for each in machine.wiring.logs.all()):
            return True
        return not all(crc_matches(batch) for _, _, batch in _stored_batches(machine))

    def crash(self, machine):
        machine.crash()
        return machine.start

    def crash_all(self, _):
        starts = [self.crash(machine) for machine in self._world.brokers.values()]
        return lambda: self._one_by_one(starts)

    def crash_in_write(self, machine):
        """Between two of the disk's operations that a single step makes."""

        def die():
            self._world.counts["crashes within a step"] += 1
            (machine.lose_power if self._flushed else machine.crash)()
            self._wires.later(self._random.random() * 2, machine.start)

        machine.on_crash_in_write = die
        machine.drive.crash_after(self._random.randrange(12))
        return partial(machine.drive.crash_after, None)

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

    def rot(self, machine):
        found = list(_stored_batches(machine)) if machine.serving else []
        if not found or self._is_rotten(machine) or not self._may_lose_data(machine):
            return None
        path, position, batch = self._random.choice(found)
        machine.drive.flip(path, position + self._random.randrange(MAGIC_POSITION + 1, len(batch)))
        return lambda: None  # the cluster mends it

    def start_alone(self, machine, adopt=False):
        """Start it once without zookeeper.connect."""
        if self._is_in_hand(machine) or not machine.serving:
            return None
        if adopt and not self._may_lose_data(machine):
            return None
        machine.next_life = partial(slips.run_alone, self._world, adopt=adopt)
        self._random.choice([machine.stop, machine.crash])()
        return machine.start

    def adopt(self, machine):
        return self.start_alone(machine, adopt=True)

    def swap_directories(self, machine):
        """Start it on a copy of another broker's directories, and notice that later."""
        if not (foreign := self._foreign_directories(machine)):
            return None
        machine.crash()
        own, machine.drive.root = machine.drive.root, foreign
        self._misplaced.add(machine)
        machine.start()

        def notice():
            self._misplaced.remove(machine)
            if machine.drive.root is foreign:
                machine.crash()
                machine.drive.root = own
            machine.start()

        return notice

    def take_directories(self, machine):
        """Give it a copy of another broker's directories, without their meta.properties."""
        foreign = self._foreign_directories(machine)
        if not foreign or not self._may_lose_data(machine):
            return None
        machine.crash()
        slips.restore(machine, foreign, self._world.directories)
        for directory in self._world.directories:  # as people do when a broker refuses one
            slips.delete(machine, f"{directory}/meta.properties")
        return machine.start

    def restore_backup(self, machine):
        """Put an older copy in the place of all its directories, or of one."""
        if self._is_in_hand(machine) or not self._may_lose_data(machine):
            return None
        directories = self._world.directories
        machine.crash()
        chosen = self._random.choice([directories, [self._random.choice(directories)]])
        slips.restore(machine, self._backups[machine], chosen)
        return machine.start

    def lose_store(self, _):
        """ZooKeeper loses its data. The operator stops all brokers, and runs `klamm recover`."""
        world, machines = self._world, list(self._world.brokers.values())
        if any(self._is_in_hand(machine) or not machine.serving for machine in machines):
            return None
        if self._victim:  # its directories may hold nothing, and could not be surveyed
            return None
        world.store.lose_data()
        for machine in machines:
            machine.held_down = True

        async def recover():
            await asyncio.sleep(self._random.random() * 2)
            for machine in machines:
                machine.crash()
            await slips.recover(world)
            for machine in machines:
                machine.held_down = False
            self._one_by_one([machine.start for machine in machines])

        world.spawn(recover())
        return lambda: None

    def _is_in_hand(self, machine):
        """Whether the operator is in the midst of another slip on this machine."""
        return machine.held_down or machine.next_life or machine in self._misplaced

    def _foreign_directories(self, machine):
        other = self._random.choice([m for m in self._world.brokers.values() if m is not machine])
        usable = other.serving and not other.wiring.logs.directories.failed_paths
        return usable and not self._is_in_hand(machine) and slips.backup_of(other)

    def _back_up(self, machine):
        if "restore_backup" in self._kinds and machine not in self._misplaced:
            self._backups[machine] = slips.backup_of(machine)

    def _exited(self, machine, refusal):
        if "used by a standalone broker" in refusal:
            self._world.counts["standalone directories refused"] += 1
            machine.wipe()  # as the refusal advises
        elif machine is self._victim and (twice := re.search(r"is in both (\S+) and", refusal)):
            slips.delete(machine, twice[1])  # the operator cannot tell which one is outdated
        elif machine is self._victim and _TWO_CLUSTERS.search(refusal):
            machine.wipe()  # one directory was adopted, and the other is a backup from before that
        elif "belongs to broker" in refusal:
            self._world.counts["foreign directories refused"] += 1
        elif not refusal and machine is not self._victim:
            self._back_up(machine)  # with the mark of a clean stop

    def restart(self, machine):
        machine.stop()
        return machine.start

    def pause(self, machine):
        if process := machine.process:
            process.paused = True
        return process and process.resume

    def fill_disk(self, machine):
        return self.fail_disk(machine, errno.ENOSPC)

    def fail_disk(self, machine, number=errno.EIO):
        machine.drive.fail(self._random.choice(self._world.directories), number)
        return lambda: (machine.drive.heal(), _restart_if_maimed(machine))

    def stall_disk(self, machine):
        machine.disk_delay_s = 15
        return partial(setattr, machine, "disk_delay_s", DISK_DELAY_S)

    def jump_clock(self, machine):
        jump_ms = self._random.randint(-20_000, 20_000)
        return self._set(self._world.clock_jumps_ms, [machine.name], jump_ms)

    def congest(self, machine):
        return self._set(self._wires.congested, [machine.name], True)

    def ambush(self, machine):
        """Drop a follower out of its ISRs, and lie in wait for a leader to propose its return."""
        self._lurking = True
        return self.expire(machine)

    def _stepped(self, machine):
        self._check_step(machine)
        if not self._lurking or not machine.wiring:
            return
        for partition in machine.wiring.replicas.partitions.values():
            isr = partition.isr
            if partition.is_leader and (joining := set(isr.proposal or ()) - set(isr.members)):
                self._hold_up_proposal(machine, self._world.brokers[min(joining)])
                return

    def _hold_up_proposal(self, leader, follower):
        world, seat = self._world, self._world.znode(znodes.CONTROLLER)
        if not seat or seat["brokerid"] in (leader.id, follower.id):
            return
        self._lurking = False
        world.counts["proposals held up"] += 1
        paths = [(leader.name, world.brokers[seat["brokerid"]].name), (follower.name, leader.name)]
        self._repair_after(self._random.uniform(0.5, 2), self._set(self._wires.cuts, paths[:1], 1))
        self._repair_after(self._random.uniform(2, 5), self._set(self._wires.cuts, paths[1:], 1))
        may_wipe = not world.has_single_replicas and set(self._kinds).intersection(DESTRUCTIVE)
        if may_wipe and self._may_lose_data(follower):
            self.expire(follower)
            self.wipe(follower)()

    def slow_disk(self, machine):
        machine.disk_delay_s = self._random.choice([0.1, 1])
        machine.drive.drop_cache()
        return partial(setattr, machine, "disk_delay_s", DISK_DELAY_S)

    def cut(self, machine):
        return self._set(self._wires.cuts, self._some_paths(machine), True)

    def isolate(self, machine):
        others = [other.name for other in self._world.brokers.values()]
        paths = _both_ways(machine.name, others + [store.MACHINE] * self._random.randint(0, 1))
        return self._set(self._wires.cuts, paths, True)

    def cut_store(self, machine):
        return self._set(self._wires.cuts, _both_ways(machine.name, [store.MACHINE]), True)

    def delay(self, machine):
        return self._set(self._wires.slow, self._some_paths(machine), self._random.choice([0.2, 1]))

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


def _is_maimed(machine):
    return machine.wiring.logs.directories.failed_paths


def _restart_if_maimed(machine):
    if maimed := machine.serving and _is_maimed(machine):
        machine.stop()
    return maimed


def _stored_batches(machine):
    """Each with its file's path and its position there."""
    for each in machine.wiring.logs.all():
        for segment in each.segments:
            position = 0
            for _, batch in batches_of(machine, segment):
                yield segment.file.path, position, batch
                position += len(batch)


def _both_ways(machine, others):
    return [path for other in others for path in ((machine, other), (other, machine))]
