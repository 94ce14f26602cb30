"""`klamm schemas` lists, shows, registers, checks, compares and deletes a registry's schemas.

It speaks only the REST API, so it serves Confluent's registry as well as klamm's.
"""

import difflib
import json
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from klamm.cli.admin import options, output, streams
from klamm.cli.admin.cluster import CommandClient
from klamm.cli.admin.failures import CommandError, ExitStatus
from klamm.cli.admin.registry_access import explained, open_registry
from serdes.client import client
from serdes.client.client import RegisteredSchema, SchemaReference, SchemaRegistryClient
from serdes.client.transport import RegistryRefusalError
from serdes.formats.schema import MAX_SCHEMA_BYTES, SchemaType

_TYPES_BY_ENDING = {".avsc": SchemaType.AVRO, ".proto": SchemaType.PROTOBUF}
_DIRECTIONS = ("BACKWARD", "FORWARD", "FULL")
_LEVELS = (*_DIRECTIONS, *(f"{each}_TRANSITIVE" for each in _DIRECTIONS), "NONE")


def add_arguments(parser: ArgumentParser) -> None:
    verbs = options.Verbs(parser, of_registry=True)

    def verb(work: Callable[[SchemaRegistryClient, Namespace], None], text: str) -> ArgumentParser:
        async def run(brokers: CommandClient, args: Namespace) -> None:
            with explained(), closing(open_registry(args)) as registry:
                await streams.on_a_thread(lambda: work(registry, args))

        return verbs.add(work.__name__.lstrip("_"), run, text)

    add = verb(_list, "list the subjects, or the versions of one").add_argument
    add("subject", nargs="?", type=options.name, metavar="SUBJECT")
    add("--deleted", action="store_true", help="include what has been soft-deleted")
    show = verb(_show, "print a schema")
    add = show.add_mutually_exclusive_group(required=True).add_argument
    add("subject", nargs="?", type=options.name, metavar="SUBJECT")
    add("--id", type=options.number(1), metavar="N")
    show.add_argument("--version", type=options.number(1), metavar="N", help="default: the latest")
    register = verb(_register, "add a schema to a subject")
    _add_file(register)
    register.add_argument("--normalize", action="store_true", help="sort what has no order")
    _add_file(verb(_check, "say whether a subject would accept a schema, and why not"))
    add = verb(_compare, "show how two versions of a subject differ").add_argument
    add("subject", type=options.name, metavar="SUBJECT")
    add("old", nargs="?", type=options.number(1), help="default: the last but one")
    add("new", nargs="?", type=options.number(1), help="default: the latest")
    add = verb(_delete, "hide a subject or one version, whose records stay readable").add_argument
    add("subject", type=options.name, metavar="SUBJECT")
    add("--version", type=options.number(1), metavar="N")
    add("--permanent", action="store_true", help="remove it, so that its records are unreadable")
    add = verb(_level, "show or set the compatibility level of a subject, or of all").add_argument
    add("subject", nargs="?", type=options.name, metavar="SUBJECT")
    add("--set", type=str.upper, choices=_LEVELS, metavar="LEVEL", help=", ".join(_LEVELS))


