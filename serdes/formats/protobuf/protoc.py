"""Runs protoc, which checks a schema and resolves its names, whether it is text or a descriptor.

protoc gets a process of its own, because it reports on standard error, and some inputs make it
abort or take very long. It is given no folder to search. Each name that may be imported is mapped
to one file, whose own name we choose, so an import can reach nothing else.
"""

import base64
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from itertools import islice
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.message import DecodeError

from serdes.formats.protobuf.well_known import CONFLUENT_FILES, google_files
from serdes.formats.schema import InvalidSchemaError, SchemaTooLargeError, shorten

MAX_CPU_S = 5
MAX_MEMORY_BYTES = 1 << 30  # macOS has no such limit
MAX_DESCRIPTOR_BYTES = 20_000_000  # with the imports

_PROGRAM = f"""
import os, resource, sys
from grpc_tools import _protoc_compiler
limits = {{resource.RLIMIT_CORE: 0, resource.RLIMIT_CPU: {MAX_CPU_S}}}
if sys.platform == "linux":
    limits[resource.RLIMIT_AS] = {MAX_MEMORY_BYTES}
for kind, most in limits.items():
    hard = resource.getrlimit(kind)[1]
    resource.setrlimit(kind, (most if hard < 0 else min(most, hard), hard))
os._exit(_protoc_compiler.run_main([os.fsencode(argument) for argument in sys.argv]))
"""
_ERRORS_SHOWN = 4
_BASE64 = re.compile(r"[A-Za-z0-9+/\r\n]++={0,2}")
_NOT_IN_A_NAME = re.compile(r"[\x00-\x1f:=\\]")  # protoc splits its mappings at : and =
_NOT_AN_ERROR = re.compile(r"warning:|^WARNING:|^[IW]\d{4} ")
_LOG_PREFIX = re.compile(r"^[EF]\d{4} [^\]]*\] ")


def compile_files(text: str, dependencies: Mapping[str, str]) -> list[FileDescriptorProto]:
    """The descriptors of all that `text` imports, each after its own imports, and then its own."""
    for name in dependencies:
        _check_import_name(name)
    own_name = "default"  # as in Confluent's clients
    while own_name in dependencies:
        own_name += "_"
    with tempfile.TemporaryDirectory(prefix="klamm-protoc-") as directory:
        folder = Path(directory)
        texts = {**CONFLUENT_FILES, **dependencies, own_name: text}
        arguments = _write_inputs(texts, folder)
        arguments += ["--include_imports", "--retain_options", "--descriptor_set_out=output"]
        _run([*arguments, own_name], folder, list(texts))
        if (folder / "output").stat().st_size > MAX_DESCRIPTOR_BYTES:
            raise SchemaTooLargeError(
                f"The schema's descriptors are larger than {MAX_DESCRIPTOR_BYTES:,} bytes"
            )
        return list(FileDescriptorSet.FromString((folder / "output").read_bytes()).file)


def is_serialized(text: str) -> bool:
    """Whether `text` is base64. Any statement of a .proto file has a character that is not."""
    return bool(_BASE64.fullmatch(text.strip()))


def _check_import_name(name: str) -> None:
    parts = set(name.split("/"))
    if len(name) > 500 or parts & {"", ".", ".."} or _NOT_IN_A_NAME.search(name):
        raise InvalidSchemaError(
            f"The reference's name {shorten(name)!r} is not a relative path like shop/order.proto"
        )


def _write_inputs(texts: Mapping[str, str], folder: Path) -> list[str]:
    """Put the schemas in `folder`, and return the arguments that tell protoc of them."""
    paths = {name: str(path) for name, path in google_files().items() if name not in texts}
    descriptors = FileDescriptorSet()
    for index, (name, text) in enumerate(texts.items()):
        if is_serialized(text):
            descriptors.file.append(_decode(text, name))
        else:
            paths[name] = f"{index}.input"
            (folder / paths[name]).write_bytes(text.encode())
    (folder / "descriptors").write_bytes(descriptors.SerializeToString())
    mappings = [f"--proto_path={name}={path}" for name, path in paths.items()]
    return [*mappings, "--descriptor_set_in=descriptors"]


def _decode(text: str, name: str) -> FileDescriptorProto:
    try:
        file = FileDescriptorProto.FromString(base64.b64decode(text))
    except (ValueError, DecodeError):
        file = FileDescriptorProto()
    if not file.ListFields():
        raise InvalidSchemaError(
            "The schema is neither the text of a .proto file nor a FileDescriptorProto in base64"
        )
    file.name = name
    file.ClearField("source_code_info")
    return file


def _run(arguments: list[str], folder: Path, names: list[str]) -> None:
    with subprocess.Popen(
        [sys.executable, "-P", "-c", _PROGRAM, *arguments],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        lines = (line for line in process.stderr or () if not _NOT_AN_ERROR.search(line))
        errors = list(islice(lines, _ERRORS_SHOWN))
        if len(errors) == _ERRORS_SHOWN:
            process.kill()  # it would go on to report every further error
    if process.returncode:
        raise _refusal(process.returncode, errors, names)


def _refusal(status: int, errors: list[str], names: list[str]) -> Exception:
    if errors and errors[0].startswith("Traceback"):
        return RuntimeError(f"protoc did not start: {''.join(errors)}")
    if status == -signal.SIGXCPU or any("bad_alloc" in line for line in errors):
        return SchemaTooLargeError(
            f"protoc needs more than {MAX_CPU_S} s or {MAX_MEMORY_BYTES >> 20} MB for the schema"
        )
    if status == -signal.SIGSEGV:  # its stack overflows on an option that is thousands deep
        return SchemaTooLargeError("The schema is too large or too deeply nested for protoc")
    if not errors:
        return RuntimeError(f"protoc ended with status {status}, and gave no reason")
    shown_names = {f"{index}.input": name for index, name in enumerate(names[:-1])}
    shown_names |= dict.fromkeys((names[-1], f"{len(names) - 1}.input"), "schema")
    shown = []
    for line in errors:
        file, colon, rest = _LOG_PREFIX.sub("", line).rstrip(".\n").partition(":")
        rest = rest.replace("File not found", "No reference has this name")
        shown.append(shorten(shown_names.get(file, file) + colon + rest))
    return InvalidSchemaError(f"protoc refuses the schema: {'; '.join(shown)}")
