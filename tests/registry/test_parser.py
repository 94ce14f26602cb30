"""What the registry asks of helper processes."""

import asyncio

import pytest

from host.real import real_host
from registry.errors import RegistryApiError
from registry.service import parser
from registry.service.jobs import SchemaSource
from serdes.formats import SchemaType


def spin(disk):
    while True:
        pass


def with_parser(test):
    async def main():
        host = real_host()
        try:
            await test(parser.SchemaParser(host))
        finally:
            await host.tasks.close()

    asyncio.run(main())


def test_a_job_past_its_time_is_refused_and_the_next_one_is_served(monkeypatch):
    async def scenario(schemas):
        with monkeypatch.context() as patch:
            patch.setattr(parser, "JOB_TIMEOUT_S", 0.2)
            with pytest.raises(RegistryApiError, match="takes more than") as refusal:
                await schemas.run(spin)
        assert refusal.value.code == 42209
        source = SchemaSource(SchemaType.AVRO, '{"type": "int"}', ())
        printed = await schemas.print(source)
        assert printed.canonical == '"int"'
        assert await schemas.print(source) is printed

    with_parser(scenario)


def test_the_results_that_are_kept_are_the_recently_used():
    kept = parser.RecentResults()
    first, second, third = (SchemaSource(SchemaType.AVRO, text, ()) for text in "abc")
    kept.put(first, 1, 1_500_000)
    kept.put(second, 2, 1_500_000)
    assert kept.get(first) == 1
    kept.put(third, 3, 1_500_000)
    assert list(map(kept.get, (first, second, third))) == [1, None, 3]
