"""Scenarios 12 to 17: stale controllers, stale orders and mistaken identities."""

import asyncio

from controller.store import znodes
from protocol.errors import Code
from protocol.messages import control_requests
from protocol.messages.admin import topics
from protocol.messages.admin.topics import DeleteTopicState
from protocol.messages.controller import (
    AlterPartitionData,
    AlterPartitionRequest,
    AlterPartitionTopicData,
    BrokerState,
)
from storage import files
from storage.directories import meta_properties
from tests.harness.simulation.fakes import store
from tests.harness.simulation.invariants import check_copies
from tests.harness.simulation.run import converged
from tests.harness.simulation.scenarios import rules
from tests.harness.simulation.scenarios.stage import (
    FOLDER,
    NAME,
    STEADY,
    WAIT_MS,
    ask,
    controller_of,
    cut_from_store,
    expire_session,
    hand_lead_to,
    heal,
    isr_is,
    leads,
    log_of,
    once,
    place,
    replace_disk,
    scenario,
    staged,
    unseat,
    values,
    wait,
    with_a_stuck_proposal,
    write,
)
from tests.harness.simulation.workload import reassign, to_controller
from tests.harness.simulation.world import DATA
from tests.system.simulation import test_safety_rules as seeded


def order_to_delete(world, machine, *, topic=NAME.topic, topic_id=None, leader_epoch=9, **epochs):
    """A StopReplica that is valid but for what the arguments change."""
    order = control_requests.StopReplicaPartitionState(
        partition_index=0, leader_epoch=leader_epoch, delete_partition=True
    )
    topic_id = topic_id or log_of(machine).topic_id
    current = {
        "controller_epoch": controller_of(world).wiring.election.controller().epoch,
        "broker_epoch": machine.wiring.registration.epoch,
    }
    request = control_requests.StopReplicaRequest(
        controller_id=controller_of(world).id,
        topic_states=[
            control_requests.StopReplicaTopicState(
                topic_name=topic, topic_id=topic_id, partition_states=[order]
            )
        ],
        **current | epochs,
    )
    return ask(world, machine, request)


def controller_epoch(world):
    return int(world.store.embedded.tree.nodes[znodes.CONTROLLER_EPOCH].data)


def lose_the_reply(world, machine, has_happened):
    """Break a broker's connection to the store between a write and its reply."""
    on_change, path, pending = world.store.on_change, (store.MACHINE, machine.name), [True]

    def watch():
        on_change()
        if pending and has_happened():
            world.wires.cuts[path] = pending.pop()
            world.wires.later(0.01, world.wires.cuts.pop, path)

    world.store.on_change = watch
    return pending


@scenario(
    (rules.write_without_the_controller_epoch, "the zombie wrote"),
    (rules.obey_any_controller, "the zombie was obeyed"),
)
async def test_a_deposed_controller_with_a_live_session_can_neither_write_nor_command():
    """12. It resumes with a request in hand, before it hears of its successor (KAFKA-6082)."""
    world, first, *_, zombie = await staged()
    admin, epoch = world.client("admin"), controller_epoch(world)

    def create(name):
        topic = topics.CreatableTopic(name=name, num_partitions=1, replication_factor=1)
        request = topics.CreateTopicsRequest(topics=[topic], timeout_ms=1000)
        return admin.call_at(zombie.address, request, WAIT_MS)

    await create("in office")  # refused for its name, but it opens the connection
    zombie.process.paused = True
    creating = world.spawn(create("stale"))
    await asyncio.sleep(0.2)
    await unseat(world)
    await wait(world, lambda: controller_of(world), "no successor")
    assert controller_epoch(world) == epoch + 1
    zombie.process.resume()
    answer = (await creating).topics[0]
    assert not world.znode(znodes.topic_path("stale")), "the zombie wrote"
    assert answer.error_code == Code.NOT_CONTROLLER
    await wait(world, lambda: first.wiring.metadata.controller_id != zombie.id, "no news")
    await converged(world)
    answer = await order_to_delete(world, first, controller_epoch=epoch)
    assert answer.error_code == Code.STALE_CONTROLLER_EPOCH, "the zombie was obeyed"
    assert await values(world) == [b"first"]


@scenario()
async def test_a_paused_controller_changes_nothing_when_it_resumes():
    """12. Its session has expired meanwhile, and it has yet to learn that (KAFKA-6082)."""
    world, *_, controller = await staged()
    controller.process.paused = True
    await asyncio.sleep(10)
    successor = world.znode(znodes.CONTROLLER)["brokerid"]
    controller.process.resume()
    assert await values(world) == [b"first"]
    assert {m.wiring.metadata.controller_id for m in world.brokers.values()} == {successor}
    assert successor != controller.id


