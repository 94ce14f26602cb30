"""Asks the source for what a backup keeps besides records: settings, and groups' positions.

What this user may not see fails the backup. Only an option can leave it out. The exception is
the groups' own settings: few groups have any, so the backup only notes that it could not see them.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager

from client.admin.admin import SET_ON_TOPIC
from client.admin.share_groups import GROUP_RESOURCE, SHARE, ShareGroupAdmin
from klamm.cli.admin.backups.contents import BackupContents, SavedPosition, SavedTopic
from klamm.cli.admin.backups.topic_settings import INHERITED, is_restoring
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus, missing
from protocol.errors import Code, KafkaError
from protocol.messages.metadata import DescribeClusterRequest
from protocol.names import OFFSETS_TOPIC, TopicPartition

_MAY_DESCRIBE = 1 << 8  # among the authorized operations
_SET_ON_GROUP = 8  # the `config_source` of a setting that is the group's own
_FEWER_GROUPS = "Name the groups with --group, or give --no-groups."
_DENIALS = (Code.TOPIC_AUTHORIZATION_FAILED, Code.GROUP_AUTHORIZATION_FAILED)


@contextmanager
def needing(permission: str, way_out: str = "") -> Iterator[None]:
    """Turn a denial into a sentence that says what is lacking."""
    try:
        yield
    except KafkaError as error:
        if error.code not in _DENIALS:
            raise
        sentence = f"Denied: this user lacks {permission}. {way_out}"
        raise CommandError(sentence.strip(), ExitStatus.DENIED) from None


async def add_settings(brokers: CommandClient, topic: SavedTopic) -> None:
    way_out = "--no-settings makes a backup without settings."
    with needing(f"DescribeConfigs on the topic {topic.name!r}", way_out):
        described = await brokers.admin.describe_configs([topic.name])
    if topic.name not in described:
        raise missing("Topic", topic.name)
    for each in described[topic.name]:
        if each.value is not None and each.config_source == SET_ON_TOPIC:
            topic.settings[each.name] = each.value
        elif each.value is not None and each.name in INHERITED:
            topic.inherited[each.name] = each.value
    if is_restoring(topic.settings):
        raise CommandError(
            f"The restore of {topic.name!r} is unfinished, so it has other settings and may lack "
            f"records. Finish that first. {way_out}"
        )


async def add_group_settings(
    brokers: CommandClient, contents: BackupContents, omit: Callable[[str], None]
) -> None:
    hidden = []
    for group in sorted({each.group for each in contents.positions}):
        try:
            if own := await own_settings(brokers, group):
                contents.group_settings[group] = own
        except KafkaError as error:
            if error.code != Code.GROUP_AUTHORIZATION_FAILED:
                raise
            hidden.append(group)
    if hidden:
        more = f" and {len(hidden) - 1} more" * (len(hidden) > 1)
        omit(f"Without DescribeConfigs, any settings of group {hidden[0]!r}{more} are left out.")


async def own_settings(brokers: CommandClient, group: str) -> dict[str, str]:
    try:
        described = (await brokers.admin.describe_configs([group], GROUP_RESOURCE)).get(group, ())
    except KafkaError as error:
        if error.code != Code.INVALID_REQUEST:  # before Kafka 4.0, groups have no settings
            raise
        return {}
    own = (each for each in described if each.config_source == _SET_ON_GROUP)
    return {each.name: each.value for each in own if each.value is not None}


async def find_positions(
    brokers: CommandClient, names: Collection[TopicPartition], wanted: Sequence[str]
) -> list[SavedPosition]:
    """The positions in these partitions of the `wanted` groups, or by default of all."""
    if not wanted:
        await _check_all_groups_are_listed(brokers)
    listed, positions = await brokers.admin.list_groups(), []
    for group in sorted(set(wanted or listed)):
        is_shared = group in listed and listed[group].group_type.lower() == SHARE
        with needing(f"Describe on the group {group!r}", _FEWER_GROUPS):
            found = await positions_of(brokers, group, is_shared)
        if wanted and not found.keys() & names:
            sentence = f"Group {group!r} has no position in these topics."
            raise CommandError(sentence, ExitStatus.MISSING)
        positions += [
            SavedPosition(group, is_shared, *name, *found[name])
            for name in sorted(found)
            if name in names
        ]
    return positions


async def positions_of(
    brokers: CommandClient, group: str, is_shared: bool
) -> dict[TopicPartition, tuple[int, str]]:
    """A group's offsets, each with its metadata."""
    try:
        if is_shared:
            starts = await ShareGroupAdmin(brokers, group, brokers.timeout_ms).offsets()
            return {name: (each.start, "") for name, each in starts.items()}
        committed = await brokers.admin.fetch_offsets(group)
        return {name: (each.offset, each.metadata) for name, each in committed.items()}
    except KafkaError as error:
        if error.code != Code.GROUP_ID_NOT_FOUND:
            raise
        return {}


async def _check_all_groups_are_listed(brokers: CommandClient) -> None:
    """ListGroups says nothing of the groups that a user may not see, or whose broker is down."""
    request = DescribeClusterRequest(include_cluster_authorized_operations=True)
    if not (await brokers.admin.call(request)).cluster_authorized_operations & _MAY_DESCRIBE:
        raise CommandError(
            "Denied: this user lacks Describe on the cluster, so some groups may be hidden from "
            f"it. {_FEWER_GROUPS}",
            ExitStatus.DENIED,
        )
    await brokers.retry(lambda: brokers.refresh([OFFSETS_TOPIC]), brokers.timeout_ms)
    if any(each.leader_id < 0 for each in brokers.topics[OFFSETS_TOPIC].partitions):
        raise CommandError(
            f"Some groups cannot be read, as a partition of {OFFSETS_TOPIC} has no leader. "
            f"{_FEWER_GROUPS}"
        )
