"""What goes wrong in a run and when, as a function of the seed alone.

Faults overlap freely. Only one broker of a run ever loses its disk, which a cluster that needs two
replicas for a write promises to survive.
"""

from random import Random
from typing import NamedTuple

BROKERS = ("klamm-broker-1", "klamm-broker-2", "klamm-broker-3")  # as in their client ids
ZOOKEEPER = "zookeeper"


class Fault(NamedTuple):
    kind: str
    killed: tuple = ()
    stopped: tuple = ()
    wiped: tuple = ()
    paused: tuple = ()
    reset: tuple = ()
    cuts: tuple = ()  # pairs of machines, from and to

    def __str__(self):
        machines = self.killed + self.stopped + self.paused + self.reset
        return f"{self.kind}: {', '.join(machines or map(' > '.join, self.cuts))}"


class Planned(NamedTuple):
    start_s: float
    end_s: float
    fault: Fault


def schedule(seed, duration_s, clients):
    """Kinds are dealt like cards, so that even a short run has many different ones."""
    random = Random(f"{seed} faults")
    fragile, planned, deck, now_s = random.choice(BROKERS), [], [], 0
    while now_s < duration_s:
        if not deck:
            deck = _deck(random, fragile, clients)
            pace_s = random.choice([7, 12]) if planned else 4
        fault = deck.pop()
        length_s = 0 if fault.reset else random.choice([1, 6, 6, 10]) * random.uniform(0.4, 1)
        planned.append(Planned(now_s, min(now_s + length_s, duration_s), fault))
        # Bursts put one fault into the midst of the recovery from another.
        now_s += random.random() * random.choice([0.2, pace_s, pace_s, pace_s])
    return planned


def isolation(machine, others):
    return tuple(p for o in others if o != machine for p in ((machine, o), (o, machine)))


def _deck(random, fragile, clients):
    def one():
        return (random.choice(BROKERS),)

    def both_ways(others):
        return isolation(*one(), others)

    def one_way(others):
        return both_ways(others)[random.randrange(2) :: 2]

    def pair():
        return isolation(first, [random.choice(BROKERS[BROKERS.index(first) + 1 :])])

    first = random.choice(BROKERS[:-1])
    usual = [
        Fault("kill", killed=one()),
        Fault("pause", paused=one()),
        Fault("cut brokers", cuts=pair()),
        Fault("cut brokers one way", cuts=one_way(BROKERS)),
        Fault("cut zookeeper", cuts=both_ways([ZOOKEEPER])),
        Fault("cut clients one way", cuts=one_way(clients)),
        Fault("isolate", cuts=both_ways([*BROKERS, ZOOKEEPER])),
    ]
    rest = [
        Fault("kill", killed=one()),
        Fault("kill two", killed=tuple(random.sample(BROKERS, 2))),
        Fault("kill all", killed=BROKERS),
        Fault("kill zookeeper", killed=(ZOOKEEPER,)),
        Fault("wipe", killed=(fragile,), wiped=(fragile,)),
        Fault("stop", stopped=one()),
        Fault("pause", paused=one()),
        Fault("pause zookeeper", paused=(ZOOKEEPER,)),
        Fault("cut zookeeper one way", cuts=one_way([ZOOKEEPER])),
        Fault("cut clients", cuts=both_ways(clients)),
        Fault("reset", reset=one()),
    ]
    return random.sample(rest, len(rest)) + random.sample(usual, len(usual))
