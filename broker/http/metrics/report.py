"""What `/metrics` reports. It stands in for Kafka's JMX metrics.

Only requests are counted as they happen, and all else is looked up at the scrape. Clients choose
how many topics and groups there are, so a metric by partition or by group has a limited number of
series, and keeps the largest.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import TypeVar

from broker.http.health import Health, is_offline
from broker.http.metrics.exposition import Exposition, labels
from broker.http.sampler import Sampler
from broker.http.survey import ClusterSurvey
from broker.network.socket_server import SocketServer
from broker.wiring import Wiring
from host.time_slice import finish_steps, in_slices, sort_in_steps
from protocol import apis
from protocol.errors import code_name

R = TypeVar("R", bound=tuple[object, ...])


class Metrics:
    def __init__(
        self, wiring: Wiring, server: SocketServer, sampler: Sampler, health: Health
    ) -> None:
        self._wiring = wiring
        self._clock = wiring.host.clock
        self._server = server
        self._sampler = sampler
        self._health = health

    async def scrape(self) -> bytes:
        """Return all metrics in Prometheus's format."""
        out = Exposition(self._clock)
        self._broker(out)
        await self._coordinators(out)
        await self._requests(out)
        await self._replication(out)
        await self._compaction(out)
        omitted = await self._logs(out) + await self._lag(out)
        out.single("series_omitted", "Partitions and lags past http.metrics.max.series.", omitted)
        return out.encode()

    def _broker(self, out: Exposition) -> None:
        wiring, metadata, sampler = self._wiring, self._wiring.metadata, self._sampler
        healthy = not self._health.problems()
        controls = metadata.controller_id == metadata.broker_id
        failed = len(wiring.logs.directories.failed_paths)
        out.single("healthy", "1 if /health says ok.", int(healthy))
        out.single("start_time_seconds", "When the broker started.", sampler.started_at_ms / 1000)
        out.single("brokers", "Live brokers in the cluster.", len(metadata.brokers))
        out.single("controller", "1 if this broker is the controller.", int(controls))
        out.single("connections", "Open connections.", len(self._server.connection_quotas.accepted))
        out.single("failed_log_directories", "Log directories that have failed.", failed)
        long_turns = wiring.host.count_long_turns()
        out.single("event_loop_long_turns_total", "Turns of the loop over 50 ms.", long_turns)
        accounts = wiring.producer_accounts.values()
        most_ids = max((account.count for account in accounts), default=0)
        refusals = sum(account.refusals for account in accounts)
        out.single("principal_producer_ids_max", "The most that one principal has.", most_ids)
        out.single("producer_id_refusals_total", "Batches refused at that limit.", refusals)
        out.histograms("event_loop_delay_seconds", "How late timers run.", [("", sampler.delays)])

    async def _coordinators(self, out: Exposition) -> None:
        offsets, members = self._wiring.groups.limits
        ids = self._wiring.transactions.limit
        limits = [
            (labels(state=state), limit)
            for state, limit in (("offsets", offsets), ("members", members), ("transactions", ids))
        ]
        most = [(at, max(limit.used_bytes.values(), default=0)) for at, limit in limits]
        await out.family(
            "principal_coordinator_bytes_max", "The most that one principal has.", most
        )
        refusals = [(at, limit.refusals) for at, limit in limits]
        await out.family("coordinator_refusals_total", "Requests refused at that limit.", refusals)

    async def _requests(self, out: Exposition) -> None:
        sides = {"client": self._sampler.requests.clients, "broker": self._sampler.requests.brokers}
        meters = [
            (labels(api=api.name, source=source), meters[api.key])
            for source, meters in sides.items()
            for api in apis.ALL
            if api.key in meters
        ]
        out.histograms("request_duration_seconds", "From reading a request to its reply.", meters)
        received = [(at, meter.received_bytes) for at, meter in meters]
        sent = [(at, meter.sent_bytes) for at, meter in meters]
        errors = [
            (f"{at},{labels(error=code_name(code))}", count)
            for at, meter in meters
            for code, count in meter.errors.items()
        ]
        await out.family("received_bytes_total", "Bytes of requests.", received)
        await out.family("sent_bytes_total", "Bytes of responses.", sent)
        await out.family("request_errors_total", "Error codes in responses.", errors)

    async def _replication(self, out: Exposition) -> None:
        replicas, metadata = self._wiring.replicas, self._wiring.metadata
        led = short = below_minimum = offline = 0
        async for partition in in_slices(self._clock, list(replicas.partitions.values())):
            if partition.is_leader:
                state, minimum = partition.state, partition.log.config.given_min_isr
                led += 1
                short += len(state.isr) < len(state.replicas) - len(state.adding)
                below_minimum += len(state.isr) < state.min_isr(minimum)
        topics = list(metadata.topics.values())
        partitions = (p for topic in topics for p in list(topic.partitions.values()))
        async for known in in_slices(self._clock, partitions):
            offline += is_offline(known, metadata)
        out.single("replicas", "Replicas on this broker.", len(replicas.partitions))
        out.single("leaders", "Partitions that this broker leads.", led)
        out.single("under_replicated_partitions", "Led partitions with a replica behind.", short)
        out.single("under_min_isr_partitions", "Led partitions that take no commit.", below_minimum)
        out.single("offline_partitions", "The cluster's partitions without a leader.", offline)
        out.single("isr_shrinks_total", "Times that a led ISR lost members.", replicas.isr_shrinks)
        out.single("isr_expands_total", "Times that a led ISR gained some.", replicas.isr_expands)

    async def _compaction(self, out: Exposition) -> None:
        cleaner = self._wiring.logs.cleaner
        report = await cleaner.report()
        idle_s = (self._clock.monotonic_ms() - cleaner.active_ms) / 1000
        for name, doc, value in (
            ("dirty_bytes", "What awaits compaction.", report.dirty_bytes),
            ("max_dirty_percent", "The dirtiest log's share.", round(report.max_dirty_ratio * 100)),
            ("waiting_bytes", "What may not be compacted yet.", report.waiting_bytes),
            ("cleaned_bytes_total", "Dirty bytes that passes have covered.", cleaner.cleaned_bytes),
            ("time_since_last_run_seconds", "Since it last worked or looked for work.", idle_s),
            ("uncleanable_partitions", "Logs whose pass has failed.", report.failed_partitions),
            ("uncleanable_bytes", "Their dirty bytes.", report.failed_bytes),
            ("behind_partitions", "Logs on which it is too far behind.", report.behind_partitions),
            ("throttled_writes_total", "Batches written to those.", cleaner.throttle.writes),
        ):
            out.single(f"log_cleaner_{name}", doc, value)

    async def _logs(self, out: Exposition) -> int:
        """Add each log's size and high watermark. Return how many logs were left out."""
        every = in_slices(self._clock, self._wiring.logs.all())
        logs = [(log, log.size_bytes) async for log in every]
        kept = [
            (labels(topic=log.partition.topic, partition=str(log.partition.partition)), log, size)
            async for log, size in in_slices(self._clock, await self._largest(logs, itemgetter(1)))
        ]
        out.single("stored_bytes", "The size of all logs.", sum(map(itemgetter(1), logs)))
        sizes = ((at, size_bytes) for at, _, size_bytes in kept)
        watermarks = ((at, log.offsets.high_watermark) for at, log, _ in kept)
        await out.family("log_size_bytes", "The size of a replica's log.", sizes)
        await out.family(
            "log_high_watermark", "The offset up to which it is committed.", watermarks
        )
        return len(logs) - len(kept)

    async def _lag(self, out: Exposition) -> int:
        """Add the lag of the groups that this broker coordinates. Return how many were left out."""
        metadata = self._wiring.metadata
        survey = ClusterSurvey(self._wiring.peers, metadata, self._clock)
        by_group = await survey.lags(await survey.groups([metadata.broker_id]))
        every = ((group, *each) for group, lags in by_group.items() for each in lags.items())
        lags = [(g, t, lag) async for g, t, lag in in_slices(self._clock, every) if lag is not None]
        kept = await self._largest(lags, itemgetter(2))
        series = ((labels(group=group, topic=topic), lag) for group, topic, lag in kept)
        await out.family("group_lag", "Offsets that a group has yet to commit.", series)
        out.single("group_lag_complete", "0 if a lag could not be found.", int(not survey.notes))
        return len(lags) - len(kept)

    async def _largest(self, rows: list[R], size: Callable[[R], int]) -> list[R]:
        most = self._wiring.config.http.max_series
        if len(rows) <= most:
            return rows
        by_size = await finish_steps(self._clock, sort_in_steps(rows, lambda row: -size(row)))
        return by_size[:most]
