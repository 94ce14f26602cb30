"""Registering, looking up, listing and deleting, through the REST API."""

import base64
import hashlib
import json
import uuid
from urllib.parse import quote

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.harness.servers.registry import record, subject_path

OPTIONAL = {"type": "int", "default": 0}


@pytest.fixture
def schema(topic):
    """A schema that no other test has."""
    return record(topic.replace("-", "_"), a="int")


def grown(schema, name="b"):
    value = json.loads(schema)
    return json.dumps(value | {"fields": [*value["fields"], {"name": name, **OPTIONAL}]})


def test_a_registered_schema_is_found_by_every_route(rest, topic, schema):
    added = rest.register(topic, schema)
    guid = str(uuid.UUID(bytes=hashlib.md5(schema.encode()).digest()))
    body = {"guid": guid, "schemaType": "AVRO", "schema": schema}
    assert added == {"subject": topic, "version": 1, "id": added["id"]} | body
    for version in 1, "latest", -1:
        assert rest.get(f"/subjects/{topic}/versions/{version}") == added
    assert rest.ok("POST", f"/subjects/{topic}", {"schema": schema}) == added
    by_id = f"/schemas/ids/{added['id']}"
    assert rest.get(by_id) == rest.get(f"/schemas/guids/{guid.upper()}") == body
    for path in by_id, f"/subjects/{topic}/versions/1":
        assert rest.call("GET", f"{path}/schema").data == schema.encode()
    assert rest.get(f"{by_id}/subjects") == [topic]
    assert rest.get(f"{by_id}/versions") == [{"subject": topic, "version": 1}]
    assert rest.get(f"/schemas?subjectPrefix={topic}") == [added]
    assert rest.get("/schemas/types") == ["AVRO", "JSON", "PROTOBUF"]


def test_equal_schemas_share_an_id_whatever_their_white_space(rest, topic, schema):
    first = rest.register(topic, schema)
    spaced = json.dumps(json.loads(schema), indent=2).replace("\n", "\r\n")
    assert rest.register(topic, f"\ufeff{spaced}") == first
    assert rest.register(f"{topic}-other", spaced)["id"] == first["id"]
    second = rest.register(topic, grown(schema))
    assert (second["id"], second["version"]) == (first["id"] + 1, 2)
    assert rest.register(topic, schema) == first


def test_the_order_of_keys_counts_unless_normalized(rest, topic):
    one, other = (
        {"schemaType": "JSON", "schema": json.dumps(dict(pairs))}
        for pairs in (
            [("title", topic), ("type", "string")],
            [("type", "string"), ("title", topic)],
        )
    )
    first = rest.ok("POST", f"/subjects/{topic}/versions", other)
    assert rest.code("POST", f"/subjects/{topic}", one) == 40403
    assert rest.ok("POST", f"/subjects/{topic}?normalize=True", one) == first
    rest.ok("PUT", f"/config/{topic}", {"normalize": True})
    assert rest.ok("POST", f"/subjects/{topic}/versions", one) == first


def test_what_is_missing_has_its_own_code(rest, topic, schema):
    assert rest.code("GET", f"/subjects/{topic}/versions") == 40401
    assert rest.code("POST", f"/subjects/{topic}", {"schema": schema}) == 40401
    assert rest.code("DELETE", f"/subjects/{topic}") == 40401
    rest.register(topic, schema)
    assert rest.code("GET", f"/subjects/{topic}/versions/2") == 40402
    assert rest.code("POST", f"/subjects/{topic}", {"schema": '"int"'}) == 40403
    for path in "ids/99999", "ids/x", "ids/99999/subjects", f"guids/{uuid.uuid4()}":
        assert rest.code("GET", f"/schemas/{path}") == 40403
    for version in "0", "-2", "one", "2147483648", "1.0":
        assert rest.code("GET", f"/subjects/{topic}/versions/{version}") == 42202
    assert rest.code("GET", f"/associations/resources/-/{topic}") == 404


