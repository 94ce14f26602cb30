"""Which replicas count when a partition is checked for being under-replicated."""

from client.admin.reassignments import replicas_due


def test_a_replica_that_a_reassignment_is_filling_does_not_count():
    assert replicas_due([4, 1, 2, 3], adding=[4]) == 3


def test_a_queued_reassignment_hides_no_missing_replica():
    assert replicas_due([1, 2, 3], adding=[4]) == 3
