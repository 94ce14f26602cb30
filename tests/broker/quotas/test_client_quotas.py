"""Which quota applies to whom, who shares it, and what is remembered."""

from types import SimpleNamespace

import pytest

from broker.quotas import client_quotas
from broker.quotas.client_quotas import FETCH, PRODUCE, ClientQuotaManager

PRECEDENCE = [
    "users/ann/clients/app",
    "users/ann/clients/<default>",
    "users/ann",
    "users/<default>/clients/app",
    "users/<default>/clients/<default>",
    "users/<default>",
    "clients/app",
    "clients/<default>",
]


class Rig:
    def __init__(self, entities):
        self.now_ms = 0
        self.timers = []
        self.settings = SimpleNamespace(entities=entities, on_change=[], on_tenant_change=[])
        host = SimpleNamespace(clock=self, tasks=self)
        self.quotas = ClientQuotaManager(host, self.settings, 1)

    def monotonic_ms(self):
        return self.now_ms

    def later(self, delay_ms, callback):
        self.timers.append(callback)
        return callback

    def throttle_ms(self, size_bytes, user="ann", client_id="app", kind=PRODUCE):
        return self.quotas.tenant(f"User:{user}", client_id).charge(kind, size_bytes)


@pytest.mark.parametrize("first", range(len(PRECEDENCE)))
def test_the_most_specific_quota_wins(first):
    rates = {entity: {PRODUCE: "1"} for entity in PRECEDENCE[first:]}
    rig = Rig(rates | {PRECEDENCE[first]: {PRODUCE: "1000"}})
    assert rig.throttle_ms(3000) == 2000


def test_each_kind_has_its_own_precedence():
    rig = Rig({"users/ann": {PRODUCE: "1000"}, "clients/app": {PRODUCE: "1", FETCH: "500"}})
    assert (rig.throttle_ms(2000), rig.throttle_ms(2000, kind=FETCH)) == (1000, 3000)


@pytest.mark.parametrize(
    ("entity", "with_own_clients", "with_other_users"),
    [
        ("users/ann/clients/<default>", False, None),
        ("users/<default>/clients/<default>", False, False),
        ("users/<default>", True, False),
        ("clients/<default>", False, True),
    ],
)
def test_a_quota_is_shared_by_all_whom_its_entity_cannot_tell_apart(
    entity, with_own_clients, with_other_users
):
    rig = Rig({entity: {PRODUCE: "1000"}})
    assert rig.throttle_ms(2000)
    assert bool(rig.throttle_ms(1, client_id="other")) == with_own_clients
    other = rig.quotas.tenant("User:bo", "app")
    assert (other and bool(other.charge(PRODUCE, 1))) == with_other_users


def test_only_one_window_of_unused_quota_is_saved():
    rig = Rig({"users/ann": {PRODUCE: "1000"}})
    assert rig.throttle_ms(1000) == 0
    rig.now_ms += 60_000
    assert rig.throttle_ms(1500) == 500


@pytest.mark.parametrize("text", ["fast", "0", "-5", "nan", "inf"])
def test_a_damaged_value_in_the_store_is_logged_and_ignored(text, caplog):
    assert Rig({"users/ann": {PRODUCE: text}}).quotas.tenant("User:ann", "app") is None
    assert "users/ann" in caplog.text


def test_endless_client_ids_come_to_share_a_bucket_and_are_forgotten(monkeypatch):
    monkeypatch.setattr(client_quotas, "MAX_BUCKETS", 10)
    rig = Rig({"clients/<default>": {PRODUCE: "1000"}})
    throttles_ms = [rig.throttle_ms(1000, client_id=str(number)) for number in range(13)]
    assert throttles_ms == [0] * 11 + [1000, 2000]
    rig.now_ms += 3000
    rig.timers.pop()()
    assert not rig.timers
    assert [rig.throttle_ms(1000, client_id=name) for name in "ab"] == [0, 0]
