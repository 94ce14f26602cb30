"""Counts of the requests that came over the network, by API, for clients and for brokers apart.

This is the only part of the port that runs for each request. Nothing in it is keyed by a name
that a client chose.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from typing import Any, TypeAlias

from protocol import apis

BOUNDS_MS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000)


class Histogram:
    __slots__ = ("counts", "sum_ms")

    def __init__(self) -> None:
        self.counts = [0] * (len(BOUNDS_MS) + 1)  # of each bucket alone; the last has no bound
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
        """Hot: most requests take no whole millisecond, and those skip the search."""
        if duration_ms:
            self.add(duration_ms)
        else:
            self.counts[0] += 1
        self.sent_bytes += size_bytes
        if response is None:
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


Meters: TypeAlias = defaultdict[int, ApiMetrics]  # by API key


class RequestMetrics:
    def __init__(self) -> None:
        self.clients: Meters = defaultdict(ApiMetrics)
        self.brokers: Meters = defaultdict(ApiMetrics)
        for api in (apis.PRODUCE, apis.FETCH):
            self.clients[api.key] = ApiMetrics()  # a rate needs its zero
