"""The page of a topic's settings, and the action that changes one of them."""

from collections.abc import Iterator, Mapping
from math import inf

from broker.config.described_configs import DEFAULT, TOPIC, config_entry, topic_configs
from broker.http.actions.action import (
    Action,
    FoundTopic,
    action,
    topic_with_settings,
    with_defaults,
)
from broker.http.actions.offers import topic_offer
from broker.http.actions.quantities import example, readable, setting_value
from broker.http.api.query import numbers_first
from broker.http.api.request import ConsoleRequest, Json
from broker.security.acl.authorizer import Operation, Resource
from common.settings import ConfigError, ConfigType, as_text, suggestion
from host.http import HttpError
from protocol.messages.admin.configs import DescribeConfigsResourceResult
from storage.config import WITHOUT_EFFECT, LogConfig, check_topic_settings

_SOURCES = dict(enumerate(["topic", "broker", "all-brokers", "file", "default"], TOPIC))
_LONGEST_VALUE = 32_767  # in bytes, as for any text in a request of Kafka
_POLICIES = "delete", "compact", "compact,delete"


async def settings(request: ConsoleRequest) -> Json:
    """Every setting of a topic. Its `default` is what it would be if the topic did not set it."""
    topic = await topic_with_settings(request, request.query.text("name"))
    request.viewer.require(Operation.DESCRIBE_CONFIGS, Resource.TOPIC, topic.name)
    given, defaults = _described(request, topic, topic.own), _described(request, topic, {})
    search, only_changed = request.query.search(), request.query.text("show") == "changed"
    rows = [
        _row(each, defaults[name].value)
        for name, each in sorted(given.items())
        if search in f"{name} {each.documentation}".casefold()
        and (name in topic.own or not only_changed)
    ]
    order = request.query.order(("name", "value", "default", "rank"), "rank")
    rows = await order.sort(request.host.clock, rows, lambda row: numbers_first(row[order.column]))
    return {"rows": rows, "sort": str(order), "offer": topic_offer(request, topic)}


def _described(
    request: ConsoleRequest, topic: FoundTopic, own: Mapping[str, str]
) -> dict[str, DescribeConfigsResourceResult]:
    """What DescribeConfigs would say, and also the settings that it names only if they are set."""
    first = topic.cached.partitions.get(0)
    listed = topic_configs(request.wiring.settings, own, len(first.replicas) if first else 1)
    return {
        name: config_entry(name, as_text(setting.default), setting, [], read_only=False)
        for name, setting in LogConfig.declared.items()
    } | {each.name: each for each in listed}


def _row(each: DescribeConfigsResourceResult, default: str | None) -> Json:
    name, source, setting = each.name, each.config_source, LogConfig.declared[each.name]
    choices = ("true", "false") if setting.kind is ConfigType.BOOLEAN else setting.choices
    return {
        "name": name,
        "value": each.value,
        "readable": readable(name, each.value),
        "default": default,
        "readable_default": readable(name, default),
        "source": _SOURCES[source],
        "property": each.synonyms[0].name if TOPIC < source < DEFAULT else None,
        "rank": source + (source == DEFAULT and name in WITHOUT_EFFECT),
        "meaning": each.documentation,
        "choices": _POLICIES if name == "cleanup.policy" else choices,
        "example": example(name),
    }


def typed_value(name: str, typed: str) -> str:
    if name not in LogConfig.declared:
        hint = suggestion(name, LogConfig.declared)
        raise HttpError(400, f"A topic has no setting {name!r:.100}.{hint}")
    if len(typed.encode()) > _LONGEST_VALUE:
        raise HttpError(400, f"The value of {name} is longer than {_LONGEST_VALUE:,} bytes.")
    try:
        return setting_value(name, typed)
    except ValueError as error:
        raise HttpError(400, str(error)) from None


@action
async def change(action: Action) -> Json:
    """Give one setting a value, or with `to_default` take the topic's own value away."""
    topic, form = await action.topic(Operation.ALTER_CONFIGS), action.form
    name = form.text("setting").strip()
    own = {key: text for key, text in topic.own.items() if key != name}
    if form.flag("to_default") and name in LogConfig.declared:
        value = None
    else:
        value = own[name] = typed_value(name, form.text("value"))
    try:
        check_topic_settings(own)  # so that no name is asked for a change that will be refused
    except ConfigError as error:
        raise HttpError(400, f"{str(error).removesuffix('.')}.") from None
    if losses := list(_losses(topic.config, with_defaults(action.request, own))):
        action.require_name(topic.name, " ".join(losses))
    wanted = "its default" if value is None else f"{value!r:.200}"
    with action.logged(f"set {name} of topic {topic.name} to {wanted}"):
        await action.admin.alter_configs(topic.name, {name: value})
    return {"value": value}


def _losses(old: LogConfig, new: LogConfig) -> Iterator[str]:
    """Say what the new settings would destroy that the old ones keep."""

    def said(name: str) -> str:
        return readable(name, new.text(name)) or ""

    def limit(config: LogConfig, amount: int) -> float:
        return amount if config.deletes and amount >= 0 else inf

    if limit(new, new.retention_ms) < limit(old, old.retention_ms):
        yield f"Records older than {said('retention.ms')} will be deleted."
    if limit(new, new.retention_bytes) < limit(old, old.retention_bytes):
        yield f"Each partition will lose its oldest records beyond {said('retention.bytes')}."
    if new.compacts and not old.compacts:
        yield "Compaction will delete all but the last record of each key."
    if new.compacts and new.delete_retention_ms < old.delete_retention_ms:
        yield f"Tombstones will be deleted after {said('delete.retention.ms')}."
    if new.compacts and new.min_compaction_lag_ms < old.min_compaction_lag_ms:
        yield f"A key's earlier records may be deleted after {said('min.compaction.lag.ms')}."
    if new.unclean_leader_election_enable and not old.unclean_leader_election_enable:
        yield "A replica that lacks acknowledged records may become the leader, which loses them."
