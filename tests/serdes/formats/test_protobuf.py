"""Protobuf between text and descriptors, with protoc as the judge."""

import base64
import pickle
import re

import pytest
from confluent_kafka.schema_registry.confluent import meta_pb2
from confluent_kafka.schema_registry.confluent.type import decimal_pb2, variant_pb2
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from serdes.formats import InvalidSchemaError, SchemaType, parse
from tests.harness.schemas import protobuf as samples
from tests.harness.schemas.protobuf import SITE_PACKAGES, judged_by_protoc

DEEP = "{notes" * 100_000 + "{}" + "}" * 100_000
INSTALLED = sorted(
    path.relative_to(SITE_PACKAGES).as_posix()
    for folder in ("google", "grpc_tools")
    for path in (SITE_PACKAGES / folder).rglob("*.proto")
)


def proto(text, dependencies=None):
    return parse(SchemaType.PROTOBUF, text, dependencies)


def encoded(file):
    data = file.serialized_pb if hasattr(file, "serialized_pb") else file.SerializeToString()
    return base64.b64encode(data).decode()


def check_round_trip(text, dependencies=None):
    parsed = pickle.loads(pickle.dumps(proto(text, dependencies)))
    returned = proto(parsed.serialized, dependencies)
    assert (returned.canonical, returned.normalized) == (parsed.canonical, parsed.normalized)
    assert judged_by_protoc(returned.canonical) == judged_by_protoc(text)
    normalized = proto(parsed.normalized, dependencies)
    assert normalized.canonical == normalized.normalized == parsed.normalized
    assert normalized.messages == parsed.messages


@pytest.mark.parametrize("sample", ["PROTO2", "PROTO3", "EDITION_2023", "EDITION_2024"])
def test_text_survives_the_round_trip(sample):
    check_round_trip(getattr(samples, sample))


def imports_of(text):
    found = {}
    for name in re.findall(r'^import "(google/(?!protobuf|type).*)";', text, re.MULTILINE):
        imported = (SITE_PACKAGES / name).read_text()
        found |= imports_of(imported) | {name: imported}
    return found


@pytest.mark.conformance
@pytest.mark.parametrize("path", INSTALLED)
def test_the_files_of_google_survive_the_round_trip(path):
    text = (SITE_PACKAGES / path).read_text()
    check_round_trip(text, imports_of(text))


def test_normalizing_sorts_fields_and_imports_but_moves_no_message():
    normalized = proto(proto(samples.PROTO3).normalized)
    file = FileDescriptorProto.FromString(normalized.files[-1])
    assert file.dependency == sorted(file.dependency)
    assert [field.number for field in file.message_type[0].field] == [1, 2, 4, 3, 5, 6]
    assert file.message_type[0].nested_type[1].name == "Part"
    assert [value.number for value in file.enum_type[0].value] == [0, -1, 2]


def test_a_file_as_an_editor_saved_it_is_the_same_schema():
    saved = "\ufeff// A comment\r\n" + samples.PROTO3.replace("\n", " \r\n")
    assert proto(saved).canonical == proto(samples.PROTO3).canonical


def test_the_files_of_confluent_need_no_reference_and_match_its_client():
    parsed = proto("""syntax = "proto3";
        import "confluent/meta.proto"; import "confluent/type/decimal.proto";
        import "confluent/type/variant.proto";
        message A { confluent.type.Decimal d = 1 [(confluent.field_meta).doc = "Price"]; }""")
    assert '[(confluent.field_meta) = { doc: "Price" }]' in parsed.canonical
    ours = {file.name: file for file in map(FileDescriptorProto.FromString, parsed.files)}
    for module in (meta_pb2, decimal_pb2, variant_pb2):
        theirs = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        theirs.ClearField("options")
        assert ours[theirs.name] == theirs


def test_a_client_may_register_the_well_known_files_as_references():
    name = descriptor_pb2.DESCRIPTOR.name
    stored = proto(encoded(descriptor_pb2.DESCRIPTOR)).canonical
    assert "message Meta {" in proto(encoded(meta_pb2.DESCRIPTOR), {name: stored}).canonical


def test_references_in_either_form_give_a_codec_its_descriptors():
    money = proto('syntax = "proto3"; package a; message Money { int64 units = 1; }')
    text = 'syntax = "proto3"; import "a/money.proto"; message Order { a.Money price = 1; }'
    for form in (money.canonical, money.serialized):
        file = proto(text, {"a/money.proto": form}).file_descriptor()
        order = message_factory.GetMessageClass(file.message_types_by_name["Order"])
        assert order(price={"units": 5}).SerializeToString() == b"\n\x02\x08\x05"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "empty"),
        ("garbage", "neither the text"),
        ('syntax = "proto3";\nmessage A { B b = 1; }', 'schema:2:13: "B" is not defined'),
        ('import "other.proto";', "other.proto: No reference has this name"),
        ("message A {" * 5000 + "}" * 5000, "nested messages"),
        (
            encoded(FileDescriptorProto(message_type=[{"name": "A {} message B"}])),
            "schema: Invalid symbol name",
        ),
        ("}" * 900_000, "Unmatched"),
        (samples.PROTO2 + f"message D {{ optional bool d = 1 [(note) = {DEEP}]; }}", "deep"),
    ],
    ids=range(8),
)
def test_a_refusal_names_the_cause(text, message):
    with pytest.raises(InvalidSchemaError, match=message):
        proto(text)


def test_an_import_reaches_no_file(tmp_path, monkeypatch):
    file = tmp_path / "local.proto"
    file.write_text("message Local {}")
    monkeypatch.chdir(tmp_path)
    for name in (file, file.name, f"..{file}", "google/type/../api/http.proto", "0.input"):
        with pytest.raises(InvalidSchemaError, match="was not found"):
            proto(f'import "{name}";')


@pytest.mark.parametrize("name", ["/a.proto", "../a.proto", "a=b", "a:b", "a\\b", "a\0", ""])
def test_the_name_of_a_reference_is_a_plain_relative_path(name):
    with pytest.raises(InvalidSchemaError, match="not a relative path"):
        proto("message A {}", {name: "message B {}"})
