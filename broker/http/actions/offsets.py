"""The reset of a group's offsets: a preview, and an action that stores just what it showed.

The form sends the preview's `topics` back. So "latest" or a time is not worked out a second time,
and the broker keeps nothing in between.
"""

from collections.abc import Mapping

from broker.http.actions.action import Action, action
from broker.http.actions.client import TIMEOUT_MS
from broker.http.actions.form import Form
from broker.http.api.request import Json
from broker.http.api.topics import visible_topic
from broker.security.acl.authorizer import Operation, Resource
from client.admin.offset_reset import OffsetMove, OffsetReset, ResetTarget
from client.admin.share_groups import SHARE
from common.settings import MAX_INT, MAX_LONG
from host.http import HttpError
from protocol.names import TopicPartition, by_topic, uuid_text

MAX_PARTITIONS = 2000  # in one reset, which then needs no time slices

_AGAIN = "Nothing was changed. Preview it again."


class _IdleGroup:
    """The form's group, once it is known to have no members and the user may commit for it."""

    def __init__(self, action: Action) -> None:
        self.name = action.form.text("group")
        self.reset = OffsetReset(action.cluster, self.name, TIMEOUT_MS)
        self.is_shared = False
        self.offsets: dict[TopicPartition, int] = {}
        self._viewer = action.request.viewer

    async def load(self) -> "_IdleGroup":
        is_visible = self._viewer.may(Operation.DESCRIBE, Resource.GROUP, self.name)
        fits = len(self.name.encode()) < 1 << 15
        if not (group := await self.reset.describe() if is_visible and fits else None):
            raise HttpError(404, f"There is no group named {self.name:.300}.")
        self._viewer.require(Operation.READ, Resource.GROUP, self.name)
        if count := len(group.members):
            members = "1 member" if count == 1 else f"{count:,} members"
            problem = (
                f"The group has {members}, and its offsets can be reset only while it has none."
            )
            raise HttpError(409, f"{problem} Stop its consumers first.")
        self.is_shared = group.protocol == SHARE
        self.offsets = await self.reset.offsets(self.is_shared)
        return self


@action
async def preview(action: Action) -> Json:
    target, request = _target(action.form), action.request
    group = await _IdleGroup(action).load()
    names = _chosen_partitions(action, group.offsets)
    ids = {topic: uuid_text(visible_topic(request, topic).id) for topic in {n.topic for n in names}}
    for topic in ids:
        _require_read(action, topic)
    moves = await group.reset.plan(names, group.offsets, target)
    rows = by_topic(
        (name.topic, {"partition": name.partition, **move._asdict(), **_effect(move)})
        for name, move in moves.items()
    )
    return {
        "topics": [{"topic": t, "topic_id": ids[t], "partitions": each} for t, each in rows],
        "loss": _loss(moves),
    }


def _require_read(action: Action, topic: str) -> None:
    try:
        action.request.viewer.require(Operation.READ, Resource.TOPIC, topic)
    except HttpError as error:
        raise HttpError(error.status, f"Cannot move offsets in {topic}. {error}") from None


def _effect(move: OffsetMove) -> Json:
    return {"skipped": move.skipped, "repeated": move.repeated}


def _target(form: Form) -> ResetTarget:
    match form.choice("to", ("earliest", "latest", "time", "offset", "shift")):
        case "time":
            return ResetTarget("time", form.number("time_ms", "The time", 0, MAX_LONG))
        case "offset":
            return ResetTarget("offset", form.number("offset", "The offset", 0, MAX_LONG))
        case "shift":
            return ResetTarget("shift", form.number("shift", "The shift", -MAX_LONG, MAX_LONG))
        case "latest":
            return ResetTarget("latest")
    return ResetTarget("earliest")


def _chosen_partitions(action: Action, old: Mapping[TopicPartition, int]) -> list[TopicPartition]:
    """Those of the form's topic, or else all in which the group has an offset."""
    request, form = action.request, action.form
    if topic := form.text("topic").strip():
        count = len(visible_topic(request, topic).partitions)
        index = form.optional_number("partition", "The partition", 0, count - 1)
        names = [TopicPartition(topic, i) for i in (range(count) if index is None else [index])]
    elif form.text("partition").strip():
        raise HttpError(400, "Name the topic that the partition belongs to.")
    else:
        names = [
            name
            for name in old
            if request.metadata.has_partition(*name)
            and request.viewer.may(Operation.DESCRIBE, Resource.TOPIC, name.topic)
        ]
    if not names:
        raise HttpError(400, "The group has no offsets. Name a topic.")
    _check_size(len(names))
    return sorted(names)


def _check_size(partitions: int) -> None:
    if partitions > MAX_PARTITIONS:
        problem = f"The console resets at most {MAX_PARTITIONS:,} partitions at once."
        raise HttpError(400, f"{problem} Name a topic, or use klamm groups reset.")


def _loss(moves: Mapping[TopicPartition, OffsetMove]) -> str | None:
    if not (count := sum(move.skipped for move in moves.values())):
        return None
    records = "1 record" if count == 1 else f"up to {count:,} records"
    return f"The group will skip {records} that it has not read."


@action
async def reset(action: Action) -> Json:
    group = await _IdleGroup(action).load()
    previewed = _previewed(action)
    # What the offsets skip is worked out here, from the logs, and not taken from the form.
    ranges = await group.reset.plan(list(previewed), group.offsets, ResetTarget("earliest"))
    moves = {}
    for name, (old, new) in previewed.items():
        moves[name] = move = ranges[name]._replace(new=new)
        if move.old not in (old, new):  # it is `new` if this request is a repetition
            raise HttpError(409, f"The group has moved in {name} since the preview. {_AGAIN}")
        if not move.start <= new <= move.end:
            raise HttpError(409, f"Offset {new:,} is not in {name} any more. {_AGAIN}")
    if loss := _loss(moves):
        action.require_name(group.name or "unnamed", loss)
    listed = ", ".join(f"{name} from {move.old} to {move.new}" for name, move in moves.items())
    with action.logged(f"reset group {group.name!r:.300} in {listed}"):
        await group.reset.apply(moves, group.is_shared)
    return {"partitions": len(moves)}


def _previewed(action: Action) -> dict[TopicPartition, tuple[int | None, int]]:
    """Read each partition's old and new offset from the form, and check its topic."""
    request, count = action.request, 0
    previewed = {}
    for topic in map(Form, _listed(action.form, "topics")):
        name, rows = topic.text("topic"), _listed(topic, "partitions")
        action.check_same_topic(name, topic.text("topic_id"))
        _require_read(action, name)
        _check_size(count := count + len(rows))
        for row in map(Form, rows):
            index = row.number("partition", "The partition", 0, MAX_INT)
            if not request.metadata.has_partition(name, index):
                raise HttpError(400, f"{name} has no partition {index}.")
            old = row.optional_number("old", "The old offset", 0, MAX_LONG)
            new = row.number("new", "The new offset", 0, MAX_LONG)
            previewed[TopicPartition(name, index)] = old, new
    return previewed


def _listed(form: Form, name: str) -> list[object]:
    if not isinstance(items := form.raw(name), list) or not items:
        raise HttpError(400, f"The form must have the {name} of a preview.")
    return items
