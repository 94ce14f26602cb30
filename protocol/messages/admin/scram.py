"""DescribeUserScramCredentials and AlterUserScramCredentials.

A mechanism is 1 for SCRAM-SHA-256 and 2 for SCRAM-SHA-512. The client salts the password.
"""

from collections.abc import Sequence

from protocol.wire import Int8, Int16, Int32, Message, Request, message


@message
class CredentialInfo(Message):
    mechanism: Int8
    iterations: Int32


@message
class DescribeUserScramCredentialsResult(Message):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None
    credential_infos: Sequence[CredentialInfo] = ()


@message
class DescribeUserScramCredentialsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    results: Sequence[DescribeUserScramCredentialsResult] = ()


@message
class UserName(Message):
    name: str


@message
class DescribeUserScramCredentialsRequest(Request[DescribeUserScramCredentialsResponse]):
    users: Sequence[UserName] | None = None


@message
class AlterUserScramCredentialsResult(Message):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None


@message
class AlterUserScramCredentialsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[AlterUserScramCredentialsResult]


@message
class ScramCredentialDeletion(Message):
    name: str
    mechanism: Int8


@message
class ScramCredentialUpsertion(Message):
    name: str
    mechanism: Int8
    iterations: Int32
    salt: bytes
    salted_password: bytes


@message
class AlterUserScramCredentialsRequest(Request[AlterUserScramCredentialsResponse]):
    deletions: Sequence[ScramCredentialDeletion] = ()
    upsertions: Sequence[ScramCredentialUpsertion] = ()
