"""DescribeConfigs, AlterConfigs and IncrementalAlterConfigs.

A resource is a topic (type 2), a broker (4) or a broker's loggers (8). DescribeConfigs 1 replaces
`is_default` with a source and synonyms, and 3 adds types and documentation. AlterConfigs replaces
all of a resource's settings; IncrementalAlterConfigs changes only those that it names.
"""

from collections.abc import Sequence
from typing import Annotated

from protocol.wire import (
    Int8,
    Int16,
    Int32,
    Message,
    Request,
    message,
    since,
    until,
)


@message
class Synonym(Message):
    name: str
    value: str | None = None
    source: Int8


@message
class DescribedConfig(Message):
    name: str
    value: str | None = None
    read_only: bool
    is_default: Annotated[bool, until(0)] = False
    config_source: Annotated[Int8, since(1)] = -1
    is_sensitive: bool
    synonyms: Annotated[Sequence[Synonym], since(1)] = ()
    config_type: Annotated[Int8, since(3)] = 0
    documentation: Annotated[str | None, since(3)] = ""


@message
class DescribedResource(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    resource_type: Int8
    resource_name: str
    configs: Sequence[DescribedConfig]


@message
class DescribeConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[DescribedResource]


@message
class DescribeResource(Message):
    resource_type: Int8
    resource_name: str
    configuration_keys: Sequence[str] | None = None


@message
class DescribeConfigsRequest(Request[DescribeConfigsResponse]):
    resources: Sequence[DescribeResource]
    include_synonyms: Annotated[bool, since(1)] = False
    include_documentation: Annotated[bool, since(3)] = False


@message
class AlteredResource(Message):
    error_code: Int16 = 0
    error_message: str | None = None
    resource_type: Int8
    resource_name: str


@message
class AlterConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    responses: Sequence[AlteredResource]


@message
class ConfigValue(Message):
    name: str
    value: str | None = None


@message
class AlterResource(Message):
    resource_type: Int8
    resource_name: str
    configs: Sequence[ConfigValue]


@message
class AlterConfigsRequest(Request[AlterConfigsResponse]):
    resources: Sequence[AlterResource]
    validate_only: bool


@message
class IncrementalAlterConfigsResponse(Message):
    throttle_time_ms: Int32 = 0
    responses: Sequence[AlteredResource]


@message
class ConfigEdit(Message):
    name: str
    config_operation: Int8  # 0 sets, 1 deletes, 2 appends to a list, 3 subtracts from one
    value: str | None = None


@message
class EditResource(Message):
    resource_type: Int8
    resource_name: str
    configs: Sequence[ConfigEdit]


@message
class IncrementalAlterConfigsRequest(Request[IncrementalAlterConfigsResponse]):
    resources: Sequence[EditResource]
    validate_only: bool
