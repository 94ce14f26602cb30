"""Avro's rules of schema resolution, with the verdicts and codes of Java's SchemaCompatibility."""

from collections import defaultdict

from registry.compatibility.search import (
    Mismatch,
    PairSearch,
    Problems,
    Rule,
    StepBudget,
    within,
)
from serdes.formats import AvroSchema
from serdes.formats.avro.model import NAMED_KINDS, AvroType, resolve, simple_name
from serdes.formats.schema import shorten

# The writers' kinds that a reader's kind takes besides its own.
_PROMOTED_FROM = {
    "long": ("int",),
    "float": ("int", "long"),
    "double": ("int", "long", "float"),
    "string": ("bytes",),
    "bytes": ("string",),
}


def avro_incompatibilities(reader: AvroSchema, writer: AvroSchema) -> list[str]:
    budget = StepBudget(reader.size_bytes + writer.size_bytes)
    rules = _AvroRules(reader, writer, budget)
    roots = rules.pair(reader.root, writer.root)
    root = simple_name(roots[0].name) or "the top level"
    return PairSearch(rules.compare, budget).messages(*roots, root)


class _AvroRules:
    def __init__(self, reader: AvroSchema, writer: AvroSchema, budget: StepBudget) -> None:
        self._reader = reader
        self._writer = writer
        self._budget = budget
        self._branches: dict[AvroType, dict[tuple[str, str], list[AvroType]]] = {}

    def pair(self, reader: AvroType, writer: AvroType) -> tuple[AvroType, AvroType]:
        return resolve(reader, self._reader.named), resolve(writer, self._writer.named)

    def compare(self, reader: AvroType, writer: AvroType) -> Rule[AvroType]:
        if writer.kind == "union":
            problems: Problems = []
            for branch in writer.children:
                problems += within("", (yield self.pair(reader, branch)))
            return problems
        if reader.kind == "union":
            return (yield from self._find_branch(reader, writer))
        if reader.kind != writer.kind:
            if writer.kind in _PROMOTED_FROM.get(reader.kind, ()):
                return []
            text = f"the reader's {_title(reader)} cannot read the writer's {_title(writer)}"
            return [Mismatch("TYPE_MISMATCH", text)]
        if reader.children:
            step = "[]" if reader.kind == "array" else "{}"
            return within(step, (yield self.pair(reader.children[0], writer.children[0])))
        if reader.kind not in NAMED_KINDS:
            return []
        self._budget.spend(len(reader.aliases) + len(reader.symbols) + len(writer.symbols))
        problems = _compare_named(reader, writer)
        if reader.kind == "record":
            problems += yield from self._compare_fields(reader, writer)
        return problems

    def _find_branch(self, union: AvroType, writer: AvroType) -> Rule[AvroType]:
        branches = self._branches_of(union)
        keys = [(writer.kind, simple_name(writer.name)), ("alias", writer.name)]
        closest: Problems = []
        for key in [("name", writer.name), *keys]:
            for branch in branches.get(key, ()):
                problems = yield branch, writer
                if not problems:
                    return []
                closest = closest or problems
        text = f"no branch of the reader's union can read the writer's {_title(writer)}"
        return [Mismatch("MISSING_UNION_BRANCH", text), *within("", closest)]

    def _branches_of(self, union: AvroType) -> dict[tuple[str, str], list[AvroType]]:
        """The branches by what they could read, so that a wide union is not searched through."""
        if union not in self._branches:
            index = self._branches[union] = defaultdict(list)
            for child in union.children:
                branch = resolve(child, self._reader.named)
                self._budget.spend(1 + len(branch.aliases))
                for kind in (branch.kind, *_PROMOTED_FROM.get(branch.kind, ())):
                    index[kind, simple_name(branch.name)].append(branch)
                for alias in branch.aliases:
                    index["alias", alias].append(branch)
                if branch.name:
                    index["name", branch.name].append(branch)
        return self._branches[union]

    def _compare_fields(self, reader: AvroType, writer: AvroType) -> Rule[AvroType]:
        self._budget.spend(len(writer.fields))
        written = {field.name: field for field in writer.fields}
        problems: Problems = []
        for field in reader.fields:
            self._budget.spend(1 + len(field.aliases))
            names = [name for name in (field.name, *field.aliases) if name in written]
            found: Problems = []
            if len(names) > 1:  # Java throws an exception here
                text = f"its name and aliases match several of the writer's: {shorten(names)}"
                found = [Mismatch("AMBIGUOUS_FIELD", text)]
            elif names:
                found = yield self.pair(field.type, written[names[0]].type)
            elif not field.has_default:
                text = f"the writer lacks the field '{shorten(field.name)}', and it has no default"
                found = [Mismatch("READER_FIELD_MISSING_DEFAULT_VALUE", text)]
            problems += within(f".{shorten(field.name)}", found)
        return problems


def _compare_named(reader: AvroType, writer: AvroType) -> Problems:
    problems: Problems = []
    if simple_name(reader.name) != simple_name(writer.name) and writer.name not in reader.aliases:
        text = f"the reader's {_title(reader)} has no alias for the writer's {_title(writer)}"
        problems.append(Mismatch("NAME_MISMATCH", text))
    if reader.size != writer.size:
        text = f"the reader's size is {reader.size}, and the writer's is {writer.size}"
        problems.append(Mismatch("FIXED_SIZE_MISMATCH", text))
    if reader.default is None and (missing := set(writer.symbols) - set(reader.symbols)):
        text = f"the reader's {_title(reader)} lacks {shorten(', '.join(sorted(missing)))}"
        problems.append(Mismatch("MISSING_ENUM_SYMBOLS", f"{text}, and has no default"))
    return problems


def _title(avro_type: AvroType) -> str:
    return f"{avro_type.kind} {shorten(avro_type.name)}".rstrip()
