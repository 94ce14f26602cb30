"""Whatever happens during compaction, a consumer that reads the log arrives at the same table."""

import asyncio
import itertools
import shutil
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

from protocol.errors import KafkaError
from storage.cleaner.cleaner import LogCleaner
from storage.config import LogConfig
from storage.log import retention
from tests.harness.storage.rig import Rig, on_a_loop
from tests.harness.storage.workbench import COMPACTED, Workbench, workbench

SMALL = {"segment.bytes": "700", "delete.retention.ms": "50", "index.interval.bytes": "100"}


class Traffic:
    """Plain and transactional writes, and the table that they should amount to."""

    def __init__(self, seed):
        self.chance = Random(seed)
        self.committed = []
        self.open = {}

    def step(self, bench):
        chance = self.chance
        bench.clock.ms += chance.randrange(10)
        producer = chance.choice((-1, -1, 1, 2, 3))
        if producer in self.open and chance.random() < 0.6:
            self.end(bench, producer, chance.random() < 0.5)
            return
        pairs = [
            (b"%d" % chance.randrange(25), chance.choice((None, b"x", b"yy")))
            for _ in range(chance.randint(1, 4))
        ]
        text = b" ".join(key + b"=" + value if value else key for key, value in pairs).decode()
        options = {"codec": chance.randrange(5), "transactional": producer > 1}
        first = bench.write(text, producer=producer, **options)
        written = self.open.setdefault(producer, []) if producer > 1 else self.committed
        written += [(first + n, key, value) for n, (key, value) in enumerate(pairs)]

    def end(self, bench, producer, commit):
        bench.end(producer, commit)
        self.committed += self.open.pop(producer) * commit

    def run(self, bench, steps):
        for _ in range(steps):
            self.step(bench)
        for producer in list(self.open):
            self.end(bench, producer, True)

    def table(self, until_offset=1 << 62):
        rows = sorted(row for row in self.committed if row[0] < until_offset)
        table = {key: (offset, value) for offset, key, value in rows}
        return {key: entry for key, entry in table.items() if entry[1]}


@pytest.mark.parametrize("seed", range(8))
def test_cleaning_amid_traffic_never_changes_the_table(tmp_path, seed):
    traffic = Traffic(seed)
    properties = {"log.cleaner.dedupe.buffer.size": str(200 << seed % 3)}

    async def scenario():
        async with workbench(tmp_path, SMALL, properties) as bench:
            for _ in range(20):
                cleaning = asyncio.ensure_future(bench.cleaner.run_once())
                for _ in range(12):
                    traffic.step(bench)
                    await asyncio.sleep(0)
                await cleaning
                assert bench.table() == traffic.table(bench.log.offsets.last_stable_offset)
            traffic.run(bench, 0)
            await bench.clean()
            await bench.clean(after_ms=50)
            assert len(bench.records()) == len(traffic.table())
        async with workbench(tmp_path, SMALL) as bench:
            assert bench.table() == traffic.table()
            assert not bench.damage()

    asyncio.run(scenario())


def test_a_crash_at_any_rename_loses_and_revives_nothing(tmp_path):
    traffic, copies = Traffic(1), []

    async def scenario():
        async with workbench(tmp_path / "data", SMALL) as bench:
            traffic.run(bench, 25)
            await bench.clean()
            traffic.run(bench, 10)
            bench.log.roll()
            await bench.log.make_durable(bench.log.offsets.log_end_offset)
            rename = bench.host.disk.rename

            def copy_and_rename(source, target):
                copies.append(shutil.copytree(tmp_path / "data", tmp_path / str(len(copies))))
                rename(source, target)

            bench.host.disk.rename = copy_and_rename
            await bench.clean(after_ms=50)
            bench.host.disk.rename = rename
            last_ms = bench.clock.ms
        for copy in copies:
            async with workbench(copy, SMALL) as bench:
                assert bench.table() == traffic.table()
                assert not bench.log.damaged
                bench.clock.ms = last_ms
                await bench.clean(after_ms=50)
                assert bench.table() == traffic.table()
            assert not bench.damage()

    asyncio.run(scenario())
    assert len(copies) > 20


async def truncate(bench):
    await bench.log.truncate_to(bench.log.segments[-2].base_offset)


async def restart(bench):
    await bench.log.truncate_fully_and_start_at(1000)


async def trim(bench):
    bench.log.advance_log_start_offset(bench.log.segments[-2].base_offset)
    await retention.delete_hidden_segments(bench.log)


async def stop_compacting(bench):
    bench.log.configure(LogConfig({}))


async def remove(bench):
    bench.logs.remove(bench.log)


