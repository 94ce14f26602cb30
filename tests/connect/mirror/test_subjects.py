"""The mirror copies subjects between two real registries."""

import pytest

from common.settings import ConfigError
from connect.mirror.config import read_config
from connect.mirror.naming import copy_name
from tests.harness.mirror.sides import until
from tests.harness.servers.registry import Registry, record


@pytest.fixture
def registries(a, b, topic, tmp_path):
    given = {"kafkastore.topic": f"__{topic}"}
    with (
        Registry(tmp_path / "ra", a.address, given) as source,
        Registry(tmp_path / "rb", b.address, given) as target,
    ):
        yield source, target


@pytest.fixture
def mirror(a, b, new_mirror, registries):
    urls = {f"{x}.schema.registry.url": r.url for x, r in zip("AB", registries, strict=True)}
    return new_mirror(a, b, urls | {"sync.schemas.enabled": True})


def versions(registry, prefix=""):
    """All that must be the same on both sides, without the prefix of the copies."""
    return {
        (each["subject"].removeprefix(prefix), each["version"]): (
            *(each["id"], each["guid"], each["schema"], each.get("deleted", False)),
            [ref["subject"].removeprefix(prefix) for ref in each.get("references", ())],
        )
        for each in registry.rest.get("/schemas?deleted=true")
    }


def reference(subject):
    return [{"name": "Item", "subject": subject, "version": 1}]


def test_subjects_go_over_as_they_are_and_are_followed(registries, mirror, topic):
    (source, target), subject = registries, f"{topic}-value"
    rest = source.rest
    rest.register("left-out-value", '"int"')
    rest.register("z-item-value", record("Item", n="int"))
    rest.ok("PUT", f"/config/{subject}", {"compatibility": "NONE"})
    rest.register(subject, '"string"')
    rest.register(subject, record(item="Item"), references=reference("z-item-value"))
    rest.ok("DELETE", f"/subjects/{subject}/versions/1")
    rest.register(subject, '"string"')
    rest.register("a/b c", "{}", schemaType="JSON", metadata={"properties": {"owner": "me"}})

    def is_copied():
        wanted = {k: v for k, v in versions(source).items() if k[0] != "left-out-value"}
        return versions(target, "A.") == wanted

    mirror.properties["sync.schemas.interval.seconds"] = "1"
    mirror.start()
    assert is_copied()
    assert target.rest.get(f"/config/A.{subject}") == {"compatibilityLevel": "NONE"}

    target.kill()
    rest.register(subject, '"long"')
    rest.ok("DELETE", "/subjects/a%2Fb%20c")
    rest.ok("DELETE", f"/config/{subject}")
    until(lambda: mirror.has_logged("ahead of their schemas"))
    target.start()
    until(lambda: is_copied() and target.rest.call("GET", f"/config/A.{subject}").status == 404)

    mirror.kill()
    target.rest.ok("PUT", f"/mode/A.{subject}?force=true", {"mode": "IMPORT"})  # as after a crash
    mirror.start()
    mirror.stop()
    assert mirror.has_logged("copied 0 versions")
    assert target.rest.register(f"A.{subject}", '"double"')["version"] == 5


def test_a_schema_arrives_no_later_than_its_record(a, b, registries, mirror, topic):
    source, target = registries
    source.rest.register("left-out-value", record("Order0"))
    source.rest.ok("PUT", "/config", {"compatibility": "NONE"})
    a.create(topic)
    mirror.start()
    for count in range(4):
        schema_id = source.rest.register(f"{topic}-value", record(f"Order{count}"))["id"]
        a.write(topic, [b"\0" + schema_id.to_bytes(4)])
        b.read(f"A.{topic}", count + 1)
        assert f"Order{count}" in target.rest.get(f"/schemas/ids/{schema_id}")["schema"]
    target.kill()
    a.write(topic, [b"goes on"])
    assert b.values(f"A.{topic}", 5)[-1] == b"goes on"


def test_an_id_that_means_something_else_is_not_overwritten(registries, mirror, topic):
    source, target = registries
    target.rest.register("own", '"int"')
    source.rest.register(f"{topic}-key", '"string"')
    source.rest.register(f"{topic}-value", '"long"')
    mirror.start()
    assert mirror.has_logged("the id 1 means another schema on B, and is not overwritten")
    assert target.rest.get("/schemas/ids/1")["schema"] == '"int"'
    assert target.rest.get("/subjects") == [f"A.{topic}-value", "own"]


def test_nothing_comes_back_in_a_mirror_of_both_directions(registries, mirror, topic):
    source, target = registries
    source.rest.register("item", record("Item"))
    mirror.properties |= {"B->A.enabled": "true", "sync.schemas.interval.seconds": "1"}
    mirror.start()
    target.rest.register(f"{topic}-value", record(item="Item"), references=reference("A.item"))
    until(lambda: len(source.rest.get("/subjects")) > 1)
    mirror.stop()
    assert source.rest.get(f"/subjects/B.{topic}-value/versions/1")["references"] == reference(
        "item"
    )
    assert source.rest.get("/subjects") == [f"B.{topic}-value", "item"]
    assert target.rest.get("/subjects") == ["A.item", f"{topic}-value"]


def test_both_registries_must_be_named_and_differ():
    given = {"clusters": "A, B", "bootstrap.servers": "127.0.0.1:1", "a->b.enabled": "true"}
    given["a.schema.registry.url"] = "http://me:secret@127.0.0.1:1"
    assert "without sync.schemas.enabled" in read_config(given).warnings[0]
    given["a->b.sync.schemas.enabled"] = "true"
    with pytest.raises(ConfigError, match=r"Cluster B.*schema\.registry\.url is not set"):
        read_config(given)
    with pytest.raises(ConfigError, match=r"same schema\.registry\.url"):
        read_config(given | {"b.schema.registry.url": "http://127.0.0.1:1/"})


def test_a_registrys_topic_is_copied_under_its_own_name_only_on_request():
    given = {"clusters": "A, B", "bootstrap.servers": "127.0.0.1:1", "a->b.enabled": "true"}
    given["replication.policy.class"] = "IdentityReplicationPolicy"
    assert copy_name(read_config(given).flows[0], "_schemas") is None
    asked = read_config(given | {"topics": "orders, _schemas"})
    assert copy_name(asked.flows[0], "_schemas") == "_schemas"