def _add_file(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("subject", type=options.name, metavar="SUBJECT", help="usually TOPIC-value or TOPIC-key")
    add("file", metavar="FILE", help="the schema, or - for standard input")
    types = list(map(str, SchemaType))
    add("--type", type=str.upper, choices=types, help="default: by .avsc or .proto, or the subject")
    add("--reference", action="append", type=_reference, default=[], metavar="NAME=SUBJECT[:N]")


def _reference(text: str) -> SchemaReference:
    if not (match := re.fullmatch(r"([^=]+)=(.+?)(?::([0-9]{1,9}))?", options.name(text))):
        raise ArgumentTypeError("expected NAME=SUBJECT, or NAME=SUBJECT:VERSION")
    return SchemaReference(match[1], match[2], int(match[3] or client.LATEST_VERSION))


def _list(registry: SchemaRegistryClient, args: Namespace) -> None:
    if args.subject:
        numbers = registry.versions(args.subject, deleted=args.deleted)
        schemas = [registry.version(args.subject, n, deleted=args.deleted) for n in numbers]
    else:
        found = registry.call("GET", "schemas", latestOnly=True, deleted=args.deleted)
        schemas = [RegisteredSchema.from_json(each) for each in found]
        # Confluent's registry ends that list after 1,000 subjects.
        rest = set(registry.subjects(deleted=args.deleted)) - {each.subject for each in schemas}
        schemas += [registry.version(subject, deleted=args.deleted) for subject in rest]
    schemas.sort(key=lambda each: (each.subject, each.version))
    rows = [_place(each) | ({"deleted": each.deleted} if args.deleted else {}) for each in schemas]
    output.table(args, rows, "There are no subjects.")


def _place(schema: RegisteredSchema) -> dict[str, object]:
    subject, version, kind = schema.subject or None, schema.version or None, schema.schema_type
    return {"subject": subject, "version": version, "id": schema.id, "type": kind}


def _show(registry: SchemaRegistryClient, args: Namespace) -> None:
    if args.id and args.version:
        raise CommandError("--version goes with a subject, not with --id.", ExitStatus.USAGE)
    version = args.version or client.LATEST_VERSION
    schema = registry.schema(args.id) if args.id else registry.version(args.subject, version)
    if args.json:
        references = [each._asdict() for each in schema.references]
        output.done(args, "", **_place(schema), references=references, schema=schema.text)
        return
    for line in _reference_lines(schema):
        output.note(line)
    _print_lines(_readable(schema))


def _readable(schema: RegisteredSchema) -> list[str]:
    """Return its lines. The registry keeps JSON on one, so that is laid out here."""
    if schema.schema_type is SchemaType.PROTOBUF:
        return schema.text.rstrip("\n").split("\n")
    # A number must keep its digits, so it goes through as a marked string.
    document = json.loads(schema.text, parse_float=lambda digits: f"\ud800{digits}")
    text = json.dumps(document, indent=2, ensure_ascii=False)
    return re.sub('"\ud800([^"]+)"', r"\1", text).split("\n")


def _reference_lines(schema: RegisteredSchema) -> list[str]:
    return [f"Reference: {name}={subject}:{number}" for name, subject, number in schema.references]


def _print_lines(lines: list[str]) -> None:
    shown = map(output.escape, lines) if sys.stdout.isatty() else lines
    print(*shown, sep="\n", flush=True)


def _read_schema(registry: SchemaRegistryClient, args: Namespace) -> RegisteredSchema:
    try:
        with open(0 if args.file == "-" else args.file, encoding="utf-8-sig") as file:
            text = file.read(MAX_SCHEMA_BYTES + 1)
    except OSError as error:
        raise CommandError(f"Cannot read {args.file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise CommandError(f"{args.file} is not UTF-8. Save it in that encoding.") from None
    if len(text) > MAX_SCHEMA_BYTES:
        raise CommandError(f"{args.file} is larger than {MAX_SCHEMA_BYTES:,} bytes.")
    kind = args.type or _TYPES_BY_ENDING.get(Path(args.file).suffix.lower())
    if not kind and (latest := _latest(registry, args.subject)):
        kind = latest.schema_type
    if not kind:
        sentence = f"Say what {args.file} is: --type AVRO, JSON or PROTOBUF."
        raise CommandError(sentence, ExitStatus.USAGE)
    return RegisteredSchema(SchemaType(kind), text, args.reference)


def _latest(registry: SchemaRegistryClient, subject: str) -> RegisteredSchema | None:
    try:
        return registry.version(subject)
    except RegistryRefusalError as error:
        if error.code != client.NO_SUBJECT:
            raise
        return None


def _register(registry: SchemaRegistryClient, args: Namespace) -> None:
    schema, before = _read_schema(registry, args), _latest(registry, args.subject)
    registry.register(args.subject, schema, normalize=args.normalize)
    found = registry.look_up(args.subject, schema, normalize=args.normalize)
    is_new = not before or found.version > before.version
    verb = "Registered it as" if is_new else "It is already"
    sentence = f"{verb} version {found.version} of {args.subject}, with id {found.id}."
    output.done(args, sentence, **_place(found), new=is_new)


def _check(registry: SchemaRegistryClient, args: Namespace) -> None:
    """A mistyped subject would accept anything, so one that does not exist is a failure."""
    schema = _read_schema(registry, args)
    registry.version(args.subject)
    reasons = registry.incompatibilities(args.subject, schema)
    if args.json or not reasons:
        sentence = f"{args.subject} would accept it."
        output.done(args, sentence, compatible=not reasons, reasons=reasons)
    else:
        _print_lines(reasons)
    if reasons:
        raise CommandError(f"{args.subject} would refuse it.")


def _compare(registry: SchemaRegistryClient, args: Namespace) -> None:
    new = registry.version(args.subject, args.new or client.LATEST_VERSION)
    if not args.old and len(numbers := registry.versions(args.subject)) < 2:
        raise CommandError(f"{args.subject} has only one version.")
    old = registry.version(args.subject, args.old or numbers[-2])
    before, after = ([*_reference_lines(each), *_readable(each)] for each in (old, new))
    titles = f"version {old.version}", f"version {new.version}"
    lines = list(difflib.unified_diff(before, after, *titles, lineterm=""))
    if args.json or not lines:
        output.done(args, "They are the same.", old=old.version, new=new.version, difference=lines)
    else:
        _print_lines(lines)


def _delete(registry: SchemaRegistryClient, args: Namespace) -> None:
    """The registry deletes for good only what has been soft-deleted, so that is done first."""
    path = "subjects", args.subject, *(("versions", args.version) if args.version else ())
    already = client.SUBJECT_IS_SOFT_DELETED, client.VERSION_IS_SOFT_DELETED
    try:
        deleted = registry.call("DELETE", *path)
    except RegistryRefusalError as error:
        if not args.permanent or error.code not in already:
            raise
    if args.permanent:
        deleted = registry.call("DELETE", *path, permanent=True)
    numbers = [deleted] if args.version else deleted
    what = f"version {args.version}" if args.version else output.counted(len(numbers), "version")
    how = "for good" if args.permanent else "softly, so its records stay readable"
    sentence = f"Deleted {what} of {args.subject} {how}."
    output.done(args, sentence, subject=args.subject, versions=numbers, permanent=args.permanent)


def _level(registry: SchemaRegistryClient, args: Namespace) -> None:
    if args.subject and args.subject.upper() in _LEVELS and not args.set:
        raise CommandError(f"To set a level, write --set {args.subject}.", ExitStatus.USAGE)
    path = "config", *filter(None, [args.subject])
    if args.set:
        registry.call("PUT", *path, body={"compatibility": args.set})
    level = registry.call("GET", *path, defaultToGlobal=True)["compatibilityLevel"]
    output.done(args, level, subject=args.subject, level=level)