def test_lists_are_sorted_filtered_and_paged(rest, topic, schema):
    for name in "cab":
        rest.register(f"{topic}-{name}", schema)
    rest.register(f"{topic}-a", grown(schema))
    rest.ok("DELETE", f"/subjects/{topic}-b")

    def names(query):
        return "".join(each[-1] for each in rest.get(f"/subjects?subjectPrefix={topic}&{query}"))

    assert names("deleted=False&limit=-1&unknown=1") == "ac"
    assert names("deleted=True") == "abc"
    assert names("deletedOnly=true") == names("deleted_only=True") == "b"
    assert names("deleted=true&offset=1&limit=1") == "b"
    latest = rest.get(f"/schemas?subjectPrefix={topic}&latestOnly=true")
    assert [(each["subject"][-1], each["version"]) for each in latest] == [("a", 2), ("c", 1)]
    assert len(rest.get(f"/schemas?subjectPrefix={topic}&deleted=true")) == 4


def test_a_version_is_deleted_softly_and_then_for_good(rest, topic, schema):
    first, _ = rest.register(topic, schema), rest.register(topic, grown(schema))
    path, by_id = f"/subjects/{topic}/versions", f"/schemas/ids/{first['id']}"
    assert rest.code("DELETE", f"{path}/1?permanent=true") == 40407
    assert rest.ok("DELETE", f"{path}/1") == 1
    assert rest.code("DELETE", f"{path}/1") == 40406
    assert rest.code("GET", f"{path}/1") == 40402
    assert rest.get(f"{path}/1?deleted=true") == first | {"deleted": True}
    lists = [rest.get(f"{path}?{query}") for query in ("", "deleted=true", "deletedOnly=true")]
    assert lists == [[2], [1, 2], [1]]
    assert rest.get(by_id)["schema"] == schema
    assert (rest.get(f"{by_id}/subjects"), rest.get(f"{by_id}/subjects?deleted=true")) == (
        [],
        [topic],
    )
    assert rest.code("POST", f"/subjects/{topic}", {"schema": schema}) == 40403
    assert rest.ok("POST", f"/subjects/{topic}?deleted=true", {"schema": schema})["version"] == 1
    assert rest.ok("DELETE", f"{path}/1?permanent=true") == 1
    assert rest.code("GET", by_id) == 40403
    assert rest.ok("DELETE", f"{path}/latest") == 2


def test_a_subject_is_deleted_softly_and_then_for_good_with_its_settings(rest, topic, schema):
    first, _ = rest.register(topic, schema), rest.register(topic, grown(schema))
    rest.ok("PUT", f"/config/{topic}", {"compatibility": "FULL"})
    rest.ok("PUT", f"/mode/{topic}", {"mode": "READWRITE"})
    assert rest.code("DELETE", f"/subjects/{topic}?permanent=true") == 40405
    assert rest.ok("DELETE", f"/subjects/{topic}") == [1, 2]
    assert rest.code("DELETE", f"/subjects/{topic}") == 40404
    assert rest.code("GET", f"/subjects/{topic}/versions/latest") == 40401
    assert rest.register(topic, schema) == first | {"version": 3}
    assert rest.ok("DELETE", f"/subjects/{topic}") == [3]
    assert rest.ok("DELETE", f"/subjects/{topic}?permanent=true") == [1, 2, 3]
    assert (rest.code("GET", f"/config/{topic}"), rest.code("GET", f"/mode/{topic}")) == (
        40408,
        40409,
    )
    again = rest.register(topic, schema)
    assert (again["version"], again["id"]) == (1, first["id"] + 2)


def test_references_resolve_through_several_subjects_and_resist_deletes(rest, topic):
    rest.register(f"{topic}-city", record("City", name="string"))
    to_city = {"name": "City", "subject": f"{topic}-city", "version": -1}
    address = rest.register(
        f"{topic}-address", record("Address", city="City"), references=[to_city]
    )
    assert address["references"] == [to_city | {"version": 1}]
    to_address = {"name": "Address", "subject": f"{topic}-address", "version": 1}
    rest.register(topic, record(to="Address", via="City"), references=[to_address])
    assert rest.get(f"/subjects/{topic}-city/versions/1/referencedby") == [address["id"]]
    assert rest.code("DELETE", f"/subjects/{topic}-address") == 42206
    assert rest.code("DELETE", f"/subjects/{topic}-address/versions/1") == 42206
    rest.ok("DELETE", f"/subjects/{topic}")
    rest.ok("DELETE", f"/subjects/{topic}-address")
    assert rest.code("DELETE", f"/subjects/{topic}-address?permanent=true") == 42206
    for reference in to_address, to_city | {"version": 2}, to_city | {"subject": "none"}:
        code, message = rest.refusal(f"{topic}-new", '"int"', references=[reference])
        assert (code, reference["subject"] in message) == (42201, True)


