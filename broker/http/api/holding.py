"""The open transaction that holds a partition, as far as the viewer may know of it."""

from collections.abc import Iterable

from broker.http.access.viewer import Viewer
from broker.http.api.request import ConsoleRequest, Json
from broker.security.acl.authorizer import Operation, Resource
from client.survey.survey import Place
from client.survey.transactions import HoldingTransaction, holding_transactions


async def holders(request: ConsoleRequest, places: Iterable[Place]) -> dict[Place, Json]:
    """The fields of a `HoldingTransaction`, for each of these partitions that one holds.

    The viewer must be allowed to describe their topics.
    """
    found = await holding_transactions(request.survey, places)
    return {
        place: as_seen_by(request.viewer, place[0], holder)._asdict()
        async for place, holder in request.survey.in_slices(found.items())
    }


def as_seen_by(viewer: Viewer, topic: str, holder: HoldingTransaction) -> HoldingTransaction:
    """Leave out what neither DescribeTransactions nor DescribeProducers would tell the viewer."""
    name = holder.transactional_id
    if name is not None and viewer.may(Operation.DESCRIBE, Resource.TRANSACTIONAL_ID, name):
        return holder
    may_read = viewer.may(Operation.READ, Resource.TOPIC, topic)
    return HoldingTransaction(holder.first_offset, holder.producer_id if may_read else None)
