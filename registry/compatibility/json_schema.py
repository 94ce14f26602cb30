"""JSON Schema's rules: whether the reader accepts every value that the writer does.

The schemas are compared by structure, so a reader that says the same in a very different way may
be refused. Two rules accept more than is strictly safe, as in Confluent's registry: a property with
a default may become required, and the branches of a oneOf are taken to exclude each other.
"""

from collections import defaultdict, deque
from collections.abc import Generator, Hashable
from itertools import chain

from registry.compatibility.json_objects import (
    ANYTHING,
    ObjectRules,
    compare_arrays,
    compare_keyword,
    compare_part,
)
from registry.compatibility.json_values import Keywords, compare_values, types_of
from registry.compatibility.search import Mismatch, PairSearch, Problems, Rule, StepBudget, within
from serdes.formats import JsonSchema
from serdes.formats.json_schema.keywords import TYPES
from serdes.formats.json_schema.nodes import JsonNode

_UNIONS = ("anyOf", "oneOf")
_LIKENESS_DEPTH = 3
_EVALUATE_THE_REST = ("additionalProperties", "unevaluatedProperties", "items", "unevaluatedItems")


def json_incompatibilities(reader: JsonSchema, writer: JsonSchema) -> list[str]:
    budget = StepBudget(reader.size_bytes + writer.size_bytes)
    search = PairSearch(_JsonRules(budget).compare, budget)
    return search.messages(reader.graph(), writer.graph(), "#")


