"""Moves of classic groups' members, and on their offsets."""

from protocol import apis
from protocol.messages.groups.group_admin import (
    DeleteGroupsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from tests.harness.differential import build
from tests.harness.differential.ids import (
    NO_SUCH_MEMBER,
)


class Groups:
    def __init__(self, walker):
        self._walker = walker
        self.moves = (
            *(self.join, self.join, self.sync, self.commit) * 3,
            *(self.heartbeat, self.leave, self.fetch, self.describe) * 2,
            self.forget,
            self.delete,
        )

    def _described(self, group):
        return self._walker.pair.peek(DescribeGroupsRequest(groups=[group])).groups[0]

    def join(self):
        w = self._walker
        group = w.group()
        described = self._described(group)
        present = [member.member_id for member in described.members]
        _, member, instance = sender(w, group)
        if w.pick(True, False, False):
            member, instance = "", w.pick(None, None, "i", "j")
        elif w.pick(True, False):
            member, instance = w.pick(*w.pair.ids.known("member")[-2:] or [""]), None
        if member not in present and len(present) > 1 and described.group_state[0] == "P":
            return  # a third member, and Kafka would choose the next leader by a hash of its ids
        instances = [one.group_instance_id for one in described.members]
        if not member and instance and instance in instances and len(present) > 1:
            return  # a kept difference, after which the two groups would have other members
        protocols, kind = w.pick(["range"], ["range", "sticky"]), "consumer"
        if present:
            protocols, kind = w.mostly(protocols, [], ["sticky"]), w.mostly(kind, "connect")
        request = build.join(
            group,
            member,
            instance=instance,
            protocols=protocols,
            about=build.subscription(w.topics[0]),
            protocol_type=kind,
            session_timeout_ms=w.mostly(build.LONG_MS, 1),
        )
        w.send(request, since=5 if instance else 0)

    def sync(self):
        w = self._walker
        group = w.group()
        generation, member, instance = sender(w, group)
        shares = {one: w.pick(b"", b"share") for one in w.pair.ids.known("member")[-3:]}
        name = w.mostly("range", "sticky", None)
        w.send(build.sync(group, member, generation, shares, instance=instance, protocol_name=name))

    def heartbeat(self):
        w = self._walker
        group = w.group()
        generation, member, instance = sender(w, group)
        w.send(build.heartbeat(group, member, generation, instance))

    def leave(self):
        w = self._walker
        group = w.group()
        w.send(build.leave(group, *(sender(w, group)[1:] for _ in range(w.mostly(1, 0, 2)))))

    def commit(self):
        w = self._walker
        group = w.group()
        generation, member, instance = w.pick(sender(w, group), (-1, "", None))
        request = build.commit(
            group,
            *((*place, w.pick(0, 1, 7, -1)) for place in w.places()),
            member=member,
            generation=generation,
            instance=instance,
            text=w.mostly("note", "", None, "x" * 4097),
            epoch=w.pick(-1, 0, 3),
        )
        w.send(request, since=1)

    def fetch(self):
        w = self._walker
        places = w.pick(None, w.places())
        request = build.committed(w.group(), places, stable=w.pick(True, False))
        w.send(request, since=1 if places else 2)

    def describe(self):
        w = self._walker
        described = DescribeGroupsRequest(groups=w.groups, include_authorized_operations=True)
        states = w.pick([], ["Stable"], ["empty", "PreparingRebalance"])
        w.send(w.pick(described, ListGroupsRequest(states_filter=states)))

    def forget(self):
        group, places = self._walker.group(), self._walker.places()
        described = self._described(group)
        if described.members or described.group_state == "Empty":  # else the last has just left
            self._walker.send(build.forget(group, *places))

    def delete(self):
        self._walker.send(DeleteGroupsRequest(groups_names=[self._walker.group()]))

    def review(self):
        w = self._walker
        w.pair.call(DescribeGroupsRequest(groups=w.groups))
        w.pair.call(build.committed(w.groups[0], None, w.groups[1], stable=True))


def sender(w, group):
    """A generation, a member id and an instance id: mostly those of a member."""
    generations = [
        answer.generation_id
        for step, answer in w.pair.answered
        if step.api is apis.JOIN_GROUP and step.request.group_id == group and not answer.error_code
    ]
    [described] = w.pair.peek(DescribeGroupsRequest(groups=[group])).groups
    instances = {member.member_id: member.group_instance_id for member in described.members}
    known = w.pair.ids.known("member")
    member = w.pick(*[one for one in known if one in instances] or [NO_SUCH_MEMBER])
    member = w.mostly(member, "", *known[-3:])
    generation = generations[-1] if generations else 0
    instance = w.mostly(instances.get(member), None, "i")
    return w.mostly(generation, generation - 1, generation + 1, -1), member, instance
