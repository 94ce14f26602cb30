"""Counts the calls that show that a run went where little else goes."""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from broker.cluster.registration import BrokerRegistration
from broker.coordinators.transactions.state_manager import TransactionStateManager
from broker.coordinators.transactions.verification import VerificationGuard
from broker.replication.replica_manager import ReplicaManager
from controller.controller import Controller
from controller.decisions import leader_election, reassignment, unclean_recovery
from storage.cleaner import swap
from storage.directories.directory import LogDirectory
from storage.directories.moves import LogMove
from storage.flush_scheduler import FlushScheduler
from storage.log.log import Log
from storage.log.truncation import Truncation
from storage.producer_state.producers import ProducerStates
from storage.recovery import salvage

# A function, and for some the test of its result and arguments that a call must pass.
PATHS = {
    "diverged logs cut": (Truncation, "_cut"),
    "logs restarted at the leader's start": (Truncation, "_drop_all"),
    "torn writes cut": (salvage, "_report_tear"),
    "damaged replicas withdrawn": (ReplicaManager, "_withdraw"),
    "damage reported to the controller": (leader_election, "after_damage"),
    "replicas back online without a restart": (Controller, "replicas_recovered"),
    "directories failed": (LogDirectory, "fail"),
    "logs moved between directories": (LogMove, "_switch"),
    "compacted segments swapped": (swap, "_swap"),
    "writes shared by batches": (Log, "append_run_as_leader", lambda appended, *_: appended),
    "shared rounds of fsyncs": (FlushScheduler, "end_shared_round"),
    "retries recognised": (ProducerStates, "check", lambda original, *_: original),
    "producer ids replaced at an end": (
        TransactionStateManager,
        "end_epoch",
        lambda producer, *_: producer and producer.epoch == 0,
    ),
    "markers that met an add": (VerificationGuard, "forget_markers", lambda marked, *_: marked),
    "sessions replaced": (BrokerRegistration, "_rejoin"),
    "longest logs elected": (unclean_recovery, "elect_longest"),
    "eligible replicas elected": (
        leader_election,
        "lead_alone",
        lambda _, state, leader, min_isr: leader in state.eligible,
    ),
    "reassignments cancelled": (reassignment, "cancel"),
}


@contextmanager
def counted(counts):
    def counting(name, function, passes):
        def call(*arguments):
            result = function(*arguments)
            counts[name] += not passes or bool(passes[0](result, *arguments))
            return result

        return call

    with ExitStack() as undo:
        for name, (owner, attribute, *passes) in PATHS.items():
            replacement = counting(name, getattr(owner, attribute), passes)
            undo.enter_context(patch.object(owner, attribute, replacement))
        yield
