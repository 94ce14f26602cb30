"""The bound on how much producer state one principal can make a broker hold.

Each partition remembers each producer id that writes to it for producer.id.expiration.ms, and a
client can make up ids as fast as it can send. So each such entry counts against the principal that
wrote it, until it expires. At the limit a principal's further ids are refused. No entry is dropped
to make room, since its producer's next retry would then be stored twice.

Kafka has no such bound. KIP-936 proposes a quota on the rate of new ids, also by principal.
"""

import logging

from host import Clock
from protocol.errors import Code, KafkaError

logger = logging.getLogger(__name__)

# For how long after a refusal the same producer's later batches may still be on their way.
_IN_FLIGHT_MS = 60_000


class PrincipalAccount:
    """How many entries of producer state, in all of a broker's logs, are one principal's."""

    def __init__(self, clock: Clock, principal: str, number: int, limit: int) -> None:
        self.number = number  # above 0. It stands for the account in a packed entry
        self.count = 0
        self.refusals = 0
        self._clock = clock
        self._principal = principal
        self._limit = limit
        self._full_ms: int | None = None  # when it last had no room

    def check_room(self, sequence: int) -> None:
        """Raise KafkaError if the principal may not add an entry, with a batch of that sequence.

        Soon after a refusal only a producer's first batch may, or a later batch could overtake one
        that was refused.
        """
        now_ms = self._clock.monotonic_ms()
        was_full = self._full_ms is not None and now_ms - self._full_ms < _IN_FLIGHT_MS
        if self.count < self._limit and not (was_full and sequence > 0):
            return
        problem = (
            f"{self._principal} has reached max.producer.ids.per.principal, which is "
            f"{self._limit} on this broker. New producer ids are refused until old ones expire: "
            "reuse producers, raise that limit, or lower producer.id.expiration.ms."
        )
        if not was_full:
            logger.warning("%s", problem)
        if self.count >= self._limit:
            self._full_ms = now_ms
        self.refusals += 1
        raise KafkaError(Code.THROTTLING_QUOTA_EXCEEDED, problem)


class PrincipalAccounts(dict[str, PrincipalAccount]):
    """A broker's accounts by principal. Each is opened when it is first looked up."""

    def __init__(self, clock: Clock, limit: int) -> None:
        self._clock = clock
        self._limit = limit

    def __missing__(self, principal: str) -> PrincipalAccount:
        self[principal] = PrincipalAccount(self._clock, principal, len(self) + 1, self._limit)
        return self[principal]
