"""How the admin handlers answer when the metadata store does not."""

from controller.store import StoreUnavailableError
from protocol.errors import Code, KafkaError


def code_and_message(error: KafkaError | StoreUnavailableError) -> tuple[int, str | None]:
    """Return what a response says of an error. A silent store counts as a timeout."""
    if isinstance(error, KafkaError):
        return error.code, error.message
    return Code.REQUEST_TIMED_OUT, str(error)
