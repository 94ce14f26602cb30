"""DescribeClientQuotas and AlterClientQuotas: the quotas of users, clients and addresses.

A quota belongs to an entity, which is a list of parts such as a user and a client id (KIP-546).
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import FEW, Float64, Int8, Int16, Int32, Message, Request, at_most

EXACT, DEFAULT, ANY = range(3)  # how a filter matches a name


class QuotaEntityData(Message):
    entity_type: str
    entity_name: str | None  # None is the default entity


class QuotaValueData(Message):
    key: str
    value: Float64


class DescribeClientQuotasEntry(Message):
    entity: Sequence[QuotaEntityData]
    values: Sequence[QuotaValueData]


class DescribeClientQuotasResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    entries: Sequence[DescribeClientQuotasEntry] | None = None


class QuotaComponentData(Message):
    entity_type: str
    match_type: Int8
    match: str | None = None


class DescribeClientQuotasRequest(Request[DescribeClientQuotasResponse]):
    components: Annotated[Sequence[QuotaComponentData], at_most(FEW)]
    strict: bool = False


class AlterClientQuotasResult(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    entity: Sequence[QuotaEntityData]


class AlterClientQuotasResponse(Message):
    throttle_time_ms: Int32 = 0
    entries: Sequence[AlterClientQuotasResult]


class QuotaOpData(Message):
    key: str
    value: Float64 = 0
    remove: bool = False


class AlterClientQuotasEntry(Message):
    entity: Annotated[Sequence[QuotaEntityData], at_most(FEW)]
    ops: Annotated[Sequence[QuotaOpData], at_most(FEW)]


class AlterClientQuotasRequest(Request[AlterClientQuotasResponse]):
    entries: Sequence[AlterClientQuotasEntry]
    validate_only: bool = False
