"""Works out and stores the new offsets of a group that is reset, for the command and the console.

It serves consumer groups of both protocols, and share groups, whose start offsets stand where the
others have committed ones. Kafka's class is OffsetsUtils.
"""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from client.admin.admin import Admin, Committed
from client.admin.group_descriptions import GroupDescription
from client.admin.share_groups import ShareGroupAdmin
from client.network.cluster import ClusterClient
from protocol.errors import Code, KafkaError
from protocol.messages.log_offsets import EARLIEST, LATEST
from protocol.names import TopicPartition


class ResetTarget(NamedTuple):
    kind: Literal["earliest", "latest", "time", "offset", "shift"]
    number: int = 0  # the time in milliseconds, the offset, or how far to shift


class OffsetMove(NamedTuple):
    """What a reset does in one partition, whose log reaches from `start` to `end`."""

    old: int | None
    new: int
    start: int
    end: int

    @property
    def skipped(self) -> int:
        """How many offsets that the group has yet to read it passes over."""
        return max(0, self.new - max(self.old or 0, self.start))

    @property
    def repeated(self) -> int:
        """How many offsets the group reads a second time."""
        return max(0, min(self.old or 0, self.end) - self.new)


class OffsetReset:
    """Like `Admin`, it retries until the timeout, and then raises KafkaError or OSError."""

    def __init__(self, cluster: ClusterClient, group: str, timeout_ms: int) -> None:
        self._group = group
        self._admin = Admin(cluster, timeout_ms)
        self._shared = ShareGroupAdmin(cluster, group, timeout_ms)

    async def describe(self) -> GroupDescription | None:
        """The group, of whichever kind it is, or None if there is none."""
        return await self._admin.describe_group(self._group) or await self._shared.describe()

    async def offsets(self, is_shared: bool) -> dict[TopicPartition, int]:
        """Where the group stands."""
        if is_shared:
            return {name: at.start for name, at in (await self._shared.offsets()).items()}
        committed = await self._admin.fetch_offsets(self._group)
        return {name: at.offset for name, at in committed.items()}

    async def plan(
        self,
        names: Sequence[TopicPartition],
        old: Mapping[TopicPartition, int],
        target: ResetTarget,
    ) -> dict[TopicPartition, OffsetMove]:
        """The offsets that the target asks for, each moved into the range of its log.

        For an offset outside that range, the consumers' auto.offset.reset would decide instead.
        """
        starts = await self._admin.list_offsets(names, EARLIEST)
        ends = await self._admin.list_offsets(names, LATEST)
        match target.kind:
            case "earliest":
                wanted = starts
            case "latest":
                wanted = ends
            case "time":
                found = await self._admin.list_offsets(names, target.number)
                wanted = {name: ends[name] if at < 0 else at for name, at in found.items()}
            case "offset":
                wanted = dict.fromkeys(names, target.number)
            case "shift":
                if unset := [name for name in names if name not in old]:
                    problem = f"Group {self._group!r} has no offset in {unset[0]} to shift."
                    raise KafkaError(Code.INVALID_REQUEST, problem)
                wanted = {name: old[name] + target.number for name in names}
        return {
            n: OffsetMove(old.get(n), min(max(wanted[n], starts[n]), ends[n]), starts[n], ends[n])
            for n in names
        }

    async def apply(self, moves: Mapping[TopicPartition, OffsetMove], is_shared: bool) -> None:
        """Store the new offsets. The coordinator refuses them if the group has members."""
        if is_shared:
            await self._shared.alter_offsets({name: move.new for name, move in moves.items()})
        else:
            new = {name: Committed(move.new) for name, move in moves.items()}
            await self._admin.commit_offsets(self._group, new)
