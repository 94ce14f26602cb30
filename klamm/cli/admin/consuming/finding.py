"""The options with which `klamm consume` finds records. The console has the same search.

Stored records go through `client.search`, which merges the partitions by time. Those that come
later are read by the command's consumer, and only tried against the filter here.
"""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping
from itertools import groupby

from client.consumer.consumer import Polled
from client.search.logs import ClusterLogs
from client.search.matcher import RecordMatcher
from client.search.position import SearchScope
from client.search.record_filter import FieldFilter, HeaderFilter, RecordFilter
from client.search.record_search import RecordSearch
from client.search.scan import FoundRecord, ScanOrder, ScanResult, scan
from klamm.cli.admin import output, streams
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.consuming.record_printer import RecordPrinter
from klamm.cli.admin.failures import CommandError, ExitStatus, as_failure
from klamm.cli.admin.status_line import StatusLine
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

_STEP_RECORDS, _STEP_MS = 5000, 200
_QUIET_S = 0.5  # a search that is over by then shows no progress


class RecordFinder:
    def __init__(self, brokers: CommandClient, args: Namespace, printer: RecordPrinter) -> None:
        self.found = 0
        self._brokers = brokers
        self._args = args
        self._printer = printer
        self._unreadable = 0
        self._has_warned = False
        try:
            headers = tuple(map(HeaderFilter.parse, args.header))
            fields = tuple(map(FieldFilter.parse, args.field))
        except ValueError as error:
            raise CommandError(str(error), ExitStatus.USAGE) from None
        self._wanted = RecordFilter(args.key, headers, args.text, fields)
        self._decode = printer.decoder.text_of if printer.decoder else None
        self._matcher = RecordMatcher(self._wanted, self._decode)

    async def search(
        self, starts: Mapping[TopicPartition, int], check_topics: Callable[[], None]
    ) -> dict[TopicPartition, int]:
        """Print the stored matches from these offsets on. Returns where the partitions ended."""
        args, brokers = self._args, self._brokers
        if args.raw and args.offset is not None and not self._wanted and len(starts) > 1:
            sentence = "With --raw and --offset, name one partition, as in orders:0."
            raise CommandError(sentence, ExitStatus.USAGE)
        scope = SearchScope(
            list(starts),
            self._wanted,
            args.newest_first,
            args.from_time,
            starts,
            args.read_committed,
        )
        search = RecordSearch(
            ClusterLogs(brokers, brokers.timeout_ms),
            lambda order: streams.on_a_thread(lambda: self._scan(order)),
            scope,
        )
        with StatusLine(_QUIET_S) as status:
            while not search.is_done and (left := args.max_messages - self.found):
                found = await search.step(min(left, _STEP_RECORDS), _STEP_MS)
                check_topics()
                while search.notes:
                    status.note(search.notes.pop(0))
                if (decoder := self._printer.decoder) and decoder.problem and not self._has_warned:
                    self._has_warned = True
                    status.note(f"Some values are searched as bytes, since {decoder.problem}.")
                await self._print(found, status)
                done, total = search.position.searched_offsets, search.position.total_offsets
                text = f"{self.found:,} found in {done:,} of {total:,}"
                status.show(done / max(total, 1), text)
        self._check_all_was_searched(search)
        return {name: bounds.end for name, bounds in search.bounds.items()}

    async def matching(self, polled: Polled) -> Polled:
        since_ms = self._args.from_time

        def matches(record: BatchRecord) -> bool:
            is_in_time = since_ms is None or record.timestamp >= since_ms
            return is_in_time and self._matcher.matches(record)

        def choose() -> Polled:
            return {name: list(filter(matches, records)) for name, records in polled.items()}

        return await streams.on_a_thread(choose) if polled else polled

    def _scan(self, order: ScanOrder) -> ScanResult:
        if decoder := self._printer.decoder:
            return scan(self._brokers.host.disk, order, decoder.text_of, decoder.vocabulary)
        return scan(self._brokers.host.disk, order)

    async def _print(self, found: list[FoundRecord], status: StatusLine) -> None:
        for each in found:
            if each.unreadable:
                self._unreadable += 1
                status.note(each.unreadable)
        if not (found := [each for each in found if not each.unreadable]):
            if streams.reader_has_left():
                raise BrokenPipeError
            return
        args, first = self._args, found[0]
        wants_one_offset = args.raw and args.offset is not None and not self._wanted
        if wants_one_offset and first.record.offset != args.offset:
            sentence = f"{first.name} has no record at offset {args.offset}."
            raise CommandError(sentence, ExitStatus.MISSING)
        if sys.stdout.isatty() or self._decode:  # the decoder may have something to say
            status.erase()
        runs = groupby(found, lambda each: each.name)
        await self._printer.print_runs([(name, [f.record for f in run]) for name, run in runs])
        self.found += len(found)

    def _check_all_was_searched(self, search: RecordSearch) -> None:
        for name, error in search.unavailable.items():
            failure, others = as_failure(error), len(search.unavailable) - 1
            more = f" Nor could {others} more." * bool(others)
            raise CommandError(f"{name} could not be searched. {failure}{more}", failure.status)
        if self._unreadable:
            count = output.counted(self._unreadable, "range")
            raise CommandError(f"{count} of offsets could not be searched.")
        if self._args.raw and not self.found:
            raise CommandError("There is no such record.", ExitStatus.MISSING)
