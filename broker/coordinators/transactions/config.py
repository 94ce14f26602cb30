"""The broker properties that govern transactions."""

from common.settings import Settings, integer, long


class TransactionCoordinatorConfig(Settings):
    max_timeout_ms = integer(
        "transaction.max.timeout.ms",
        900_000,
        "The longest transaction timeout that a producer may ask for.",
        least=1,
    )
    id_expiration_ms = integer(
        "transactional.id.expiration.ms",
        7 * 24 * 3_600_000,
        "How long a transactional id is kept after its last transaction.",
        least=1,
    )
    bytes_per_principal = long(
        "transaction.max.state.bytes.per.principal",
        512 << 20,
        "The memory that one principal's transactional ids may take in a broker.",
        least=1,
    )
