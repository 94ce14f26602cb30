"""A broker that is about to coordinate a group must not send its clients away."""

from broker.coordinators.groups.coordinator import GroupCoordinator
from protocol.errors import Code
from protocol.messages.find_coordinator import FindCoordinatorRequest
from protocol.names import OFFSETS_TOPIC
from tests.harness.simulation.scenarios.stage import ask, scenario, staged, wait


def never_expect_a_role(monkeypatch):
    monkeypatch.setattr(GroupCoordinator, "_awaits_role", lambda coordinator, group_id: False)


def code_at(machine, group):
    """What a request of the group would get now. One that has to wait counts as served."""
    codes = []
    machine.wiring.groups.ask(group, lambda manager, effects: None, codes.append)
    return codes[0] if codes else Code.NONE


@scenario((never_expect_a_role, "sent away"))
async def test_a_broker_that_is_named_as_coordinator_has_clients_retry_until_it_serves():
    world, broker, *_ = await staged({"offsets.topic.num.partitions": 20})
    seen, check = {group: set() for group in "abcdefghijklmnopqrst"}, world.on_step

    def look(machine):
        check(machine)
        if OFFSETS_TOPIC in broker.wiring.metadata.topics:
            for group, codes in seen.items():
                codes.add(code_at(broker, group))

    world.on_step = look
    await ask(world, broker, FindCoordinatorRequest(coordinator_keys=["a"]))
    await wait(world, lambda: any(Code.NONE in codes for codes in seen.values()), "no coordinator")
    own = [codes for codes in seen.values() if Code.NONE in codes]
    assert not any(Code.NOT_COORDINATOR in codes for codes in own), "sent away"
    assert {code_at(broker, group) for group in seen} == {Code.NONE, Code.NOT_COORDINATOR}
