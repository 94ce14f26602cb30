"""Turns what an admin handler raises into the error fields of its response."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from controller.store import StoreUnavailableError
from protocol.errors import Code, KafkaError


@contextmanager
def errors_into(*results: Any) -> Iterator[None]:
    """End the block at an error, and put that into each result's `error_code` and `error_message`.

    A metadata store that does not answer counts as a timeout.
    """
    try:
        yield
    except (KafkaError, StoreUnavailableError) as error:
        if isinstance(error, StoreUnavailableError):
            error = KafkaError(Code.REQUEST_TIMED_OUT, str(error))
        for result in results:
            result.error_code, result.error_message = error.code, error.message
