"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

A resource is a topic (type 2), a broker (4) or a broker's loggers (8). DescribeConfigs 1 replaces
`is_default` with a source and synonyms, and 3 adds types and documentation. AlterConfigs replaces
all of a resource's settings; IncrementalAlterConfigs changes only those that it names.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import FEW, MANY, Int8, Int16, Int32, Message, Request, at_most, since, until


class DescribeConfigsSynonym(Message):
    name: str
    value: str | None = None
    source: Int8


class DescribeConfigsResourceResult(Message):
    name: str
    value: str | None = None
    read_only: bool
    is_default: Annotated[bool, until(0)] = False
    config_source: Annotated[Int8, since(1)] = -1
    is_sensitive: bool
    synonyms: Annotated[Sequence[DescribeConfigsSynonym], since(1)] = ()
    config_type: Annotated[Int8, since(3)] = 0
    documentation: Annotated[str | None, since(3)] = ""


class DescribeConfigsResult(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    resource_type: Int8
    resource_name: str
    configs: Sequence[DescribeConfigsResourceResult]


class DescribeConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[DescribeConfigsResult]


class DescribeConfigsResource(Message):
    resource_type: Int8
    resource_name: str
    configuration_keys: Annotated[Sequence[str] | None, at_most(FEW)] = None


class DescribeConfigsRequest(Request[DescribeConfigsResponse]):
    resources: Sequence[DescribeConfigsResource]
    include_synonyms: Annotated[bool, since(1)] = False
    include_documentation: Annotated[bool, since(3)] = False


class AlterConfigsResourceResponse(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    resource_type: Int8
    resource_name: str


class AlterConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    responses: Sequence[AlterConfigsResourceResponse]


class AlterableConfig(Message):
    name: str
    value: str | None = None


class AlterConfigsResource(Message):
    resource_type: Int8
    resource_name: str
    configs: Annotated[Sequence[AlterableConfig], at_most(FEW)]


class AlterConfigsRequest(Request[AlterConfigsResponse]):
    resources: Annotated[Sequence[AlterConfigsResource], at_most(MANY)]
    validate_only: bool


class IncrementalAlterConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    responses: Sequence[AlterConfigsResourceResponse]


class IncrementalAlterableConfig(Message):
    name: str
    config_operation: Int8  # 0 sets, 1 deletes, 2 appends to a list, 3 subtracts from one
    value: str | None = None


class IncrementalAlterConfigsResource(Message):
    resource_type: Int8
    resource_name: str
    configs: Annotated[Sequence[IncrementalAlterableConfig], at_most(FEW)]


class IncrementalAlterConfigsRequest(Request[IncrementalAlterConfigsResponse]):
    resources: Annotated[Sequence[IncrementalAlterConfigsResource], at_most(MANY)]
    validate_only: bool
