"""DescribeAcls, CreateAcls and DeleteAcls.

Version 0 knows only literal patterns. In a filter, null or the code 1 matches anything, and the
pattern type 2 asks for all patterns that cover a name.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import Int8, Int16, Int32, Message, Request, since

ANY = 1
MATCH = 2
LITERAL = 3


class AclDescription(Message):
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class DescribeAclsResource(Message):
    resource_type: Int8
    resource_name: str
    pattern_type: Annotated[Int8, since(1)] = LITERAL
    acls: Sequence[AclDescription]


class DescribeAclsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    resources: Sequence[DescribeAclsResource]


class DescribeAclsRequest(Request[DescribeAclsResponse]):
    resource_type_filter: Int8
    resource_name_filter: str | None = None
    pattern_type_filter: Annotated[Int8, since(1)] = LITERAL
    principal_filter: str | None = None
    host_filter: str | None = None
    operation: Int8
    permission_type: Int8


class AclCreationResult(Message):
    error_code: Int16 = 0
    error_message: str | None = None


class CreateAclsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[AclCreationResult]


class AclCreation(Message):
    resource_type: Int8
    resource_name: str
    resource_pattern_type: Annotated[Int8, since(1)] = LITERAL
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class CreateAclsRequest(Request[CreateAclsResponse]):
    creations: Sequence[AclCreation]


class DeleteAclsMatchingAcl(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    resource_type: Int8
    resource_name: str
    pattern_type: Annotated[Int8, since(1)] = LITERAL
    principal: str
    host: str
    operation: Int8
    permission_type: Int8


class DeleteAclsFilterResult(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    matching_acls: Sequence[DeleteAclsMatchingAcl]


class DeleteAclsResponse(Message):
    throttle_time_ms: Int32 = 0
    filter_results: Sequence[DeleteAclsFilterResult]


class DeleteAclsFilter(Message):
    resource_type_filter: Int8
    resource_name_filter: str | None = None
    pattern_type_filter: Annotated[Int8, since(1)] = LITERAL
    principal_filter: str | None = None
    host_filter: str | None = None
    operation: Int8
    permission_type: Int8


class DeleteAclsRequest(Request[DeleteAclsResponse]):
    filters: Sequence[DeleteAclsFilter]
