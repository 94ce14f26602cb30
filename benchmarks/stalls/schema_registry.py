"""The cases of the schema registry inside a broker."""

from benchmarks.stalls.stage import Stage, case
from tests.harness import schemas_topic
from tests.harness.ports import free_port
from tests.harness.servers.broker import Broker
from tests.harness.servers.registry import Rest


def _with_registry(stage: Stage) -> tuple[Broker, Rest]:
    port = free_port()
    return stage.broker({"schema.registry.port": port}).start(), Rest(f"127.0.0.1:{port}")


@case("registry-load", size=10_000)
def load_and_list(stage: Stage, versions: int) -> None:
    """The registry reads many versions, in batches of up to 1 MB, and lists them all."""
    broker, rest = _with_registry(stage)
    rest.get("/subjects")
    records = list(schemas_topic.many_versions(versions))
    with stage.watch(broker):
        schemas_topic.write(broker.address, "_schemas", records, per_batch=500)
        assert len(rest.get("/schemas")) == versions
        assert len(rest.get("/subjects")) >= versions // 10


@case("registry-large-schema", size=1500)
def large_schema(stage: Stage, fields: int) -> None:
    """Two wide schemas are parsed and compared. At ten times the size, each has nearly 1 MB."""
    broker, rest = _with_registry(stage)
    rest.get("/subjects")
    with stage.watch(broker):
        for version in 1, 2:
            schema = schemas_topic.wide_schema("Wide", fields + version)
            assert rest.register("wide", schema)["version"] == version


@case("registry-long-subject", size=2000)
def long_subject(stage: Stage, versions: int) -> None:
    """A schema is checked against every version of one subject, which is then deleted."""
    broker, rest = _with_registry(stage)
    rest.ok("PUT", "/config", {"compatibility": "FULL_TRANSITIVE"})
    records = (
        schemas_topic.version_record("long", n, n, f'{{"type":"int","version":{n}}}')
        for n in range(1, versions + 1)
    )
    schemas_topic.write(broker.address, "_schemas", records, per_batch=500)
    rest.get("/subjects")
    with stage.watch(broker):
        assert rest.register("long", '"int"')["version"] == versions + 1
        rest.ok("DELETE", "/subjects/long")
        assert len(rest.ok("DELETE", "/subjects/long?permanent=true")) == versions + 1
