"""The table on a compacted topic."""

import asyncio

import pytest

from client.producer.producer import Outgoing, Producer
from client.table import TopicTable
from common.settings import ConfigError
from tests.harness.client.stories import (
    ALONE,
    TOPIC,
    grow,
    reader,
    with_two_replicas,
)
from tests.harness.simulation.scenarios.stage import (
    NAME,
    alone,
    scenario,
)


async def opened_table(world, name):
    table = TopicTable(world.client(name), TOPIC)
    await table.open(1, 1)
    return table


def contents(table):
    return {key: row.value for key, row in table.rows.items()}


@scenario()
async def test_tables_agree_after_their_topic_has_grown():
    world, _ = await alone({"cleanup.policy": "compact"})
    early = await opened_table(world, "early")
    await early.put({f"old {n}": {"n": 1} for n in range(8)})
    await grow(world, 4)
    late = await opened_table(world, "late")
    wanted = {f"{age} {n}": {"n": 2} for age in ("old", "new") for n in range(8)}
    await late.put(wanted)
    await early.sync()
    assert contents(early) == wanted
    consumer, _ = reader(world, 8)
    first_partition = {record.key.decode() for record in (await consumer.poll(5000))[NAME]}
    assert first_partition >= {f"old {n}" for n in range(8)}


@scenario()
async def test_tables_agree_after_their_topic_was_truncated():
    compacted = {"cleanup.policy": "compact"}
    world, stop_follower, elect_follower = await with_two_replicas(compacted)
    early = await opened_table(world, "early")
    await early.put({"kept": {}})
    await stop_follower()
    await early.put({"lost": {}, "kept": None})
    await elect_follower()
    late = await opened_table(world, "late")
    await late.put({"new": {}})
    await world.until(lambda: contents(early) != contents(late) and contents(early), 30)
    await early.put({"last": {}})
    assert list(early.rows) == ["kept", "new", "last"]


@scenario()
async def test_changes_that_compete_are_each_decided_on_the_rows_before_them():
    world, _ = await alone({"cleanup.policy": "compact"}, ALONE)
    tables = [TopicTable(world.client(name), TOPIC, "id") for name in "abc"]

    async def count(table):
        await table.open(1, 1)
        for _ in range(4):
            await table.change(lambda: {"count": {"n": table.get("count").get("n", 0) + 1}})

    await asyncio.gather(*map(count, tables))
    await tables[0].sync()
    assert contents(tables[0]) == {"count": {"n": 12}}


@scenario()
async def test_a_topic_that_would_lose_rows_is_refused():
    world, _ = await alone()
    with pytest.raises(ConfigError, match=r"set cleanup\.policy=compact"):
        await opened_table(world, "table")


@scenario()
async def test_a_record_that_is_no_json_object_is_skipped():
    world, _ = await alone({"cleanup.policy": "compact"})
    records = [Outgoing(b"[1]", b"bad"), Outgoing(b"{", b"worse"), Outgoing(b"{}", b"good")]
    await (await Producer(world.client("writer")).send_all(TOPIC, records))
    assert contents(await opened_table(world, "table")) == {"good": {}}