class _JsonRules:
    def __init__(self, budget: StepBudget) -> None:
        self._budget = budget
        self._objects = ObjectRules(budget)
        self._likenesses: dict[tuple[JsonNode, int], int] = {}
        self._indexes: dict[JsonNode, dict[int, list[int]]] = {}

    def compare(self, reader: JsonNode, writer: JsonNode) -> Rule[JsonNode]:
        if reader.accepts_all() or writer.kind == "never":
            return []
        if reader.kind == "never":
            return [
                Mismatch("SCHEMA_CLOSED", "the reader allows nothing here, but the writer does")
            ]
        if reader.kind == writer.kind == "allOf":
            return (yield from self._pair_branches(reader, writer))
        if reader.kind == "allOf":
            return (yield from _all_fit([(branch, writer) for branch in reader.branches]))
        if reader.kind in _UNIONS:
            return (yield from self._compare_union(reader, writer))
        if writer.kind in _UNIONS:
            return (yield from _all_fit([(reader, branch) for branch in writer.branches]))
        if writer.kind == "allOf":
            return (yield from self._any_fits([(reader, branch) for branch in writer.branches]))
        return (yield from self._compare_plain(reader.keywords, writer.keywords))

    def _compare_plain(self, reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
        self._budget.spend(_size(reader) + _size(writer))
        types = types_of(writer)
        if "type" in reader and not types <= types_of({"type": reader["type"]}):
            written = writer.get("type", "values of any type")
            text = f"the reader's {reader['type']} cannot read the writer's {written}"
            return [Mismatch("TYPE_CHANGED", text)]
        problems: Problems = list(compare_values(reader, writer, types))
        if "object" in types:
            problems += yield from self._objects.compare(reader, writer)
        if "array" in types:
            problems += yield from compare_arrays(reader, writer)
        if "evaluatedBy" in reader and self._evaluated(writer) - self._evaluated(reader):
            text = "the reader leaves more to unevaluatedProperties or unevaluatedItems"
            problems.append(Mismatch("CONDITION_CHANGED", text))
        return problems + (yield from _compare_conditions(reader, writer))

    def _evaluated(self, keywords: Keywords) -> set[Hashable]:
        """What the schemas beside an `unevaluated` keyword mention, and so exempt from it."""
        found: set[Hashable] = set()
        nodes = [keywords.get("evaluatedBy", ANYTHING)]
        seen = set(nodes)
        for node in nodes:
            own = node.keywords
            self._budget.spend(_size(own) + len(node.branches))
            found.update(own.get("properties", ()), range(len(own.get("prefixItems", ()))))
            found.update(("pattern", each) for each in own.get("patternProperties", ()))
            found.update(("rest", key) for key in _EVALUATE_THE_REST if key in own)
            inner = {own[key] for key in ("if", "then", "else") if key in own}
            inner.update(node.branches, own.get("dependentSchemas", {}).values())
            nodes += inner - seen
            seen |= inner
        return found

    def _compare_union(self, reader: JsonNode, writer: JsonNode) -> Rule[JsonNode]:
        self._budget.spend(1)
        if writer.kind not in _UNIONS:
            for index in self._index(reader).get(self._likeness(writer), ()):
                if not (yield reader.branches[index].target(), writer):
                    return []
            pairs = [(branch, writer) for branch in reader.branches]
            if writer.kind == "allOf":
                pairs += [(reader, branch) for branch in writer.branches]
            return (yield from self._any_fits(pairs))
        if (reader.kind, writer.kind) == ("oneOf", "anyOf") and not self._are_exclusive(reader):
            text = "the writer's anyOf allows a value that fits two branches of the reader's oneOf"
            problems: Problems = [Mismatch("COMBINED_TYPE_CHANGED", text)]
        else:
            problems = yield from self._pair_branches(reader, writer)
        # The writer's whole union may have become one of the reader's branches.
        for branch in map(JsonNode.target, reader.branches if problems else ()):
            has_room = branch.accepts_all() or len(branch.branches) >= len(writer.branches)
            if has_room and not (yield branch, writer):
                return []
        return problems

    def _are_exclusive(self, union: JsonNode) -> bool:
        """Whether no two branches accept values of the same type."""
        taken: set[str] = set()
        for branch in map(JsonNode.target, union.branches):
            self._budget.spend(_size(branch.keywords))
            types = types_of(branch.keywords) if branch.kind == "plain" else TYPES
            if taken & types:
                return False
            taken |= types
        return True

    def _any_fits(self, pairs: list[tuple[JsonNode, JsonNode]]) -> Rule[JsonNode]:
        self._budget.spend(len(pairs))
        closest: Problems = []
        for reader, writer in pairs:
            if not (problems := (yield reader.target(), writer.target())):
                return []
            closest = closest if _is_telling(closest) else problems
        return _no_branch(closest)

    def _pair_branches(self, reader: JsonNode, writer: JsonNode) -> Rule[JsonNode]:
        """Give each of the writer's branches one of the reader's, or for allOf the reverse."""
        self._budget.spend(len(reader.branches) + len(writer.branches))
        is_all = reader.kind == "allOf"
        needy, offered = (reader, writer) if is_all else (writer, reader)
        index = self._index(offered)
        alike = [index.get(self._likeness(branch.target()), []) for branch in needy.branches]
        pairing = _BranchPairing(needy, offered, alike, self._budget, needy_reads=is_all)
        for position in range(len(needy.branches)):
            if not (yield from pairing.add(position)):
                return _no_branch(pairing.closest)
        return []

    def _index(self, node: JsonNode) -> dict[int, list[int]]:
        if node not in self._indexes:
            self._indexes[node] = defaultdict(list)
            for position, branch in enumerate(node.branches):
                self._indexes[node][self._likeness(branch.target())].append(position)
        return self._indexes[node]

    def _likeness(self, node: JsonNode, depth: int = _LIKENESS_DEPTH) -> int:
        """A number that two versions of a branch probably share, so that they are tried first."""
        if (node, depth) not in self._likenesses:
            parts: list[Hashable] = [node.kind, node.keywords.get("type")]
            parts += [node.keywords.get(key) for key in ("enum", "pattern")]
            if depth == _LIKENESS_DEPTH:
                parts += [node.keywords.get(key) for key in ("minimum", "maximum")]
            inner = [*node.keywords.get("properties", {}).items(), *enumerate(node.branches)]
            parts.append(frozenset(name for name, _ in inner))
            if depth > 1:
                parts.append(sum(self._likeness(each.target(), depth - 1) for _, each in inner[:8]))
            self._likenesses[node, depth] = hash(tuple(parts))
        return self._likenesses[node, depth]


class _BranchPairing:
    """A one-to-one matching that grows by augmenting paths, and judges only the pairs it needs."""

    def __init__(
        self,
        needy: JsonNode,
        offered: JsonNode,
        alike: list[list[int]],
        budget: StepBudget,
        *,
        needy_reads: bool,
    ) -> None:
        self._needy = needy.branches
        self._offered = offered.branches
        self._alike = alike  # for each needy branch, the offered ones to try first
        self._budget = budget
        self._needy_reads = needy_reads
        self._owners: dict[int, int] = {}  # the needy branch that has each offered one
        self._partners: dict[int, int] = {}  # and the reverse
        self.closest: Problems = []  # the most telling reason why the last branch fits no other

    def add(self, first: int) -> Generator[tuple[JsonNode, JsonNode], Problems, bool]:
        """Find a partner for one more branch, moving others aside if need be."""
        self.closest = []
        reached_from: dict[int, int] = {}
        queue = deque([first])
        while queue:
            needy = queue.popleft()
            # Branches mostly keep their order, so the next one follows the last one's partner.
            start = self._partners.get(needy - 1, -1) + 1
            likely = self._alike[needy] if len(self._alike[needy]) < 10 else []
            for offered in chain(likely, range(start, len(self._offered)), range(start)):
                self._budget.spend(1)
                if offered in reached_from:
                    continue
                pair = self._needy[needy].target(), self._offered[offered].target()
                if problems := (yield pair if self._needy_reads else (pair[1], pair[0])):
                    if needy == first and not _is_telling(self.closest):
                        self.closest = problems
                    continue
                reached_from[offered] = needy
                if offered not in self._owners:
                    self._shift(offered, reached_from)
                    return True
                queue.append(self._owners[offered])
        return False

    def _shift(self, free: int, reached_from: dict[int, int]) -> None:
        offered: int | None = free
        while offered is not None:
            needy = self._owners[offered] = reached_from[offered]
            self._partners[needy], offered = offered, self._partners.get(needy)


def _all_fit(pairs: list[tuple[JsonNode, JsonNode]]) -> Rule[JsonNode]:
    problems: Problems = []
    for reader, writer in pairs:
        problems += yield from compare_part("", reader, writer)
    return problems


def _compare_conditions(reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
    """The keywords under which a schema that accepts more does not make the whole accept more."""
    problems: Problems = []
    for key, dependents in (
        ("not", ()),
        ("if", ("then", "else")),
        ("evaluatedBy", ("unevaluatedProperties", "unevaluatedItems")),
    ):
        if key not in reader:
            continue
        name = next(filter(reader.__contains__, dependents)) if key == "evaluatedBy" else key
        if key not in writer:
            problems.append(Mismatch("CONDITION_ADDED", f"only the reader has '{name}'"))
            continue
        is_changed = yield writer[key].target(), reader[key].target()
        if is_changed or (dependents and (yield reader[key].target(), writer[key].target())):
            text = f"what '{name}' depends on differs, so the reader may refuse more"
            problems.append(Mismatch("CONDITION_CHANGED", text))
        for dependent in dependents:
            problems += yield from compare_keyword(dependent, reader, writer)
    return problems


def _is_telling(problems: Problems) -> bool:
    """Whether the problems say more than that a branch is of another type."""
    return bool(problems) and getattr(problems[0], "code", "") != "TYPE_CHANGED"


def _no_branch(closest: Problems) -> Problems:
    text = "a branch of allOf, anyOf or oneOf, or one of the types, has no counterpart that fits"
    return [Mismatch("COMBINED_TYPE_SUBSCHEMAS_CHANGED", text), *within("", closest)]


def _size(keywords: Keywords) -> int:
    sized = (each for each in keywords.values() if isinstance(each, dict | list | frozenset))
    return 2 + sum(map(len, sized))