@scenario()
async def test_late_metadata_from_a_connection_that_the_controller_gave_up_is_ignored():
    """12. Within one term too, an old word can arrive after a newer one (KAFKA-6082)."""
    world, first, second, third, controller = await staged()
    world.wires.cuts[controller.name, first.name] = True
    second.crash()
    await isr_is(world, first, third)
    await asyncio.sleep(1)
    second.start()
    await asyncio.sleep(5)
    world.wires.cuts.clear()  # what is stuck stays so, for now
    await converged(world)
    world.wires.retry_stalled()
    await asyncio.sleep(5)
    assert second.id in first.wiring.metadata.brokers


@scenario((rules.refuse_a_newer_state_as_invalid, "judged"))
async def test_a_controller_does_not_judge_a_proposal_from_a_state_newer_than_its_own():
    """13. A zombie's refusal would be believed, and never corrected (KAFKA-14154)."""
    world, first, _, _, controller = await staged()
    state, epoch = world.state(*NAME), first.wiring.registration.epoch
    for leader_ahead, partition_ahead in ((1, 0), (0, 1)):
        change = AlterPartitionData(
            partition_index=0,
            leader_epoch=state.leader_epoch + leader_ahead,
            partition_epoch=state.partition_epoch + partition_ahead,
            new_isr_with_epochs=[BrokerState(broker_id=first.id, broker_epoch=epoch)],
        )
        topic = AlterPartitionTopicData(topic_id=log_of(first).topic_id, partitions=[change])
        request = AlterPartitionRequest(broker_id=first.id, broker_epoch=epoch, topics=[topic])
        [answer] = (await ask(world, controller, request)).topics[0].partitions
        assert answer.error_code == Code.NOT_CONTROLLER, "judged"
    assert world.state(*NAME) == state


@scenario((rules.send_a_proposal_once, "stuck"))
async def test_a_proposal_that_reached_a_deposed_controller_goes_to_its_successor():
    """13. A leader whose proposal stays pending can make no other (KAFKA-14154)."""
    world, first, second, third, zombie = await staged()
    await with_a_stuck_proposal(world, first, second, third, zombie)
    zombie.process.paused = True
    await unseat(world)
    await wait(world, lambda: controller_of(world), "no successor")
    zombie.process.resume()
    heal(world)
    await isr_is(world, first, second, third)


@scenario(
    (seeded.overlook_a_fast_restart, "lacks committed records"),
    (rules.obey_orders_for_any_life, "obeyed"),
)
async def test_a_broker_that_restarts_between_two_looks_counts_as_dead_and_new():
    """14. The list of ids looks the same, though the broker has lost everything (KIP-380)."""
    world, first, second, _, controller = await staged(STEADY)
    earlier, process = first.wiring.registration.epoch, first.process
    controller.process.paused = True
    replace_disk(first)
    expire_session(world, process)
    await wait(
        world, lambda: first.wiring and first.wiring.registration.epoch > earlier, "no epoch"
    )
    controller.process.resume()
    assert await values(world) == [b"first"]
    assert (controller_of(world), world.state(*NAME).leader) == (controller, second.id)
    stale = await order_to_delete(world, first, broker_epoch=earlier)
    assert stale.error_code == Code.STALE_BROKER_EPOCH, "obeyed"
    newer = first.wiring.registration.epoch + 1  # a registration whose reply is on its way
    assert not (await order_to_delete(world, first, topic="other", broker_epoch=newer)).error_code


@scenario((rules.take_any_registration_for_anothers, "gave up"))
async def test_a_broker_tells_its_own_registration_from_one_that_an_earlier_life_left():
    """15. Both make its create fail with "node exists" (KAFKA-7165)."""
    world, first, *_ = await staged()
    nodes, path = world.store.embedded.tree.nodes, f"{znodes.BROKERS}/{first.id}"
    leftover = nodes[path]
    pending = lose_the_reply(world, first, lambda: nodes.get(path, leftover) != leftover)
    first.crash()
    first.start()
    process = first.process
    await asyncio.sleep(1)
    assert (nodes[path], first.serving) == (leftover, False)
    await wait(world, lambda: not pending, "no registration")
    own = nodes[path]
    assert await values(world) == [b"first"]
    assert (first.process, first.wiring.registration.epoch) == (process, own.created), "it gave up"


