"""Prints the records of `klamm consume`: as they are, as JSON, or decoded with their schemas."""

import sys
from argparse import Namespace
from collections.abc import Collection
from typing import TYPE_CHECKING, TypeAlias

from client.consumer.consumer import Polled
from klamm.cli.admin import output, streams
from klamm.cli.admin.failures import CommandError
from klamm.cli.admin.streams import DecodedData
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

if TYPE_CHECKING:
    from klamm.cli.admin.schema_records import RecordDecoder

_Runs: TypeAlias = Collection[tuple[TopicPartition, list[BatchRecord]]]


class RecordPrinter:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._is_terminal = sys.stdout.isatty()
        self._sides = ("key", "value") if args.json or args.key_separator else ("value",)
        self.decoder: RecordDecoder | None = None
        if args.schema_registry is not None:
            from klamm.cli.admin import schema_records  # it loads HTTP and TLS

            self.decoder = schema_records.RecordDecoder(args)

    async def print(self, polled: Polled) -> None:
        await self.print_runs(polled.items())

    async def print_runs(self, runs: _Runs) -> None:
        if self.decoder:  # a member's heartbeats must go on while the registry is asked
            self.decoder.forget_unknown_schemas()
            lines = await streams.on_a_thread(lambda: self._render_all(runs))
        else:
            lines = self._render_all(runs)
        await streams.write(lines)

    def check_all_were_decoded(self) -> None:
        if self.decoder and (count := self.decoder.undecoded_values):
            raise CommandError(f"{output.counted(count, 'value')} could not be decoded.")

    def _render_all(self, runs: _Runs) -> bytes:
        return b"".join([self._render(name, r) for name, records in runs for r in records])

    def _render(self, name: TopicPartition, record: BatchRecord) -> bytes:
        args, key, value = self._args, record.key, record.value
        if args.raw:
            if value is None:
                raise CommandError(f"The value at offset {record.offset} of {name} is null.")
            return self._shown(value)
        decoded: dict[str, DecodedData] = {}
        if self.decoder:
            found = (
                (side, self.decoder.decode(name, record, side == "key")) for side in self._sides
            )
            decoded = {side: each for side, each in found if each}
            key = decoded["key"].text.encode() if "key" in decoded else key
            value = decoded["value"].text.encode() if "value" in decoded else value
        if args.json:
            more = {"time": _local_time(record.timestamp)} if args.print_time else {}
            return streams.to_json(name, record, decoded, **more) + b"\n"
        before = self._shown(key) + args.key_separator if args.key_separator else b""
        if args.print_offset:
            before = f"{name.topic}:{name.partition}\t{record.offset}\t".encode() + before
        if args.print_time:
            before = f"{_local_time(record.timestamp) or '-'}\t".encode() + before
        return b"".join((before, self._shown(value), args.delimiter))

    def _shown(self, data: bytes | None) -> bytes:
        if data is None:
            return bytes(self._args.null_marker)
        if self._is_terminal:
            return output.escape(data.decode(errors="backslashreplace"), spared="\t").encode()
        return data


def _local_time(timestamp_ms: int) -> str | None:
    """A time with its zone. None for a record that has none, or one that no date can show."""
    from datetime import UTC, datetime, timedelta  # it would add 1% to the command's start

    try:
        time = (datetime.fromtimestamp(0, UTC) + timedelta(milliseconds=timestamp_ms)).astimezone()
    except (OverflowError, ValueError):
        return None
    return time.isoformat(timespec="milliseconds") if timestamp_ms >= 0 else None
