"""FindCoordinator: the broker in charge of a group (key type 0) or a transactional id (1).

Up to version 3 a request has one key. From 4 it has a list, and so has the response.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import Int8, Int16, Int32, Message, Request, since, until


class FindCoordinatorResult(Message):
    key: str
    node_id: Int32 = -1
    host: str = ""
    port: Int32 = -1
    error_code: Int16 = 0
    error_message: str | None = None


class FindCoordinatorResponse(Message):
    throttle_time_ms: Annotated[Int32, since(1)] = 0
    error_code: Annotated[Int16, until(3)] = 0
    error_message: Annotated[str | None, since(1), until(3)] = None
    node_id: Annotated[Int32, until(3)] = 0
    host: Annotated[str, until(3)] = ""
    port: Annotated[Int32, until(3)] = 0
    coordinators: Annotated[Sequence[FindCoordinatorResult], since(4)] = ()


class FindCoordinatorRequest(Request[FindCoordinatorResponse]):
    key: Annotated[str, until(3)] = ""
    key_type: Annotated[Int8, since(1)] = 0
    coordinator_keys: Annotated[Sequence[str], since(4)] = ()
