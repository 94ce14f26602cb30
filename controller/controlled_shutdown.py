"""The controller's side of ControlledShutdown: it moves leadership off a broker that will stop.

Without it, the broker's partitions would have no leader from the moment that it stopped until the
controller noticed. Kafka does this in `KafkaController.doControlledShutdown`.

This only marks the broker as stopping. `reconcile` in decisions/leader_election.py then picks the
new leaders. The stopping broker's side is `BrokerNode._controlled_shutdown`, in broker/node.py.
"""

from controller.controller import Controller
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
        held = [(n, s) for n, s in cluster.partitions() if broker_id in s.isr and len(s.isr) > 1]
        await controller.save_states({}, held)
    await controller.wait_for_brokers(_TELL_BROKERS_MS)
    return [
        name
        for name, state in cluster.partitions()
        if state.leader == broker_id and set(cluster.online(name, state)) - cluster.stopping
    ]
