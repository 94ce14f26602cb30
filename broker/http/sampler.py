"""Measures the event loop's delay, and keeps five minutes of totals for the console's charts."""

import asyncio
from collections import deque
from typing import NamedTuple

from broker.network.request_metrics import Histogram, RequestMetrics
from host import Clock
from protocol import apis

_TICK_MS = 200
_SAMPLE_MS = 2000
_SAMPLES = 151


class Sample(NamedTuple):
    """Totals of clients' requests since the start, and the worst delay since the last sample."""

    at_ms: int  # monotonic
    bytes_in: int
    bytes_out: int
    requests: int
    produces: int
    produce_ms: int
    delay_ms: int


class Sampler:
    def __init__(self, clock: Clock, requests: RequestMetrics) -> None:
        self.started_at_ms = clock.now_ms()
        self.delays = Histogram()
        self.history: deque[Sample] = deque(maxlen=_SAMPLES)
        self._clock = clock
        self.requests = requests

    async def run(self) -> None:
        """Sleep over and over. Whatever a sleep takes longer than asked is the loop's delay."""
        now_ms = self._clock.monotonic_ms()
        while True:
            worst_ms, due_ms = 0, now_ms + _SAMPLE_MS
            while now_ms < due_ms:
                await asyncio.sleep(_TICK_MS / 1000)
                then_ms, now_ms = now_ms, self._clock.monotonic_ms()
                delay_ms = max(now_ms - then_ms - _TICK_MS, 0)
                self.delays.add(delay_ms)
                worst_ms = max(worst_ms, delay_ms)
            self.history.append(self._sample(now_ms, worst_ms))

    def _sample(self, now_ms: int, delay_ms: int) -> Sample:
        meters = self.requests.clients
        produce = meters[apis.PRODUCE.key]
        return Sample(
            at_ms=now_ms,
            bytes_in=sum(meter.received_bytes for meter in meters.values()),
            bytes_out=sum(meter.sent_bytes for meter in meters.values()),
            requests=sum(sum(meter.counts) for meter in meters.values()),
            produces=sum(produce.counts),
            produce_ms=produce.sum_ms,
            delay_ms=delay_ms,
        )
