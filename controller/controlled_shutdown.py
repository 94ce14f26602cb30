"""The controller's side of ControlledShutdown: it moves leadership off a broker that will stop.

Without it, the broker's partitions would have no leader from the moment that it stopped until the
controller noticed. Kafka does this in `KafkaController.doControlledShutdown`.

This only marks the broker as stopping. `reconcile` in decisions/leader_election.py then picks the
new leaders. The stopping broker's side is `BrokerNode._controlled_shutdown`, in broker/node.py.
"""

from controller.controller import Controller
from host.time_slice import sliced
from protocol.names import TopicPartition

_TELL_BROKERS_MS = 5000


async def controlled_shutdown(
    controller: Controller, broker_id: int, broker_epoch: int
) -> list[TopicPartition]:
    """Take a broker out of every ISR that has another member, and elect new leaders.

    Returns the partitions that it still leads although another of their replicas is running. That
    replica may yet catch up, so the broker asks again.
    """
    cluster = controller.cluster
    async with controller.exclusive():
        controller.check_broker(broker_id, broker_epoch)
        cluster.stopping.add(broker_id)
        every = sliced(cluster.partitions())
        held = [(n, s) async for n, s in every if broker_id in s.isr and len(s.isr) > 1]
        await controller.save_states({}, held)
    await controller.wait_for_brokers(_TELL_BROKERS_MS)
    return [
        name
        async for name, state in sliced(cluster.partitions())
        if state.leader == broker_id and set(cluster.online(name, state)) - cluster.stopping
    ]
