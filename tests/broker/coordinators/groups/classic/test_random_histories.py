"""Members act at random while the log fails at random. Some things must hold regardless."""

from random import Random

import pytest

from protocol.errors import Code
from protocol.messages.groups.group_membership import JoinGroupResponse


def act(bench, random, member, instance, generation):
    """Send one request, or disturb the coordinator. Returns the reply to come, if any."""
    protocols = dict.fromkeys(random.sample(["range", "sticky"], random.randint(1, 2)), b"")
    requests = [
        *[bench.join(member, instance, protocols)] * 4,
        *[bench.sync(member, generation, {member: b"mine"}, instance, protocol_name=None)] * 3,
        bench.join("", instance, protocols),
        bench.heartbeat(member, generation, instance),
        bench.commit(1, member, generation),
    ]
    match random.randrange(40):
        case 0:
            bench.reload()
        case 1:
            bench.partition.refusal = random.choice([Code.NONE] * 3 + [Code.NOT_ENOUGH_REPLICAS])
        case 2:
            bench.partition.lagging = True
        case 3 | 4 | 5 | 6:
            bench.partition.catch_up(random.choice([Code.NONE, Code.REQUEST_TIMED_OUT]))
            bench.finish_loading()
        case 7 | 8 | 9:
            bench.time.advance(random.choice([500, 6000, 70_000]))
        case 10:
            return bench.send(bench.leave(member, instance))
        case 11:
            return bench.send(random.choice([bench.delete(), bench.describe()]))
        case _:
            request = random.choice(requests)
            return bench.send(request, 4 if hasattr(request, "assignments") else None)
    return None


@pytest.mark.parametrize("seed", range(20))
def test_every_request_is_answered_and_an_abandoned_group_vanishes(new_bench, seed):
    random = Random(seed)
    properties = {"group.max.size": 3, "group.initial.rebalance.delay.ms": seed % 2 * 1000}
    bench = new_bench(properties | {"offsets.retention.minutes": 1})
    instances = [None, None, None, "a", "a", "b"]
    identities = [("", -1)] * len(instances)
    replies = []

    def learn(client, response):
        if isinstance(response, JoinGroupResponse):
            identities[client] = response.member_id, response.generation_id

    for _ in range(500):
        client = random.randrange(len(instances))
        member, generation = identities[client]
        if reply := act(bench, random, member, instances[client], generation):
            reply.then(lambda response, client=client: learn(client, response))
            replies.append(reply)
    bench.partition.refusal = Code.NONE
    bench.partition.catch_up()
    bench.time.advance(3_600_000)
    assert all(reply.done for reply in replies)
    assert (bench.group_ids(), bench.timer_count()) == ([], 1)
    bench.reload()
    assert bench.group_ids() == []
