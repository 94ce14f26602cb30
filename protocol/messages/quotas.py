"""DescribeClientQuotas and AlterClientQuotas."""

from collections.abc import Sequence

from protocol.wire import Float64, Int8, Int16, Int32, Message, Request, message

EXACT, DEFAULT, ANY = range(3)  # how a filter matches a name


@message
class EntityPart(Message):
    entity_type: str
    entity_name: str | None  # None is the default entity


@message
class QuotaValue(Message):
    key: str
    value: Float64


@message
class DescribedQuotas(Message):
    entity: Sequence[EntityPart]
    values: Sequence[QuotaValue]


@message
class DescribeClientQuotasResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    entries: Sequence[DescribedQuotas] | None = None


@message
class QuotaFilter(Message):
    entity_type: str
    match_type: Int8
    match: str | None = None


@message
class DescribeClientQuotasRequest(Request[DescribeClientQuotasResponse]):
    components: Sequence[QuotaFilter]
    strict: bool = False


@message
class AlteredQuotas(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    entity: Sequence[EntityPart]


@message
class AlterClientQuotasResponse(Message):
    throttle_time_ms: Int32 = 0
    entries: Sequence[AlteredQuotas]


@message
class QuotaEdit(Message):
    key: str
    value: Float64 = 0
    remove: bool = False


@message
class QuotaEdits(Message):
    entity: Sequence[EntityPart]
    ops: Sequence[QuotaEdit]


@message
class AlterClientQuotasRequest(Request[AlterClientQuotasResponse]):
    entries: Sequence[QuotaEdits]
    validate_only: bool = False
