import pytest

from common.settings import ConfigError
from storage.config import LogConfig, StorageConfig, check_topic_settings, log_defaults


def test_the_finest_unit_of_a_broker_property_wins():
    assert log_defaults({"log.retention.hours": "2"}) == {"retention.ms": "7200000"}
    assert log_defaults({"log.retention.hours": "-1"}) == {"retention.ms": "-1"}
    given = {"log.retention.hours": "2", "log.retention.minutes": "1", "log.roll.ms": "5"}
    assert log_defaults(given) == {"retention.ms": "60000", "segment.ms": "5"}


def test_a_bad_default_is_reported_under_the_brokers_name():
    with pytest.raises(ConfigError, match=r"'1h' for log\.roll\.hours"):
        log_defaults({"log.roll.hours": "1h"})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"retention.mss": "1"}, "Did you mean retention.ms"),
        ({"cleanup.policy": "compact,erase"}, "one of compact, delete"),
        ({"segment.bytes": "13"}, "from 14"),
        ({"min.compaction.lag.ms": "2", "max.compaction.lag.ms": "1"}, "must not exceed"),
        ({"leader.replication.throttled.replicas": "*,0:1"}, "must stand alone"),
        ({"remote.storage.enable": "true"}, "no tiered storage"),
    ],
)
def test_bad_topic_settings_are_refused(settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        check_topic_settings(settings)


def test_settings_without_effect_are_named():
    assert check_topic_settings({"preallocate": "true", "retention.ms": "1"}) == ["preallocate"]


def test_the_timestamp_difference_stands_in_for_limits_that_are_unset():
    given = {"message.timestamp.difference.max.ms": "5", "message.timestamp.after.max.ms": "9"}
    config = LogConfig(given)
    assert (config.message_timestamp_before_max_ms, config.message_timestamp_after_max_ms) == (5, 9)


def test_log_dirs_wins_over_log_dir_and_names_each_directory_once():
    assert StorageConfig({"log.dir": "/x", "log.dirs": "/a/, /b"}).directories == ("/a", "/b")
    with pytest.raises(ConfigError, match="/a twice"):
        StorageConfig({"log.dirs": "/a,/a/"})
