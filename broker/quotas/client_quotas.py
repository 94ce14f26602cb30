"""Holds users and clients to their quotas, on this broker.

What a request uses is paid for afterwards, from a meter that fills at the quota's rate. A meter
in debt gives the response its throttle time, and keeps the tenant's next requests from starting,
on whichever connection they come, until the debt is paid. They then start in the order they came.
"""

import asyncio
import logging
import math
import types
from collections.abc import Callable, Coroutine, Generator, Sequence
from typing import Any, NamedTuple, TypeVar

from controller.metadata import entities
from controller.metadata.dynamic_config import DynamicConfigManager
from controller.metadata.entities import CLIENTS, USERS
from host import Host
from host.tasks import Timer

log = logging.getLogger(__name__)

T = TypeVar("T")

PRODUCE = "producer_byte_rate"
FETCH = "consumer_byte_rate"
TIME = "request_percentage"

MAX_METERS = 20_000  # past this, all who are new under a default quota share one meter

# The quota's value times this is what may be used in a millisecond: bytes, or milliseconds.
_SCALES = {PRODUCE: 1 / 1000, FETCH: 1 / 1000, TIME: 1 / 100}
_SWEEP_MS = 5000
_LONGEST_WAIT_MS = 3_600_000


class QuotaRule(NamedTuple):
    """One quota of one tenant."""

    kind: str
    entity: str
    sharers: int  # a hash of the names that share a meter, since a client id can be 32 KB long
    per_ms: float


class _TokenBucket:
    __slots__ = ("balance", "line", "rule", "timer", "updated_ms")

    def __init__(self, rule: QuotaRule, balance: float, now_ms: int) -> None:
        self.rule = rule
        self.balance = balance
        self.updated_ms = now_ms
        self.line: dict[Callable[[], None], None] = {}  # who waits, the earliest first
        self.timer: Timer | None = None


class ClientQuotaManager:
    def __init__(self, host: Host, settings: DynamicConfigManager, window_s: int) -> None:
        self.version = 0  # rises with each change, which makes every Tenant stale
        self.clock = host.clock
        self.window_ms = window_s * 1000
        self._tasks = host.tasks
        self._settings = settings
        self._entities: object = None
        self._rates: dict[tuple[str, str], float] = {}  # for a millisecond, by kind and entity
        self._meters: dict[tuple[str, str, int], _TokenBucket] = {}
        self._sweep_timer: Timer | None = None
        self._serving: _TokenBucket | None = None  # its first in line may pass every line, once
        settings.on_change.append(self._reread)
        self._reread(())

    def tenant(self, principal: str, client_id: str) -> "Tenant | None":
        """None if no quota applies."""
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
        """Returns the milliseconds until the meter is out of debt."""
        if not (meter := self._find(rule)):
            if len(self._meters) >= MAX_METERS:
                rule = rule._replace(sharers=0)
            meter = _TokenBucket(rule, rule.per_ms * self.window_ms, self.clock.monotonic_ms())
            self._meters[rule[:3]] = meter
            self._sweep_timer = self._sweep_timer or self._tasks.later(_SWEEP_MS, self._sweep)
        self._fill(meter)
        meter.balance -= amount
        return self._debt_ms(meter)

    def holds(self, rule: QuotaRule, resume: Callable[[], None]) -> bool:
        """Whether a request must wait. If so, `resume` is called when it may try again."""
        if not (meter := self._find(rule)):
            return False
        self._fill(meter)
        if meter.balance >= 0 and (not meter.line or self._serving):
            self._serving = None if self._serving is meter else self._serving
            return False
        meter.line[resume] = None
        self._arm(meter)
        return True

    def withdraw(self, rule: QuotaRule, resume: Callable[[], None]) -> None:
        if meter := self._find(rule):
            meter.line.pop(resume, None)

    def _find(self, rule: QuotaRule) -> _TokenBucket | None:
        meters = self._meters
        return meters.get(rule[:3]) or meters.get((rule.kind, rule.entity, 0))

    def _fill(self, meter: _TokenBucket) -> None:
        now_ms, per_ms = self.clock.monotonic_ms(), meter.rule.per_ms
        earned = (now_ms - meter.updated_ms) * per_ms
        meter.balance = min(meter.balance + earned, per_ms * self.window_ms)
        meter.updated_ms = now_ms

    def _debt_ms(self, meter: _TokenBucket) -> int:
        return math.ceil(min(max(-meter.balance / meter.rule.per_ms, 0), _LONGEST_WAIT_MS))

    def _arm(self, meter: _TokenBucket) -> None:
        if meter.line and not meter.timer:
            meter.timer = self._tasks.later(self._debt_ms(meter), lambda: self._serve(meter))

    def _serve(self, meter: _TokenBucket) -> None:
        """Let the first in line start one request."""
        meter.timer = None
        self._fill(meter)
        if meter.balance >= 0 and meter.line:
            resume = next(iter(meter.line))
            del meter.line[resume]
            self._serving = meter
            resume()
            self._serving = None
        self._arm(meter)

    def _sweep(self) -> None:
        """A meter that is full again is no different from a new one."""
        for key, meter in list(self._meters.items()):
            self._fill(meter)
            if not meter.line and meter.balance >= meter.rule.per_ms * self.window_ms:
                del self._meters[key]
        self._sweep_timer = self._tasks.later(_SWEEP_MS, self._sweep) if self._meters else None

    def _reread(self, _: Sequence[str]) -> None:
        if self._settings.entities is self._entities:
            return
        self._entities = self._settings.entities
        rates = {
            (kind, entity): value * _SCALES[kind]
            for entity, own in self._settings.entities.items()
            for kind, value in quotas_in(entity, own).items()
        }
        if rates == self._rates:
            return
        self._rates = rates
        self.version += 1
        for key, meter in list(self._meters.items()):
            self._fill(meter)
            if per_ms := rates.get(key[:2]):
                meter.rule = meter.rule._replace(per_ms=per_ms)
            else:
                del self._meters[key]
            if meter.timer:
                meter.timer.cancel()
                meter.timer = None
            for resume in meter.line:
                self._tasks.soon(resume)
            meter.line.clear()


class Tenant:
    """The quotas of one user with one client id."""

    __slots__ = ("_quotas", "_rules")

    def __init__(self, quotas: ClientQuotaManager, rules: dict[str, QuotaRule]) -> None:
        self._quotas = quotas
        self._rules = rules

    def holds(self, kind: str | None, resume: Callable[[], None]) -> bool:
        """Whether a request must wait, for time or for bytes of that kind."""
        rules = (self._rules.get(kind or ""), self._rules.get(TIME))
        return any(rule and self._quotas.holds(rule, resume) for rule in rules)

    def withdraw(self, resume: Callable[[], None]) -> None:
        for rule in self._rules.values():
            self._quotas.withdraw(rule, resume)

    def charge(self, kind: str | None, amount: float) -> int:
        """Returns the throttle time of that kind."""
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
    def timed(self, work: Coroutine[Any, Any, T]) -> Generator[Any, None, T]:
        """Await a handler, and charge its time on the loop. Where it yields, it pays its debt."""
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
                if awaited is None and debt_ms:
                    yield from asyncio.sleep(debt_ms / 1000).__await__()
                else:
                    yield awaited
            except BaseException as error:
                thrown = error


def quotas_in(entity: str, settings: dict[str, str]) -> dict[str, float]:
    """The quotas among an entity's settings, which may hold credentials too."""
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
