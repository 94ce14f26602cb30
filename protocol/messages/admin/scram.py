"""DescribeUserScramCredentials and AlterUserScramCredentials.

A mechanism is 1 for SCRAM-SHA-256 and 2 for SCRAM-SHA-512. The client salts the password.
"""

from collections.abc import Sequence

from protocol.wire import Int8, Int16, Int32, Message, Request


class CredentialInfo(Message):
    mechanism: Int8
    iterations: Int32


class DescribeUserScramCredentialsResult(Message):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None
    credential_infos: Sequence[CredentialInfo] = ()


class DescribeUserScramCredentialsResponse(Message):
    throttle_time_ms: Int32 = 0
    error_code: Int16 = 0
    error_message: str | None = None
    results: Sequence[DescribeUserScramCredentialsResult] = ()


class UserName(Message):
    name: str


class DescribeUserScramCredentialsRequest(Request[DescribeUserScramCredentialsResponse]):
    users: Sequence[UserName] | None = None


class AlterUserScramCredentialsResult(Message):
    user: str
    error_code: Int16 = 0
    error_message: str | None = None


class AlterUserScramCredentialsResponse(Message):
    throttle_time_ms: Int32 = 0
    results: Sequence[AlterUserScramCredentialsResult]


class ScramCredentialDeletion(Message):
    name: str
    mechanism: Int8


class ScramCredentialUpsertion(Message):
    name: str
    mechanism: Int8
    iterations: Int32
    salt: bytes
    salted_password: bytes


class AlterUserScramCredentialsRequest(Request[AlterUserScramCredentialsResponse]):
    deletions: Sequence[ScramCredentialDeletion] = ()
    upsertions: Sequence[ScramCredentialUpsertion] = ()
