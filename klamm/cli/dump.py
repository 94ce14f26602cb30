"""`klamm dump PATH`: print and verify a log's files, like Kafka's `kafka-dump-log.sh`.

It never changes a file.
"""

import argparse
import asyncio
import sys
from contextlib import suppress

from host.disk import Disk
from host.real import real_host
from storage.inspection import Damage, find_files, inspect

_DAMAGED, _NOTHING_TO_READ = 1, 2
_READER_LEFT = 141  # what a shell reports for SIGPIPE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH",
        help="a segment, index, snapshot or checkpoint, or a partition or log directory",
    )
    detail = parser.add_mutually_exclusive_group()
    detail.add_argument("--records", action="store_true", help="also print every record")
    detail.add_argument("--quiet", action="store_true", help="print only damage and the verdict")


def run(args: argparse.Namespace) -> int:
    """Return 0 if every file is sound, 1 if any is damaged or unreadable, 2 if there is none."""
    try:
        return asyncio.run(_dump(args))
    except BrokenPipeError:  # as under `| head`; closing spares Python a second try at exit
        with suppress(BrokenPipeError):
            sys.stdout.close()
        return _READER_LEFT


async def _dump(args: argparse.Namespace) -> int:
    disk = real_host().disk
    try:
        disk.size(args.path)
        paths = find_files(disk, args.path)
    except OSError as error:
        print(f"klamm dump: cannot read {error.filename}: {error.strerror}", file=sys.stderr)
        return _NOTHING_TO_READ
    if not paths:
        print(
            f"klamm dump: found no segment, index, snapshot or checkpoint at {args.path}. "
            "Files must keep their names, such as 00000000000000000000.log.",
            file=sys.stderr,
        )
        return _NOTHING_TO_READ
    damaged = sum(not _dump_file(disk, path, args) for path in paths)
    files = "1 file" if len(paths) == 1 else f"{len(paths)} files"
    print(f"Checked {files}: {damaged or 'none'} damaged", flush=True)
    return _DAMAGED if damaged else 0


def _dump_file(disk: Disk, path: str, args: argparse.Namespace) -> bool:
    """Print one file, and return whether it is sound."""
    if not args.quiet:
        print(path)
    sound = True
    try:
        for line in inspect(disk, path, with_records=args.records):
            if isinstance(line, Damage):
                print(f"DAMAGE in {path} at byte {line.position}: {line.cause}")
                sound = False
            elif not args.quiet:
                print(f"  {line}")
    except BrokenPipeError:
        raise
    except OSError as error:
        print(f"DAMAGE in {path}: cannot read {error.filename or path}: {error.strerror}")
        return False
    return sound
