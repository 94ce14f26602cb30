"""Orders and their payments, as real producers send them: some late, doubled or malformed."""

import json
from datetime import UTC, datetime, timedelta
from random import Random
from typing import NamedTuple

ORDER_SCHEMA = "id LONG, shop STRING, amount LONG, at TIMESTAMP"
PAYMENT_SCHEMA = "order_id LONG, method STRING, amount LONG, at TIMESTAMP"
OPENING = datetime(2026, 3, 2, 9, tzinfo=UTC)

_SHOPS = {"Vienna": 5, "Graz": 3, "Linz": 2}  # by their share of the trade
_METHODS = ("card", "card", "transfer", "wallet")


class Event(NamedTuple):
    arrival: datetime
    key: bytes
    value: bytes


def generate(count: int, seed: int = 1) -> tuple[list[Event], list[Event]]:
    """`count` orders, about a second apart, and their payments. Both come in order of arrival."""
    chance = Random(seed)
    orders: list[Event] = []
    payments: list[Event] = []
    at = OPENING
    for number in range(1, count + 1):
        at += timedelta(milliseconds=round(chance.expovariate(1 / 1000)))
        [shop] = chance.choices(list(_SHOPS), list(_SHOPS.values()))
        cents = round(chance.lognormvariate(8, 0.7))
        orders += _sent(chance, number, at, {"id": number, "shop": shop, "amount": cents})
        if chance.random() < 0.9:
            paid_at = at + timedelta(seconds=round(chance.expovariate(1 / 90)))
            payment = {"order_id": number, "method": chance.choice(_METHODS), "amount": cents}
            payments += _sent(chance, number, paid_at, payment)
    return sorted(orders), sorted(payments)


def _sent(chance: Random, number: int, at: datetime, fields: dict[str, object]) -> list[Event]:
    """What reaches the broker of one event."""
    fields = {**fields, "at": at.isoformat(timespec="milliseconds")}
    value = json.dumps(fields).encode()
    luck = chance.random()
    delays_s = [chance.uniform(0, 2)]
    if luck < 0.005:
        value = value[: len(value) // 2]
    elif luck < 0.01:
        value = json.dumps({**fields, "amount": "12,50"}).encode()
    elif luck < 0.03:
        delays_s.append(chance.uniform(2, 30))  # a retry
    elif luck < 0.06:
        delays_s = [chance.uniform(30, 240)]  # a till that was offline
    elif luck < 0.07:
        delays_s = [chance.uniform(1800, 2400)]
    return [Event(at + timedelta(seconds=delay), b"%d" % number, value) for delay in delays_s]