@pytest.mark.parametrize("interrupt", [truncate, restart, trim, stop_compacting, remove])
def test_a_pass_may_be_overtaken_at_any_wait_for_the_disk(tmp_path, caplog, interrupt):
    spilling = {"log.cleaner.io.buffer.size": "10", "log.cleaner.dedupe.buffer.size": "600"}

    async def interrupted(wait):
        async with workbench(tmp_path / str(wait), {"segment.bytes": "200"}, spilling) as bench:
            for batch in range(6):
                bench.write(f"a={batch} {batch}=1")
            bench.log.roll()
            await bench.log.make_durable(bench.log.offsets.log_end_offset)
            resume = await clean_up_to_wait(bench.cleaner, wait)
            if not resume:
                return False
            await interrupt(bench)
            left = None if bench.log.closed else bench.table()
            assert await resume()
            assert bench.logs.directories.any_online
            assert not list(Path(bench.log.local.folder).glob("*.cleaned"))
            assert not list(Path(bench.log.local.folder).glob("*.keys.*"))
            if left is not None:
                assert bench.table() == left
                assert bench.log.offsets.first_dirty_offset <= bench.log.offsets.log_end_offset
            return True

    wait = 0
    while asyncio.run(interrupted(wait)):
        wait += 1
    assert wait > 10
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def clean_up_to_wait(cleaner, count):
    """Start a pass, and hold it at its nth wait for the disk. Returns its resumption, if any."""
    loop = asyncio.get_running_loop()
    reached, resumed = loop.create_future(), loop.create_future()
    in_thread, waits = loop.run_in_executor, itertools.count()

    async def pausing(executor, work):
        result = await in_thread(executor, work)
        if asyncio.current_task() is cleaning and next(waits) == count:
            reached.set_result(None)
            await resumed
        return result

    loop.run_in_executor = pausing
    cleaning = asyncio.ensure_future(cleaner.run_once())
    await asyncio.wait([cleaning, reached], return_when=asyncio.FIRST_COMPLETED)

    async def resume():
        resumed.set_result(None)
        return await cleaning

    return resume if reached.done() else None


def test_damage_is_reported_and_set_aside_rather_than_given_a_new_checksum(tmp_path, caplog):
    async def scenario():
        async with workbench(tmp_path) as bench:
            bench.write("a=1")
            bench.write("a=2 b=precious")
            bench.write("a=3")
            bench.log.roll()
            path = Path(bench.log.segments[0].file.path)
            path.write_bytes(path.read_bytes().replace(b"precious", b"preciouz"))
            await bench.clean()
            assert f"{path} or its index is damaged at position 70" in caplog.text
            await bench.clean(after_ms=60_000)
            assert bench.contents() == "3:a=3"

    asyncio.run(scenario())


async def bench_on(rig):
    await rig.load()
    cleaner = LogCleaner(rig.host, rig.storage_config, rig.logs.all)
    return Workbench(rig.host, rig.logs, cleaner, SMALL)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in range(1, 40))]
)
@on_a_loop
async def test_a_power_loss_at_any_disk_operation_loses_and_revives_nothing(seed):
    for changes in itertools.count():
        rig, traffic = Rig(COMPACTED | SMALL, seed=1000 * seed + changes), Traffic(seed)
        bench = await bench_on(rig)
        traffic.run(bench, 15)
        await bench.clean()
        traffic.run(bench, 10)
        await bench.log.make_durable(bench.log.offsets.log_end_offset)
        rig.drive.crash_after(changes)
        with suppress(KafkaError):
            await bench.clean(after_ms=50)
        interrupted = rig.host.disk.crashed
        await rig.lose_power()
        bench = await bench_on(rig)
        assert bench.table() == traffic.table()
        assert not bench.log.damaged
        for _ in range(2):
            await bench.clean(after_ms=50)
        assert bench.table() == traffic.table()
        assert len(bench.records()) == len(traffic.table())
        await rig.stop()
        if not interrupted:
            break
    assert changes > 30


@pytest.mark.parametrize("byte", [0, 5, 7])
@on_a_loop
async def test_a_rotten_offset_does_not_let_an_old_value_supersede_a_new_one(byte):
    rig = Rig(COMPACTED)
    bench = await bench_on(rig)
    for text in ("b=1", "a=1", "a=2", "c=1"):
        bench.write(text)
    rig.drive.flip(bench.log.segments[0].file.path, bench.batches()[0][0].size_bytes + byte)
    await bench.clean()
    await bench.clean(after_ms=60_000)
    assert bench.contents() == "0:b=1 2:a=2 3:c=1"
    assert bench.log.damaged
