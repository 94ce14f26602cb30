"""Holds users and clients to their quotas of bytes and of time, on this broker.

Kafka's class is ClientQuotaManager (KIP-13 for bytes, KIP-55 for users and KIP-124 for time).

Each quota has a token bucket, which fills at the quota's rate. A request is served first and paid
for afterwards, so a bucket can go into debt. The response then carries the time until the debt is
paid as its throttle time. The tenant's next requests wait for that long in the broker, on whichever
connection they come, and then start in the order in which they came.
"""

import asyncio
import logging
import math
import types
from collections.abc import Callable, Coroutine, Generator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from controller.metadata import entities
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import CLIENTS, USERS
from host import Host
from host.tasks import Timer

log = logging.getLogger(__name__)

T = TypeVar("T")

# The three kinds of quota.
PRODUCE = "producer_byte_rate"
FETCH = "consumer_byte_rate"
TIME = "request_percentage"

MAX_BUCKETS = 20_000  # beyond this, all newcomers under a default quota share one bucket

# Multiplied by this, a quota's value gives the bytes or milliseconds allowed in each millisecond.
_SCALES = {PRODUCE: 1 / 1000, FETCH: 1 / 1000, TIME: 1 / 100}
_SWEEP_MS = 5000
_LONGEST_WAIT_MS = 3_600_000


class QuotaRule(NamedTuple):
    """One quota of one tenant. Its first three fields are the key of its bucket."""

    kind: str
    entity: str  # the user, client id or default for which the quota is set
    sharers: int  # a hash of the names that share a bucket, since a client id can be 32 KB long
    per_ms: float


class _TokenBucket:
    """What is left of one quota, and who waits for it."""

    __slots__ = ("_updated_ms", "_window_ms", "balance", "line", "per_ms")

    def __init__(self, per_ms: float, window_ms: int, now_ms: int) -> None:
        self.per_ms = per_ms
        self.balance = per_ms * window_ms  # negative while it is in debt
        self.line: dict[Callable[[], None], None] = {}  # how to resume each waiter, oldest first
        self._window_ms = window_ms
        self._updated_ms = now_ms

    def update(self, now_ms: int, spent: float = 0) -> bool:
        """Add what has been earned and take what is spent. Return whether it is now full."""
        most = self.per_ms * self._window_ms
        self.balance = min(self.balance + (now_ms - self._updated_ms) * self.per_ms, most) - spent
        self._updated_ms = now_ms
        return self.balance >= most

    def change_rate(self, per_ms: float, now_ms: int) -> None:
        self.update(now_ms)
        self.per_ms = per_ms

    def debt_ms(self) -> int:
        return math.ceil(min(max(-self.balance / self.per_ms, 0), _LONGEST_WAIT_MS))


class ClientQuotaManager:
    def __init__(self, host: Host, settings: DynamicConfigManager, window_s: int) -> None:
        self.version = 0  # rises when a quota changes, after which each Tenant must be made anew
        self.clock = host.clock
        self.window_ms = window_s * 1000
        self._tasks = host.tasks
        self._changed: set[tuple[str, str]] = set()  # the rates that `_apply` has yet to act on
        self._rates: dict[tuple[str, str], float] = {}  # for a millisecond, by kind and entity
        self._buckets: dict[tuple[str, str, int], _TokenBucket] = {}
        self._timers: dict[_TokenBucket, Timer] = {}  # for each bucket that has waiters
        self._sweep_timer: Timer | None = None
        # Set while a bucket resumes its first waiter, who must not be sent to the end of a line.
        self._serving: _TokenBucket | None = None
        settings.on_tenant_change.append(self._set_rates)
        settings.on_change.append(self._apply)
        for entity, own in settings.entities.items():
            self._set_rates(entity, own)
        self._apply(())

    def tenant(self, principal: str, client_id: str) -> "Tenant | None":
        """Return the quotas of a user with a client id, or None if no quota applies."""
        if not self._rates:
            return None
        user = principal.partition(":")[2]
        choices: list[entities.Names] = []  # in Kafka's order of precedence
        for name in (user, None):
            choices += {USERS: name, CLIENTS: client_id}, {USERS: name, CLIENTS: None}
            choices.append({USERS: name})
        choices += {CLIENTS: client_id}, {CLIENTS: None}
        rules: dict[str, QuotaRule] = {}
        for names in choices:
            entity = entities.join(names)
            for kind in _SCALES:
                if kind not in rules and (per_ms := self._rates.get((kind, entity))):
                    sharers = (USERS in names and user, CLIENTS in names and client_id)
                    rules[kind] = QuotaRule(kind, entity, hash(sharers) or 1, per_ms)
        return Tenant(self, rules) if rules else None

    def charge(self, rule: QuotaRule, amount: float) -> int:
        """Take an amount from a rule's bucket, and return the milliseconds until it is paid."""
        if not (bucket := self._find(rule)):
            if len(self._buckets) >= MAX_BUCKETS:
                rule = rule._replace(sharers=0)
            bucket = _TokenBucket(rule.per_ms, self.window_ms, self.clock.monotonic_ms())
            self._buckets[rule[:3]] = bucket
            self._sweep_timer = self._sweep_timer or self._tasks.later(_SWEEP_MS, self._sweep)
        bucket.update(self.clock.monotonic_ms(), amount)
        return bucket.debt_ms()

    def must_wait(self, rule: QuotaRule, resume: Callable[[], None]) -> bool:
        """Whether a request must wait. If so, `resume` is called when it may try again."""
        if not (bucket := self._find(rule)):
            return False
        bucket.update(self.clock.monotonic_ms())
        if bucket.balance >= 0 and (not bucket.line or self._serving):
            self._serving = None if self._serving is bucket else self._serving
            return False
        bucket.line[resume] = None
        self._arm(bucket)
        return True

    def stop_waiting(self, rule: QuotaRule, resume: Callable[[], None]) -> None:
        if bucket := self._find(rule):
            bucket.line.pop(resume, None)

    def _find(self, rule: QuotaRule) -> _TokenBucket | None:
        buckets = self._buckets
        return buckets.get(rule[:3]) or buckets.get((rule.kind, rule.entity, 0))

    def _arm(self, bucket: _TokenBucket) -> None:
        if bucket.line and bucket not in self._timers:
            self._timers[bucket] = self._tasks.later(bucket.debt_ms(), lambda: self._serve(bucket))

    def _serve(self, bucket: _TokenBucket) -> None:
        """Let the first in line start one request, if the debt is paid."""
        del self._timers[bucket]
        bucket.update(self.clock.monotonic_ms())
        if bucket.balance >= 0 and bucket.line:
            resume = next(iter(bucket.line))
            del bucket.line[resume]
            self._serving = bucket
            resume()
            self._serving = None
        self._arm(bucket)

    def _sweep(self) -> None:
        """Forget the buckets that are full again, since they are no different from new ones."""
        now_ms = self.clock.monotonic_ms()
        self._buckets = {k: b for k, b in self._buckets.items() if not b.update(now_ms) or b.line}
        self._sweep_timer = self._tasks.later(_SWEEP_MS, self._sweep) if self._buckets else None

    def _set_rates(self, entity: str, settings: Mapping[str, str]) -> None:
        quotas = quotas_in(entity, settings)
        for kind, scale in _SCALES.items():
            if (per_ms := quotas.get(kind, 0) * scale) != self._rates.get((kind, entity), 0):
                self._changed.add((kind, entity))
                self._rates[kind, entity] = per_ms
                if not per_ms:
                    del self._rates[kind, entity]

    def _apply(self, _: Sequence[str]) -> None:
        """Apply changed quotas, and let every waiting request try again under them."""
        changed, self._changed = self._changed, set()
        if not changed:
            return
        self.version += 1
        now_ms = self.clock.monotonic_ms()
        for key in [key for key in self._buckets if key[:2] in changed]:
            if per_ms := self._rates.get(key[:2]):
                self._buckets[key].change_rate(per_ms, now_ms)
            else:
                del self._buckets[key]
        timers, self._timers = self._timers, {}
        for bucket, timer in timers.items():
            timer.cancel()
            for resume in bucket.line:
                self._tasks.soon(resume)
            bucket.line.clear()


