"""Protobuf schemas. protoc reads them, and only `model` loads without the extra `registry`."""
