import pytest

from controller.decisions.reassignment import begin, cancel, finish_if_due
from controller.metadata.cluster import NO_LEADER, PartitionState
from protocol.errors import Code, KafkaError

LIVE = {1, 2, 3, 4}
SETTLED = PartitionState((1, 2), leader=1, leader_epoch=0, isr=(1, 2), partition_epoch=0)
MOVING = begin(SETTLED, [3, 2], LIVE)


def test_a_move_keeps_the_old_replicas_until_the_new_are_in_sync():
    assert MOVING.assignment == ((3, 2, 1), (3,), (1,))
    assert finish_if_due(MOVING) == MOVING


def test_a_finished_move_drops_and_fences_the_old_leader():
    state = finish_if_due(MOVING._replace(isr=(1, 2, 3)))
    assert state.assignment == ((3, 2), (), ())
    assert (state.leader, state.leader_epoch, state.isr) == (NO_LEADER, 1, (2, 3))


def test_a_new_order_alone_is_no_move():
    assert begin(SETTLED, [2, 1], LIVE) == SETTLED._replace(replicas=(2, 1))


def test_a_new_target_replaces_the_one_under_way():
    assert begin(MOVING, [4, 2], LIVE).assignment == ((4, 2, 1), (4,), (1,))


def test_cancelling_goes_back_to_the_old_replicas():
    assert cancel(MOVING).assignment == ((2, 1), (), ())


def test_a_move_does_not_raise_the_minimum_isr():
    assert begin(PartitionState((1,)), [2, 3], LIVE).min_isr(2) == 1


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: begin(SETTLED, [], LIVE),
        lambda: begin(SETTLED, [2, 2], LIVE),
        lambda: begin(SETTLED, [2, 9], LIVE),
        lambda: cancel(MOVING._replace(leader=3, isr=(3,))),
    ],
)
def test_an_assignment_that_cannot_hold_the_records_is_refused(attempt):
    with pytest.raises(KafkaError) as refusal:
        attempt()
    assert refusal.value.code == Code.INVALID_REPLICA_ASSIGNMENT
