"""Numbers, times and sizes, as they are typed and shown."""

from random import Random

import pytest

from broker.http.actions.quantities import readable, setting_value


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("retention.ms", " 604,800,000 ", "604800000"),
        ("retention.ms", "604 800 000", "604800000"),
        ("retention.ms", "7 Days", "604800000"),
        ("retention.ms", "1.5h", "5400000"),
        ("retention.ms", "\N{MINUS SIGN}1", "-1"),
        ("retention.ms", "Unlimited", "-1"),
        ("flush.ms", "unlimited", "9223372036854775807"),
        ("segment.bytes", "1GiB", "1073741824"),
        ("segment.bytes", "500 mb", "500000000"),
        ("cleanup.policy", " compact ", "compact"),
        ("leader.replication.throttled.replicas", "", ""),
    ],
)
def test_a_value_may_be_typed_as_people_write_it(name, typed, value):
    assert setting_value(name, typed) == value


@pytest.mark.parametrize(
    "typed", ["1,5", "0,500", "1,5 days", "1.000", "604.800.000", "6 m", "7 GB", "1e6", ""]
)
def test_a_value_that_could_be_misread_is_refused(typed):
    with pytest.raises(ValueError, match=r"retention\.ms"):
        setting_value("retention.ms", typed)


@pytest.mark.parametrize(
    ("name", "value", "shown"),
    [
        ("retention.ms", "604800000", "7 days"),
        ("retention.ms", "5400000", "90 minutes"),
        ("retention.ms", "7", "7 ms"),
        ("retention.bytes", "-1", "unlimited"),
        ("segment.bytes", "1073741824", "1 GiB"),
        ("max.message.bytes", "1048588", "about 1 MiB"),
        ("min.insync.replicas", "2", None),
        ("local.retention.ms", "-2", None),
    ],
)
def test_a_value_is_shown_in_a_unit_that_suits_it(name, value, shown):
    assert readable(name, value) == shown


@pytest.mark.parametrize("name", ["retention.ms", "retention.bytes"])
def test_what_is_shown_as_exact_can_be_typed_back(name):
    random = Random(1)
    for _ in range(2000):
        unit = random.choice([1, 100, 1000, 1024, 60_000, 1 << 20, 3_600_000, 10**9, 1 << 40])
        value = str(random.randrange(3000) * unit)
        if not (shown := readable(name, value)).startswith("about"):
            assert setting_value(name, shown) == value
