"""The compatibility levels and the modes."""

import uuid

import pytest

from tests.harness.servers.registry import record

OPTIONAL = {"type": "int", "default": 0}

# Each is a subject's history, and then a new schema. The name says what goes with the new one.
EVOLUTIONS = {
    "all": ([record(a="int"), record(a="int", b=OPTIONAL)], record(a="int", c=OPTIONAL)),
    "backward": ([record(a="int"), record(a="int", b=OPTIONAL)], record(a="long")),
    "forward": ([record(a="int"), record(a="int", b=OPTIONAL)], record(a="int", c="int")),
    "the latest": ([record(a="string"), record(a=OPTIONAL)], record(a=OPTIONAL, b=OPTIONAL)),
    "nothing": ([record(a="int")], record(a="string")),
}
ACCEPTED = {
    "NONE": set(EVOLUTIONS),
    "BACKWARD": {"all", "backward", "the latest"},
    "BACKWARD_TRANSITIVE": {"all", "backward"},
    "FORWARD": {"all", "forward", "the latest"},
    "FORWARD_TRANSITIVE": {"all", "forward"},
    "FULL": {"all", "the latest"},
    "FULL_TRANSITIVE": {"all"},
}


@pytest.mark.parametrize("level", ACCEPTED)
def test_each_level_accepts_what_its_name_says(rest, topic, level):
    accepted = set()
    for number, (name, (history, new)) in enumerate(EVOLUTIONS.items()):
        subject = f"{topic}-{number}"
        rest.ok("PUT", f"/config/{subject}", {"compatibility": "NONE"})
        for schema in history:
            rest.register(subject, schema)
        rest.ok("PUT", f"/config/{subject}", {"compatibility": level.lower()})
        verdict = rest.ok("POST", f"/compatibility/subjects/{subject}/versions", {"schema": new})
        status = rest.call("POST", f"/subjects/{subject}/versions", {"schema": new}).status
        assert status == (200 if verdict["is_compatible"] else 409)
        accepted |= {name} if status == 200 else set()
    assert accepted == ACCEPTED[level]


def test_a_refusal_names_the_version_and_the_field(rest, topic):
    path, new = (
        f"/compatibility/subjects/{topic}/versions",
        {"schema": record(a="int", price="int")},
    )
    assert rest.ok("POST", f"{path}/latest", new) == {"is_compatible": True}
    assert rest.code("POST", f"{path}/1", new) == 40401
    rest.register(topic, record(a="int"))
    assert rest.code("POST", f"{path}/2", new) == 40402
    assert rest.code("POST", f"{path}/1", {"schema": "{"}) == 42201
    [message] = rest.ok("POST", f"{path}/1?verbose=true", new)["messages"]
    assert message.startswith("Version 1 ")
    assert "price" in message
    assert message in rest.refusal(topic, new["schema"])[1]
    assert rest.refusal(topic, "{}", schemaType="JSON")[0] == 409
    rest.ok("DELETE", f"/subjects/{topic}/versions/1")
    assert rest.register(topic, new["schema"])["version"] == 2


def test_only_the_versions_of_one_compatibility_group_are_compared(rest, topic):
    rest.ok("PUT", f"/config/{topic}", {"compatibilityGroup": "major"})
    rest.register(topic, '"int"', metadata={"properties": {"major": "1"}})
    assert rest.refusal(topic, '"string"')[0] == 409
    assert rest.register(topic, '"string"', metadata={"properties": {"major": 2}})["version"] == 2


def test_a_subjects_config_lies_over_the_global_one(new_registry):
    rest = new_registry({"schema.compatibility.level": "forward"}).rest
    assert rest.get("/config") == {"compatibilityLevel": "FORWARD"}
    assert (rest.code("GET", "/config/a"), rest.code("DELETE", "/config/a")) == (40408, 40401)
    for body in {}, {"compatibility": "SIDEWAYS"}, {"compatibility": 1}:
        assert rest.code("PUT", "/config", body) == 42203
    assert rest.ok("PUT", "/config", {"compatibility": "FULL"}) == {"compatibility": "FULL"}
    assert rest.get("/config/a?defaultToGlobal=true") == {"compatibilityLevel": "FULL"}
    rest.ok("PUT", "/config/a", {"normalize": True})
    rest.ok("PUT", "/config/a", {"compatibility": "NONE", "normalize": None})
    own = {"compatibilityLevel": "NONE", "normalize": True}
    assert rest.get("/config/a") == rest.ok("DELETE", "/config/a") == own
    assert rest.ok("DELETE", "/config") == {"compatibilityLevel": "FULL"}
    assert rest.get("/config/a?defaultToGlobal=true") == {"compatibilityLevel": "FORWARD"}


def test_read_only_modes_refuse_changes_but_serve_what_is_registered(new_registry):
    rest = new_registry().rest
    first = rest.register("a", '"int"')
    assert (rest.get("/mode"), rest.code("GET", "/mode/a")) == ({"mode": "READWRITE"}, 40409)
    assert rest.code("PUT", "/mode", {"mode": "SLEEP"}) == 42204
    assert rest.ok("PUT", "/mode", {"mode": "READONLY"}) == {"mode": "READONLY"}
    assert rest.register("a", '{"type": "int"}') == first
    assert rest.refusal("a", '"long"')[0] == rest.code("DELETE", "/subjects/a") == 42205
    assert rest.code("PUT", "/config/a", {"compatibility": "NONE"}) == 42205
    rest.ok("PUT", "/mode/a", {"mode": "READWRITE"})
    rest.register("a", '"long"')
    rest.ok("PUT", "/mode", {"mode": "READONLY_OVERRIDE"})
    assert rest.refusal("a", '"double"')[0] == 42205
    rest.ok("DELETE", "/mode")
    assert rest.ok("DELETE", "/mode/a") == rest.get("/mode/a?defaultToGlobal=true")
    assert rest.code("PUT", "/mode", {"mode": "IMPORT"}) == 42205
    fixed = new_registry({"mode.mutability": False}).rest
    assert fixed.code("PUT", "/mode", {"mode": "READONLY"}) == 42205


def test_an_import_keeps_ids_versions_and_guids_and_changes_the_meaning_of_none(new_registry):
    rest, guid = new_registry().rest, str(uuid.uuid4())
    assert rest.refusal("a", '"int"', id=7)[0] == 42205
    rest.ok("PUT", "/mode", {"mode": "IMPORT"})
    assert rest.refusal("a", '"int"')[0] == 42205
    imported = rest.register("a", '"int"', id=70, version=5, guid=guid)
    assert (imported["id"], imported["version"], imported["guid"]) == (70, 5, guid)
    assert rest.register("a", '{"type": "int"}', id=70, version=5) == imported
    assert rest.register("b", '"int"', id=70) == imported | {"subject": "b", "version": 1}
    assert rest.register("a", '"string"', id=3, version=2)["version"] == 2
    assert rest.register("c", '"int"', id=4)["id"] == 4
    assert rest.refusal("c", '"long"', id=70)[0] == 42205
    assert rest.refusal("a", '"long"', id=71, version=5)[0] == 42205
    assert rest.refusal("a", '"long"', id=71, guid=guid)[0] == 42205
    assert rest.get("/subjects/a/versions/latest") == imported
    assert rest.get(f"/schemas/guids/{guid}")["schema"] == '"int"'
    rest.ok("PUT", "/mode", {"mode": "READWRITE"})
    added = rest.register("a", '"long"')
    assert (added["id"], added["version"]) == (71, 6)
    rest.ok("PUT", "/mode/a?force=true", {"mode": "IMPORT"})