def test_protobuf_is_taken_and_served_as_text_and_as_a_descriptor(rest, topic):
    text = 'syntax = "proto3"; package shop; message Order { int32 id = 1; }'
    added = rest.register(topic, text, schemaType="PROTOBUF")
    serialized = rest.get(f"/schemas/ids/{added['id']}?format=serialized")["schema"]
    assert FileDescriptorProto.FromString(base64.b64decode(serialized)).package == "shop"
    assert rest.register(topic, serialized, schemaType="PROTOBUF") == added | {"schema": serialized}
    assert "message Order" in added["schema"]


def test_metadata_and_rules_are_kept_inherited_and_part_of_the_identity(rest, topic, schema):
    plain = rest.register(topic, schema)
    rules = {"domainRules": [{"name": "check", "type": "CEL", "expr": "true"}]}
    contract = {"metadata": {"properties": {"owner": "ann"}}, "ruleSet": rules}
    second = rest.register(topic, schema, **contract)
    assert second.items() >= contract.items()
    assert (second["id"], second["guid"]) != (plain["id"], plain["guid"])
    padded = {"metadata": contract["metadata"] | {"tags": None, "sensitive": []}, "ruleSet": rules}
    assert rest.register(topic, schema, **padded) == second
    rest.ok("PUT", f"/config/{topic}", {"overrideMetadata": {"properties": {"tier": "1"}}})
    third = rest.register(topic, grown(schema))
    assert (third["metadata"], third["ruleSet"]) == (
        {"properties": {"owner": "ann", "tier": "1"}},
        rules,
    )
    assert rest.register(topic, grown(schema)) == third
    assert rest.get(f"/subjects/{topic}/metadata?key=owner&value=ann") == third
    assert rest.code("GET", f"/subjects/{topic}/metadata?key=owner&value=bo") == 40403


@pytest.mark.parametrize("wrong", [0, "", False])
def test_an_empty_value_of_the_wrong_kind_is_no_metadata_or_rule(rest, topic, schema, wrong):
    for name in "properties", "tags", "sensitive":
        assert rest.refusal(topic, schema, metadata={name: wrong})[0] == 42201
    assert rest.refusal(topic, schema, ruleSet={"domainRules": wrong})[0] == 42201


def test_a_guid_keeps_its_meaning_when_another_schema_has_the_same_digest(rest, topic):
    text = f'{{"type":"string","of":"{topic}"}}'
    variants = [{}, {"schemaType": "JSON"}]
    variants += [{"metadata": {"properties": each}} for each in ({"ab": "c"}, {"a": "bc"})]
    added = [rest.register(f"{topic}-{n}", text, **each) for n, each in enumerate(variants)]
    for version in added:
        assert rest.get(f"/schemas/guids/{version['guid']}").items() <= version.items()
    assert len({version["guid"] for version in added}) == len(variants)
    assert rest.register(topic, text, schemaType="JSON")["guid"] == added[1]["guid"]


@pytest.mark.parametrize(
    "name", ["a/b", "../..", "*", "a b+c%41?x=1#y", 'q"\\', "<script>", "größe-値-😀", "latest"]
)
def test_a_subjects_name_stays_text(rest, topic, name):
    assert rest.register(name, '"string"')["subject"] == name
    assert rest.get(f"/subjects?subjectPrefix={quote(name)}") == [name]
    assert rest.ok("DELETE", subject_path(name)) == [1]


def test_an_alias_stands_for_another_subject(rest, topic, schema):
    added = rest.register(topic, schema)
    rest.ok("PUT", f"/config/{topic}-alias", {"alias": topic})
    assert rest.get(f"/subjects/{topic}-alias/versions/1") == added
