"""What `/metrics` reports. It stands in for Kafka's JMX metrics.

Only requests are counted as they happen, and all else is looked up at the scrape. Clients choose
how many topics and groups there are, so a metric by partition or by group has a limited number of
series, and keeps the largest.

A figure that is not known has no series. The figures of the whole broker take the permission to
describe the cluster, and the others that for their topic and group.
"""

from functools import cache, partial
from operator import itemgetter

from broker.http.access.viewer import Viewer
from broker.http.conditions import broker_roll
from broker.http.health import Health, is_offline
from broker.http.metrics.exposition import Exposition, labels
from broker.http.metrics.lag import add_lags, add_transactions
from broker.http.sampler import Sampler
from broker.network.socket_server import SocketServer
from broker.security.acl.authorizer import Operation, Resource
from broker.wiring import Wiring
from host.time_slice import in_slices
from protocol import apis
from protocol.errors import code_name


class Metrics:
    def __init__(
        self, wiring: Wiring, server: SocketServer, sampler: Sampler, health: Health
    ) -> None:
        self._wiring = wiring
        self._clock = wiring.host.clock
        self._server = server
        self._sampler = sampler
        self._health = health

    async def scrape(self, viewer: Viewer) -> bytes:
        """Return in Prometheus's format the metrics that the viewer may see."""
        out = Exposition(self._clock, self._wiring.config.http.max_series)
        if viewer.may(Operation.DESCRIBE, Resource.CLUSTER):
            self._broker(out)
            await self._cluster(out)
            await self._coordinators(out)
            await self._requests(out)
            await self._replication(out)
            await self._compaction(out)
        await self._logs(out, viewer)
        await add_transactions(out, self._wiring, viewer)
        await add_lags(out, self._wiring, viewer)
        out.single("series_omitted", "Series past http.metrics.max.series.", out.omitted)
        return out.encode()

    async def _cluster(self, out: Exposition) -> None:
        """Add what this broker has heard of the whole cluster, unless it is cut off from that."""
        if (roll := await broker_roll(self._wiring)) is None:
            return
        metadata, count, offline = self._wiring.metadata, 0, 0
        topics = list(metadata.topics.values())
        partitions = (p for topic in topics for p in list(topic.partitions.values()))
        async for known in in_slices(self._clock, partitions):
            count += 1
            offline += is_offline(known, metadata)
        controls = metadata.controller_id == metadata.broker_id
        out.single("brokers", "Live brokers in the cluster.", len(metadata.brokers))
        out.single("controller", "1 if this broker is the controller.", int(controls))
        out.single("partitions", "The cluster's partitions.", count)
        out.single("offline_partitions", "The cluster's partitions without a leader.", offline)
        states = ((labels(broker=str(each)), int(is_live)) for each, is_live in roll.items())
        await out.family("broker_up", "1 for a live broker, and 0 for one that is down.", states)

    def _broker(self, out: Exposition) -> None:
        wiring, sampler = self._wiring, self._sampler
        healthy = not self._health.problems()
        failed = len(wiring.logs.directories.failed_paths)
        out.single("healthy", "1 if /health says ok.", int(healthy))
        out.single("start_time_seconds", "When the broker started.", sampler.started_at_ms / 1000)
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
        replicas = self._wiring.replicas
        led = short = below_minimum = 0
        async for partition in in_slices(self._clock, list(replicas.partitions.values())):
            if partition.is_leader:
                state, minimum = partition.state, partition.log.config.given_min_isr
                led += 1
                short += len(state.isr) < len(state.replicas) - len(state.adding)
                below_minimum += len(state.isr) < state.min_isr(minimum)
        out.single("replicas", "Replicas on this broker.", len(replicas.partitions))
        out.single("leaders", "Partitions that this broker leads.", led)
        out.single("under_replicated_partitions", "Led partitions with a replica behind.", short)
        out.single("under_min_isr_partitions", "Led partitions that take no commit.", below_minimum)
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

    async def _logs(self, out: Exposition, viewer: Viewer) -> None:
        """Add each log's offsets and size. A size takes the permission of DescribeLogDirs."""
        logs = [
            (log.size_bytes, log) async for log in in_slices(self._clock, self._wiring.logs.all())
        ]
        may_describe = cache(partial(viewer.may, Operation.DESCRIBE, Resource.TOPIC))
        visible = [
            row
            async for row in in_slices(self._clock, logs)
            if may_describe(row[1].partition.topic)
        ]
        kept = [
            (labels(topic=log.partition.topic, partition=str(log.partition.partition)), log, size)
            async for size, log in in_slices(self._clock, await out.largest(visible))
        ]
        if viewer.may(Operation.DESCRIBE, Resource.CLUSTER):
            out.single("stored_bytes", "The size of all logs.", sum(map(itemgetter(0), logs)))
            sizes = ((at, size_bytes) for at, _, size_bytes in kept)
            await out.family("log_size_bytes", "The size of a replica's log.", sizes)
        starts = ((at, log.offsets.log_start_offset) for at, log, _ in kept)
        await out.family("log_start_offset", "The first offset that it keeps.", starts)
        ends = ((at, log.offsets.high_watermark) for at, log, _ in kept)
        await out.family("log_high_watermark", "The offset up to which it is committed.", ends)