class Tenant:
    """The quotas of one user with one client id. A `kind` of None is a request of no byte quota."""

    def __init__(self, quotas: ClientQuotaManager, rules: dict[str, QuotaRule]) -> None:
        self._quotas = quotas
        self._rules = rules

    def must_wait(self, kind: str | None, resume: Callable[[], None]) -> bool:
        """Whether a request must wait, for time or for bytes of that kind."""
        rules = (self._rules.get(kind or ""), self._rules.get(TIME))
        return any(rule and self._quotas.must_wait(rule, resume) for rule in rules)

    def stop_waiting(self, resume: Callable[[], None]) -> None:
        for rule in self._rules.values():
            self._quotas.stop_waiting(rule, resume)

    def charge(self, kind: str | None, amount: float) -> int:
        """Charge the quota of that kind, if there is one, and return its throttle time."""
        rule = self._rules.get(kind or "")
        return self._quotas.charge(rule, amount) if rule else 0

    def admit(self, kind: str | None, request: Any, size_bytes: int) -> None:
        """Charge for a Produce, and keep a Fetch to what the quota allows at once."""
        if kind == PRODUCE:
            self.charge(kind, size_bytes)
        elif kind == FETCH and (rule := self._rules.get(kind)):
            most_bytes = math.ceil(rule.per_ms * self._quotas.window_ms)
            request.max_bytes = min(request.max_bytes, most_bytes)
            request.min_bytes = min(request.min_bytes, most_bytes)

    @types.coroutine
    def timed(self, work: Coroutine[Any, Any, T], may_wait: bool = True) -> Generator[Any, None, T]:
        """Await a handler, and charge for the time that it runs, but not for its waits.

        That needs a look at the clock around each of its steps, so this drives the coroutine by
        hand. With `may_wait`, a handler that pauses between two time slices also waits out the
        tenant's debt there. That is only for one that holds nothing which other clients need.
        """
        clock = self._quotas.clock
        thrown: BaseException | None = None
        while True:
            started_ms = clock.monotonic_ms()
            try:
                awaited = work.throw(thrown) if thrown else work.send(None)
            except StopIteration as end:
                result: T = end.value
                return result
            finally:
                debt_ms = self.charge(TIME, clock.monotonic_ms() - started_ms)
            try:
                thrown = None
                if may_wait and awaited is None and debt_ms:
                    yield from asyncio.sleep(debt_ms / 1000).__await__()
                else:
                    yield awaited
            except BaseException as error:
                thrown = error


def quotas_in(entity: str, settings: Mapping[str, str]) -> dict[str, float]:
    """Return the quotas among an entity's settings, which may hold credentials too."""
    found = {}
    for kind in _SCALES:
        try:
            if kind in settings:
                if not 0 < (value := float(settings[kind])) < math.inf:
                    raise ValueError
                found[kind] = value
        except ValueError:
            log.error("Ignoring %s of %s: %r is no number above 0", kind, entity, settings[kind])
    return found
