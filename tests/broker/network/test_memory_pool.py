"""Who gets the shared memory, and who loses it, with the clock in the test's hands."""

from collections import deque

from broker.network.memory_pool import MemoryPool

MIB = 1 << 20


class Rig:
    def __init__(self, limit_mib):
        self.ready, self.timers = deque(), []
        self.budget = MemoryPool(self, limit_mib * MIB, "the budget")

    def soon(self, callback):
        self.ready.append(callback)

    def later(self, delay_ms, callback):
        self.timers.append(callback)

    def run(self, ticks=0):
        for _ in range(ticks):
            timers, self.timers = self.timers, []
            for timer in timers:
                timer()
        while self.ready:
            self.ready.popleft()()


class Client:
    """Sends requests of one size. Like a real inbox, a large one grows fourfold at each step."""

    def __init__(self, rig, request_bytes=0):
        self.budget, self.request_bytes = rig.budget, request_bytes
        self.share_bytes = self.moved = self.served = 0
        self.waits = self.evicted = self.is_in_line = False

    def waits_for_loop(self):
        return self.is_in_line

    def moved_bytes(self):
        return self.moved

    def granted(self):
        self.waits = False

    def evict(self, reason):
        self.evicted = True

    def step(self):
        if self.waits or self.evicted:
            return
        self.moved += self.share_bytes
        if self.share_bytes == self.request_bytes:
            self.served, self.share_bytes = self.served + 1, 0
            self.budget.release(self)
        grown = max(4 * self.share_bytes, 64 << 10) if self.request_bytes > 2 * MIB else 2 * MIB
        self.share_bytes = min(grown, self.request_bytes)
        self.waits = not self.budget.ask(self, self.share_bytes, self.request_bytes)


def press(rig, clients, rounds):
    for _ in range(rounds):
        for client in clients:
            client.step()
        rig.run(ticks=1)
        assert rig.budget.used_bytes <= 128 * MIB
    assert not any(client.evicted for client in clients)
    assert all(client.served for client in clients)


def test_a_steady_crowd_of_smaller_requests_starves_none():
    rig = Rig(128)
    sizes = [900_000] * 300 + [MIB, 2 * MIB, 8 * MIB, 100 * MIB]
    press(rig, [Client(rig, size) for size in sizes], 40)


def test_large_requests_that_arrive_together_all_end():
    rig = Rig(128)
    press(rig, [Client(rig, 8 * MIB) for _ in range(40)], 100)


def test_a_request_that_needs_all_the_memory_is_not_stuck_behind_one_that_waits_for_it():
    rig = Rig(128)
    whole, other = Client(rig), Client(rig)
    assert rig.budget.ask(whole, 110 * MIB, 128 * MIB)
    whole.waits = other.waits = True
    assert not rig.budget.ask(other, MIB, 3 * MIB)
    assert not rig.budget.ask(whole, 128 * MIB, 128 * MIB)
    rig.run()
    assert (whole.waits, other.waits) == (False, True)


def test_a_small_request_passes_a_long_line_of_stallers():
    rig = Rig(8)
    for _ in range(1000):
        Client(rig, 2 * MIB).step()
    small = Client(rig, 20_000)
    small.step()
    for _ in range(8):
        rig.run(ticks=1)
        small.step()
    assert small.served


def test_who_waits_for_the_broker_outlasts_who_does_not_read():
    rig = Rig(4)
    waiting, deaf, new = Client(rig), Client(rig), Client(rig)
    rig.budget.hold(waiting, 2 * MIB, excused=True)
    rig.budget.hold(deaf, 3 * MIB // 2)
    rig.run(ticks=2)
    rig.budget.hold(new, MIB)
    assert [client.evicted for client in (waiting, deaf, new)] == [False, True, False]


def test_a_holder_that_waits_for_the_loop_is_not_taken_for_a_slow_one():
    rig = Rig(4)
    waiting, stalled, newcomer = (Client(rig, 2 * MIB) for _ in range(3))
    waiting.is_in_line = True
    waiting.step()
    stalled.step()
    rig.run(ticks=2)
    newcomer.step()
    assert (waiting.evicted, stalled.evicted) == (False, True)
