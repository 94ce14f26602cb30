"""Gives the groups on the target of a restore their positions in the restored records.

In a topic that is being restored, a group's own position means other records, and is replaced.
In one that an earlier run has finished, the group may have read on since, and keeps its position.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from client.admin.admin import Committed
from client.admin.share_groups import GROUP_RESOURCE, SHARE, ShareGroupAdmin
from client.network.coordinator import GROUP, CoordinatorClient
from client.network.errors import is_retriable
from klamm.cli.admin.backups.contents import SavedPosition
from klamm.cli.admin.backups.survey import needing, own_settings, positions_of
from klamm.cli.admin.backups.target_partition import TargetPartition
from klamm.cli.admin.backups.target_topic import TargetTopic
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, explain
from klamm.cli.admin.output import counted
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_membership import HeartbeatRequest
from protocol.names import TopicPartition, by_topic

_FEWER_GROUPS = "Choose other groups with --group, or give --no-groups."
_PARTITIONS_IN_A_COMMIT = 1000


@dataclass(eq=False)
class _RestoredGroup:
    name: str
    is_shared: bool
    positions: dict[TargetPartition, SavedPosition]
    present: Mapping[TopicPartition, tuple[int, str]]


class TargetGroups:
    def __init__(self, brokers: CommandClient, topics: Iterable[TargetTopic]) -> None:
        self._brokers = brokers
        self._topics = {topic.saved.name: topic for topic in topics}
        self._groups: list[_RestoredGroup] = []
        self._settings: Mapping[str, Mapping[str, str]] = {}

    def __len__(self) -> int:
        return len(self._groups)

    async def inspect(
        self, positions: Iterable[SavedPosition], settings: Mapping[str, Mapping[str, str]]
    ) -> None:
        """Refuse a group that cannot be given its positions, and have the others' translated."""
        self._settings = settings
        for name, saved in by_topic((each.group, each) for each in positions):
            with needing(f"Describe on the group {name!r}", _FEWER_GROUPS):
                await self._inspect(name, saved)
        wanted = ((p, each.offset) for g in self._groups for p, each in g.positions.items())
        for partition, offsets in by_topic(wanted):
            partition.translate(offsets)

    async def restore(self, note: Callable[[str], None]) -> None:
        for group in self._groups:
            await self._restore_settings(group.name, note)
            new = {
                partition.name: Committed(partition.new_offsets[saved.offset], saved.metadata)
                for partition, saved in group.positions.items()
            }
            try:
                with needing(f"Read on the group {group.name!r} or on its topics", _FEWER_GROUPS):
                    await self._commit(group, new)
            except KafkaError as error:
                if error.code not in (Code.UNKNOWN_MEMBER_ID, Code.NON_EMPTY_GROUP):
                    raise
                raise _active(group.name, "members") from None
            moved = [n for n in new if n in group.present and group.present[n][0] != new[n].offset]
            if moved:
                name, more = moved[0], f" and {len(moved) - 1} more" * (len(moved) > 1)
                note(
                    f"Group {group.name!r} had positions, which are replaced: "
                    f"{group.present[name][0]} by {new[name].offset} in {name}{more}."
                )

    async def _inspect(self, name: str, saved: list[SavedPosition]) -> None:
        brokers, is_shared = self._brokers, saved[0].is_shared
        shared = ShareGroupAdmin(brokers, name, brokers.timeout_ms)
        found = await brokers.admin.describe_group(name) or await shared.describe()
        if found and (found.protocol == SHARE) != is_shared:
            kinds = ("consumer", "share") if is_shared else ("share", "consumer")
            raise CommandError(
                f"Group {name!r} is a {kinds[0]} group here, and a {kinds[1]} group in the backup. "
                f"{_FEWER_GROUPS}"
            )
        try:
            present = await positions_of(brokers, name, is_shared)
        except KafkaError as error:
            if error.code != Code.UNSUPPORTED_VERSION:
                raise
            sentence = f"{name!r} is a share group, and these brokers have none. {_FEWER_GROUPS}"
            raise CommandError(sentence) from None
        positions = {}
        for each in saved:
            topic = self._topics[each.topic]
            partition = topic.partitions[each.partition]
            if not (topic.is_finished and partition.name in present):
                positions[partition] = each
        if positions and found and found.members:
            raise _active(name, counted(len(found.members), "member"))
        if positions:
            await self._check_may_read(name)
            self._groups.append(_RestoredGroup(name, is_shared, positions, present))

    async def _check_may_read(self, group: str) -> None:
        """A stranger's heartbeat needs Read and changes nothing, also if there is no such group."""
        coordinator = CoordinatorClient(self._brokers, group, GROUP, self._brokers.timeout_ms)
        request = HeartbeatRequest(group_id=group, generation_id=-1, member_id="klamm-restore")
        tolerated = Code.UNKNOWN_MEMBER_ID, Code.GROUP_ID_NOT_FOUND, Code.INVALID_GROUP_ID
        with needing(f"Read on the group {group!r}", _FEWER_GROUPS):
            await coordinator.call(request, tolerated)

    async def _restore_settings(self, group: str, note: Callable[[str], None]) -> None:
        """A setting that the group has here stays, since it may serve other topics too."""
        for key, value in self._settings.get(group, {}).items():
            try:
                if (own := (await own_settings(self._brokers, group)).get(key)) is None:
                    await self._brokers.admin.alter_configs(group, {key: value}, GROUP_RESOURCE)
                elif own != value:
                    note(f"Group {group!r} keeps {key}={own}, where the backup has {value}.")
            except KafkaError as error:
                if is_retriable(error):
                    raise
                note(f"Group {group!r} does not get {key}={value}: {explain(error, group)}")

    async def _commit(self, group: _RestoredGroup, new: dict[TopicPartition, Committed]) -> None:
        if group.is_shared:
            admin = ShareGroupAdmin(self._brokers, group.name, self._brokers.timeout_ms)
            await admin.alter_offsets({name: each.offset for name, each in new.items()})
            return
        items = list(new.items())
        for start in range(0, len(items), _PARTITIONS_IN_A_COMMIT):
            some = dict(items[start : start + _PARTITIONS_IN_A_COMMIT])
            await self._brokers.admin.commit_offsets(group.name, some)


def _active(group: str, members: str) -> CommandError:
    return CommandError(f"Group {group!r} has {members}; stop its consumers first. {_FEWER_GROUPS}")
