"""The refusals of the REST API, with the codes that Confluent's clients know.

A code's first three digits are the HTTP status. Clients' tests match some of the messages too.
"""

from enum import IntEnum

from host.http import HttpError


class ErrorCode(IntEnum):
    BAD_REQUEST = 400
    FORBIDDEN = 40301
    SUBJECT_NOT_FOUND = 40401
    VERSION_NOT_FOUND = 40402
    SCHEMA_NOT_FOUND = 40403
    SUBJECT_SOFT_DELETED = 40404
    SUBJECT_NOT_SOFT_DELETED = 40405
    VERSION_SOFT_DELETED = 40406
    VERSION_NOT_SOFT_DELETED = 40407
    CONFIG_NOT_FOUND = 40408
    MODE_NOT_FOUND = 40409
    INCOMPATIBLE = 409  # Confluent's 8.2 went over to 40901, but clients compare with this
    INVALID_SCHEMA = 42201
    INVALID_VERSION = 42202
    INVALID_LEVEL = 42203
    INVALID_MODE = 42204
    NOT_PERMITTED = 42205
    REFERENCED = 42206
    INVALID_SUBJECT = 42208
    TOO_LARGE = 42209
    STORE = 50001
    TIMEOUT = 50002


class RegistryApiError(HttpError):
    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(int(str(code.value)[:3]), message)
        self.code = code


def subject_not_found(subject: str) -> RegistryApiError:
    return RegistryApiError(ErrorCode.SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")


def invalid_schema(cause: object) -> RegistryApiError:
    return RegistryApiError(ErrorCode.INVALID_SCHEMA, f"Invalid schema: {cause}")


def not_permitted(message: str) -> RegistryApiError:
    return RegistryApiError(ErrorCode.NOT_PERMITTED, message)
