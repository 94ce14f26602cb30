"""What a seed's clients have in common: their way to the cluster, and how a send is recorded."""

import asyncio

from client.network.cluster import ClusterClient
from client.network.errors import is_retriable
from protocol.errors import Code, KafkaError
from protocol.messages.groups.group_offsets import TxnOffsetCommitRequest
from protocol.messages.transactions import EndTxnRequest
from tests.harness.simulation.history import Send

# Real clients answer these by starting over with the same records, which duplicates them.
_NEVER = Code.UNKNOWN_SERVER_ERROR, Code.OUT_OF_ORDER_SEQUENCE_NUMBER


class Client(ClusterClient):
    """Backs off while the cluster is down, which is where a run would spend most of its time."""

    has_stray_request = False  # one that could yet reach the wrong transaction of this epoch
    _pause_s = 0.0

    async def recover(self):
        self._pause_s = min(2 * self._pause_s + 0.05, 1.5)
        await asyncio.sleep(self.host.random.random() * self._pause_s)
        await super().recover()

    async def call_at(self, address, request, wait_ms=0):
        try:
            response = await super().call_at(address, request, wait_ms)
        except OSError as error:
            if isinstance(request, EndTxnRequest | TxnOffsetCommitRequest):
                self.has_stray_request |= not isinstance(error, ConnectionRefusedError)
            raise
        self._pause_s *= 0.9
        return response


async def send(world, history, producer, who, name, key, value, transaction=None):
    """Returns the future of its offset. Raises what the producer does."""
    headers = ((b"n", b"%d" % len(history.sends)),)
    timestamp = 1_700_000_000_000 + int(world.loop.now * 1000)
    content = timestamp, key, value, headers
    sent = Send(who, name, content, world.loop.now, failed=True, transaction=transaction)
    history.sends.append(sent)

    def settled(future):
        if not (error := future.exception()):
            sent.offset, sent.ended = future.result(), world.loop.now
            epochs = [s.leader_epoch for (_, each), s in world.states.items() if each == name]
            sent.leader_epoch = max(epochs, default=-1)
            world.counts["acknowledged"] += 1
        elif name.topic in history.created or is_retriable(error):
            return
        elif transaction is None or error.code in _NEVER:
            world.loop.fail(AssertionError(f"refused write: {name}: {error!r}"))

    future = await producer.send(
        name.topic, value, key, partition=name.partition, headers=headers, timestamp_ms=timestamp
    )
    sent.failed = False
    future.add_done_callback(settled)
    return future


async def poll(world, consumer):
    """A batch that has rotted fails its checksum, until its broker notices too."""
    try:
        return await consumer.poll(1000)
    except KafkaError as error:
        if error.code != Code.CORRUPT_MESSAGE or not world.counts["fault rot"]:
            raise
    await asyncio.sleep(0.5)
    return {}
