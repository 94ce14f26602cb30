"""A second core for the simulation. Its checks end in any order, and some of its helpers die."""

import asyncio

from broker.handlers.records import early_checks
from broker.network import connection
from host.second_core import SharedData
from tests.harness.simulation.removed_rules import wrap
from tests.harness.simulation.world import World


class SimulatedSecondCore:
    def __init__(self, tasks, random):
        self.lent = self.most_lent = 0
        self._tasks, self._random = tasks, random

    def share(self, check, data, arguments):
        fate = self._random.choice(["helper"] * 5 + ["loop", "loop", "death", "not in use"])
        if fate == "not in use":
            return None
        copy, verdict = memoryview(bytearray(data)), None
        self.lent += 1
        self.most_lent = max(self.most_lent, self.lent)

        async def in_helper():
            await asyncio.sleep(self._random.uniform(0.001, 0.02))
            return fate != "death" and check(copy, *arguments)

        def release():
            self.lent -= 1
            copy[:] = b"\xff" * len(copy)  # as the slot's next use would

        if fate != "loop":
            verdict = self._tasks.spawn(in_helper())
        return SharedData(copy, verdict, release)


def give_second_cores(patch):
    """Give each node one, to which batches of any size may go. Returns a list that gets them."""
    cores = []

    def host(original, world, *arguments):
        made = original(world, *arguments)
        made.second_core = SimulatedSecondCore(made.tasks, world.random(f"core {len(cores)}"))
        cores.append(made.second_core)
        return made

    wrap(patch, World, "host", host)
    patch.setattr(connection, "MIN_REQUEST_BYTES", 0)
    patch.setattr(early_checks, "MIN_RECORDS", 0)
    patch.setattr("broker.handlers.records.produce._AT_ONCE_BYTES", 0)
    return cores
