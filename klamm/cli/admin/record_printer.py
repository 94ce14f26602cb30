"""Prints the records of `klamm consume`: as they are, as JSON, or decoded with their schemas."""

import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from client.consumer.consumer import Polled
from klamm.cli.admin import output, streams
from klamm.cli.admin.failures import CommandError
from klamm.cli.admin.streams import DecodedData
from protocol.names import TopicPartition
from protocol.records.record import BatchRecord

if TYPE_CHECKING:
    from klamm.cli.admin.schema_records import RecordDecoder


class RecordPrinter:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        self._is_terminal = sys.stdout.isatty()
        self._sides = ("key", "value") if args.json or args.key_separator else ("value",)
        self._decoder: RecordDecoder | None = None
        if args.schema_registry is not None:
            from klamm.cli.admin import schema_records  # it loads HTTP and TLS

            self._decoder = schema_records.RecordDecoder(args)

    async def print(self, polled: Polled) -> None:
        if self._decoder:  # a member's heartbeats must go on while the registry is asked
            self._decoder.forget_unknown_schemas()
            lines = await streams.on_a_thread(lambda: self._render_all(polled))
        else:
            lines = self._render_all(polled)
        await streams.write(lines)

    def check_all_were_decoded(self) -> None:
        if self._decoder and (count := self._decoder.undecoded_values):
            raise CommandError(f"{output.counted(count, 'value')} could not be decoded.")

    def _render_all(self, polled: Polled) -> bytes:
        return b"".join(
            [self._render(name, r) for name, records in polled.items() for r in records]
        )

    def _render(self, name: TopicPartition, record: BatchRecord) -> bytes:
        args, key, value = self._args, record.key, record.value
        decoded: dict[str, DecodedData] = {}
        if self._decoder:
            found = (
                (side, self._decoder.decode(name, record, side == "key")) for side in self._sides
            )
            decoded = {side: each for side, each in found if each}
            key = decoded["key"].text.encode() if "key" in decoded else key
            value = decoded["value"].text.encode() if "value" in decoded else value
        if args.json:
            return streams.to_json(name, record, decoded) + b"\n"
        before = self._shown(key) + args.key_separator if args.key_separator else b""
        return b"".join((before, self._shown(value), args.delimiter))

    def _shown(self, data: bytes | None) -> bytes:
        if data is None:
            return bytes(self._args.null_marker)
        if self._is_terminal:
            return output.escape(data.decode(errors="backslashreplace"), spared="\t").encode()
        return data
