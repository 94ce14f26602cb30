"""Texts that use every part of the Protobuf language, and protoc as the judge of a text."""

import sys
import tempfile
from pathlib import Path

from google.protobuf import message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.type import date_pb2

from tests.harness.processes import run

SITE_PACKAGES = Path(date_pb2.__file__).parents[2]

PROTO2 = r"""
package shop.v1;
import public "google/protobuf/descriptor.proto";
import "google/protobuf/any.proto";
option java_package = "a\"b\\c\n";
option optimize_for = CODE_SIZE;
option (labels) = "one";
option (labels) = "two";
message Note {
  optional float weight = 1; repeated Note notes = 2; optional bytes raw = 3;
  optional google.protobuf.Any any = 4; extensions 10 to 20;
}
extend Note { optional int32 extra = 10; }
extend google.protobuf.FileOptions { repeated string labels = 5000; }
extend google.protobuf.FieldOptions {
  optional Note note = 5000; optional double ratio = 5001; optional float small = 5002;
  optional sint64 low = 5003; optional Order.State state = 5004; optional bytes blob = 5005;
}
extend google.protobuf.OneofOptions { optional bool strict = 5000; }
extend google.protobuf.ExtensionRangeOptions { optional uint64 high = 5000; }
message Order {
  message First { message shop {} }
  extend Note { optional group Early = 11 { optional int32 a = 1; } }
  map<string, First> by_name = 9 [deprecated = true];
  message Second {}
  required string id = 1 [default = "é\t\"'\\\001", json_name = "ID"];
  optional bytes raw = 2 [default = "\377\0\"a", (blob) = "\376"];
  optional double a = 3 [default = -inf, (ratio) = -inf, (small) = 0.1];
  optional float b = 4 [default = nan, (ratio) = 1e-300, (low) = -9223372036854775808];
  optional State c = 5 [default = DONE, (state) = NEW];
  repeated int32 d = 6 [packed = true, (note).weight = 1.5, (note).raw = "\xff"];
  optional bool e = 12 [(note) = { notes {} notes { [shop.v1.extra]: 3 }
    any { [type.googleapis.com/shop.v1.Note] { weight: 2 } } }];
  repeated group Line = 7 { optional int32 count = 1; map<int32, int32> deep = 2; }
  oneof payment { option (strict) = true; string card = 10; group Cash = 8 {} }
  message Third {}
  enum State { option allow_alias = true; NEW = 3; DONE = -1; OVER = -1 [deprecated = true];
    reserved -9 to -5, 7, 100 to max; reserved "GONE"; }
  reserved 20, 15 to 17; reserved "old", "older";
  extensions 100 to 199 [(high) = 18446744073709551615]; extensions 1000 to max;
}
extend Order { repeated group Late = 100 {} }
message Last { optional int32 message = 1; optional Last optional = 2; }
service Orders {
  option deprecated = true;
  rpc Get(Order) returns (stream Note);
  rpc Put(stream Order) returns (Note) { option idempotency_level = IDEMPOTENT; }
  rpc Ping(Note) returns (Note) {}
}
"""

PROTO3 = """
syntax = "proto3";
import "google/type/money.proto";
import "google/protobuf/timestamp.proto";
message Event {
  optional string note = 5;
  oneof body { google.type.Money price = 4; Kind kind = 2; }
  map<int64, google.protobuf.Timestamp> seen_at = 3;
  message Part { repeated Event events = 1; }
  map<string, Kind> kinds = 1;
  optional int32 _odd__name_9 = 6 [json_name = "odd"];
}
enum Kind { UNKNOWN = 0; LARGE = 2; NEGATIVE = -1; }
"""

EDITION_2023 = """
edition = "2023";
package shop;
option features.field_presence = IMPLICIT;
message Item {
  int32 id = 1 [features.field_presence = LEGACY_REQUIRED];
  message Part {}
  Part part = 2 [features.message_encoding = DELIMITED];
  repeated int32 sizes = 3 [features.repeated_field_encoding = EXPANDED];
  reserved old, older;
  enum Size { option features.enum_type = CLOSED; SMALL = 1; reserved TINY; }
}
"""

EDITION_2024 = """
edition = "2024";
import option "google/protobuf/cpp_features.proto";
local message Item {
  string name = 1 [features.(pb.cpp).string_type = STRING];
}
export message Box { export enum Size { SIZE_UNKNOWN = 0; } }
"""


def judged_by_protoc(text):
    """The descriptor that protoc makes of `text`, as text in which custom options are sorted."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "judged.proto").write_text(text)
        options = ["-I.", f"-I{SITE_PACKAGES}", "--include_imports", "--retain_options", "-oout"]
        run([sys.executable, "-m", "grpc_tools.protoc", *options, "judged.proto"], cwd=folder)
        files = FileDescriptorSet.FromString(Path(folder, "out").read_bytes()).file
    pool = DescriptorPool()
    for file in files:
        pool.Add(file)
    if not any(file.name == "google/protobuf/descriptor.proto" for file in files):
        return str(files[-1])
    kind = message_factory.GetMessageClass(pool.FindMessageTypeByName(file.DESCRIPTOR.full_name))
    return text_format.MessageToString(kind.FromString(file.SerializeToString()))