@scenario((rules.keep_the_seat_after_resigning, "stuck"))
async def test_a_controller_in_doubt_about_its_write_gives_up_the_seat_and_the_store_is_read_anew():
    """15, 16. It resigns while its session, and with it /controller, lives on (KAFKA-13461)."""
    world, first, second, _, controller = await staged(STEADY)
    epoch, session = controller_epoch(world), controller.wiring.registration.session
    pending = lose_the_reply(world, controller, lambda: world.state(*NAME).leader == second.id)
    first.crash()
    await leads(world, second)
    assert not pending
    assert controller_epoch(world) == epoch + 1
    assert not session.ended.is_set()
    first.start()
    assert await values(world) == [b"first"]


@scenario()
async def test_a_controller_sees_what_happens_during_and_after_a_break_in_its_connection():
    """16. A break drops every watch, although the session survives it (KAFKA-13461)."""
    world, first, second, third, controller = await staged(STEADY)
    epoch, process = controller_epoch(world), first.process
    cut_from_store(world, controller)
    await asyncio.sleep(0.7)
    first.crash()
    expire_session(world, process)
    await asyncio.sleep(0.3)
    assert world.state(*NAME).leader == first.id
    heal(world)
    await leads(world, second)
    second.crash()
    await leads(world, third)
    assert controller_epoch(world) == epoch


@scenario()
async def test_a_late_order_to_delete_spares_a_replica_that_was_assigned_again():
    """17. The order was meant for the replica's earlier stay on this broker (KIP-570)."""
    world, first, second, third, controller = await staged()
    admin = world.client("mover")
    once(
        world,
        lambda: third.id not in third.wiring.metadata.find(*NAME).replicas,
        lambda: world.wires.cuts.update({(controller.name, third.name): True}),
    )
    await reassign(admin, NAME, [first.id, second.id])
    await reassign(admin, NAME, [first.id, second.id, third.id])
    world.wires.cuts.clear()  # what is stuck stays so, for now
    await converged(world)
    world.wires.retry_stalled()
    await asyncio.sleep(5)
    assert log_of(third).offsets.log_end_offset == 1


@scenario()
async def test_an_order_to_delete_is_fenced_by_the_leader_epoch_and_the_topic_id():
    """17. A replica's name alone does not say which replica is meant (KIP-570, KIP-516)."""
    world, first, second, *_ = await staged(STEADY)
    await hand_lead_to(world, second)
    await converged(world)
    [stale] = (await order_to_delete(world, first, leader_epoch=0)).partition_errors
    assert stale.error_code == Code.FENCED_LEADER_EPOCH
    await order_to_delete(world, first, topic_id=b"an earlier topic")
    assert log_of(first).offsets.log_end_offset == 1
    await order_to_delete(world, first)
    assert not log_of(first)


@scenario((rules.adopt_a_log_by_its_name, "differ|inherited"))
async def test_a_topic_made_anew_does_not_adopt_its_predecessors_files():
    """17. A restored disk has a log of the same name, epoch and length (KIP-516)."""
    world, first, second, third, _ = await staged()
    backup = third.drive
    replace_disk(third)
    await converged(world)
    request = topics.DeleteTopicsRequest(
        topics=[DeleteTopicState(name=NAME.topic)], timeout_ms=1000
    )
    await to_controller(world.client("admin"), request)
    await place(world, NAME.topic, [first, second, third])
    assert await write(world, b"new")
    third.crash()
    third.drive = backup
    third.start()
    assert await values(world) == [b"new"]
    check_copies(world)
    assert [name for name in backup.find(DATA).names if name.endswith("-stray")], "inherited"


@scenario()
async def test_a_log_that_has_lost_its_topic_id_keeps_its_records():
    """17. A missing id is no mismatch, or one lost file would discard a log (KIP-516)."""
    world, *replicas, _ = await staged()
    for machine in replicas:
        machine.crash()
        del machine.drive.find(FOLDER).names[files.TOPIC_ID]
        machine.start()
    assert await values(world) == [b"first"]


@scenario((rules.use_anybodys_disk, "it joined"))
async def test_a_disk_of_another_broker_or_cluster_is_refused():
    """17. Its logs would pass for this broker's replicas (KAFKA-7335)."""
    world, first, *_ = await staged()
    cluster_id = first.wiring.metadata.cluster_id
    meta = first.drive.find(f"{DATA}/{meta_properties.META}").data
    own = bytes(meta)
    for owner in (
        meta_properties.MetaProperties(cluster_id, 9),
        meta_properties.MetaProperties("another", first.id),
    ):
        first.crash()
        meta[:] = meta_properties.render_identity(owner, bytes(16))
        first.start()
        await asyncio.sleep(8)
        assert not world.znode(f"{znodes.BROKERS}/{first.id}"), "it joined"
    meta[:] = own
    assert await values(world) == [b"first"]
