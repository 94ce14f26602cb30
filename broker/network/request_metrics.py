"""Counts the requests that come over the network, by API (Kafka's `RequestMetrics`).

A broker counts only if it has an HTTP port that shows the counts. Nothing here is keyed by a name
that a client chose, so no client can make it grow.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from itertools import islice
from typing import Any, TypeAlias

from host.time_slice import Steps
from protocol import apis

BOUNDS_MS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)


class Histogram:
    """How many durations fell into each bucket of `BOUNDS_MS`, and their sum."""

    __slots__ = ("counts", "sum_ms")

    def __init__(self) -> None:
        self.counts = [0] * (
            len(BOUNDS_MS) + 1
        )  # not cumulative; the last is for all that is longer
        self.sum_ms = 0

    def add(self, duration_ms: int) -> None:
        self.counts[bisect_left(BOUNDS_MS, duration_ms)] += 1
        self.sum_ms += duration_ms


class ApiMetrics(Histogram):
    """One API's requests: how long they took, their bytes, and their errors by code."""

    __slots__ = ("errors", "received_bytes", "sent_bytes")

    def __init__(self) -> None:
        super().__init__()
        self.errors: Counter[int] = Counter()
        self.received_bytes = 0
        self.sent_bytes = 0

    def served(self, api: apis.ApiSpec, response: Any, size_bytes: int, duration_ms: int) -> None:
        """Count one response and its error codes.

        This runs for every request. Most take less than a millisecond, and skip the search for a
        bucket.
        """
        if duration_ms:
            self.add(duration_ms)
        else:
            self.counts[0] += 1
        self.sent_bytes += size_bytes
        if response is None or type(response) is bytes:  # one that is encoded has no errors
            return
        if api is apis.PRODUCE:
            for topic in response.responses:
                for partition in topic.partition_responses:
                    if partition.error_code:
                        self.errors[partition.error_code] += 1
            return
        if code := getattr(response, "error_code", 0):
            self.errors[code] += 1
        if api is apis.FETCH:
            for topic in response.responses:
                for partition in topic.partitions:
                    if partition.error_code:
                        self.errors[partition.error_code] += 1

    def count_errors_in_steps(self, api: apis.ApiSpec, response: Any) -> Steps[None]:
        """Count the error codes of a long response, for which `served` is then given None."""
        if code := getattr(response, "error_code", 0):
            self.errors[code] += 1
        if api is apis.PRODUCE or api is apis.FETCH:
            field = "partitions" if api is apis.FETCH else "partition_responses"
            codes = (p.error_code for topic in response.responses for p in getattr(topic, field))
            while some := list(islice(codes, 1000)):
                self.errors.update(filter(None, some))
                yield


Meters: TypeAlias = defaultdict[int, ApiMetrics]  # by API key


class RequestMetrics:
    """The counts for all APIs, with clients' requests and brokers' requests apart."""

    def __init__(self) -> None:
        self.clients: Meters = defaultdict(ApiMetrics)
        self.brokers: Meters = defaultdict(ApiMetrics)
        for api in (apis.PRODUCE, apis.FETCH):
            self.clients[api.key] = (
                ApiMetrics()
            )  # shown from the start, so that a rate can begin at 0
