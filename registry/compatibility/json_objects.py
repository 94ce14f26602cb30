"""JSON Schema's rules for objects and arrays, whose keywords hold further schemas."""

import re

from common.regex import PatternError, Regex
from registry.compatibility.json_values import Keywords, compare_counts
from registry.compatibility.search import Mismatch, Problems, Rule, StepBudget, within
from serdes.formats.json_schema.nodes import JsonNode
from serdes.formats.schema import shorten

ANYTHING = JsonNode()

_STEPS_OF_A_REFUSED_PATTERN = 20_000
_LITERAL_START = re.compile(r"\^((?:[A-Za-z0-9_-](?![*?{]))*)[^|]*")


def compare_part(step: str, reader: JsonNode, writer: JsonNode) -> Rule[JsonNode]:
    return within(step, (yield reader.target(), writer.target()))


def compare_keyword(key: str, reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
    """Compare the schemas under `key`, where having none allows anything."""
    if key not in reader:
        return []
    return (yield from compare_part(f"/{key}", reader[key], writer.get(key, ANYTHING)))


def compare_arrays(reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
    problems = yield from compare_keyword("items", reader, writer)
    read, written = reader.get("prefixItems", []), writer.get("prefixItems", [])
    for index in range(max(len(read), len(written))):
        problems += yield from compare_part(
            f"/items/{index}",
            read[index] if index < len(read) else reader.get("items", ANYTHING),
            written[index] if index < len(written) else writer.get("items", ANYTHING),
        )
    if "contains" in reader:
        if "contains" not in writer:
            return [*problems, Mismatch("CONTAINS_ADDED", "only the reader has contains")]
        problems += compare_counts("Contains", reader, writer, least=1)
        problems += yield from compare_keyword("contains", reader, writer)
        if "maxContains" in reader:  # then it must not count more items either
            problems += yield from compare_keyword("contains", writer, reader)
    return problems


class ObjectRules:
    def __init__(self, budget: StepBudget) -> None:
        self._budget = budget
        self._regexes: dict[str, Regex | None] = {}

    def compare(self, reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
        problems = self._compare_required(reader, writer)
        for name in reader.get("properties", {}) | writer.get("properties", {}):
            found = yield from self._compare_property(name, reader, writer)
            problems += within(f"/properties/{shorten(name)}", found)
        problems += yield from self._compare_patterns(reader, writer)
        for key in ("additionalProperties", "propertyNames"):
            problems += yield from compare_keyword(key, reader, writer)
        for name, schema in reader.get("dependentSchemas", {}).items():
            written = writer.get("dependentSchemas", {}).get(name, ANYTHING)
            problems += yield from compare_part(f"/dependencies/{shorten(name)}", schema, written)
        return problems

    def _compare_required(self, reader: Keywords, writer: Keywords) -> Problems:
        problems: Problems = []
        properties = reader.get("properties", {})
        always = set(writer.get("required", ()))
        for name in dict.fromkeys(reader.get("required", ())):
            if name not in always and not properties.get(name, ANYTHING).has_default:
                text = f"the reader requires '{shorten(name)}' and has no default for it"
                problems.append(
                    Mismatch("REQUIRED_ATTRIBUTE_ADDED", f"{text}, but the writer may leave it out")
                )
        for name, needed in reader.get("dependentRequired", {}).items():
            written = writer.get("dependentRequired", {}).get(name, ())
            self._budget.spend(len(needed) + len(written))
            if missing := set(needed).difference(written) - always:
                text = f"only the reader requires {shorten(sorted(missing))} with '{shorten(name)}'"
                problems.append(Mismatch("DEPENDENCY_ARRAY_EXTENDED", text))
        return problems

    def _compare_property(self, name: str, reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
        """Each of the reader's schemas for the name must take what one of the writer's allows."""
        written, _ = self._schemas_for(name, writer)
        read, possible = self._schemas_for(name, reader)
        # A pattern that both have is compared as a whole, and needs no test for each name.
        unshared = [node for pattern, node in possible if pattern not in _patterns(writer)]
        for schema in read + unshared:
            problems: Problems = []
            for candidate in written or [ANYTHING]:
                if not (problems := (yield schema.target(), candidate.target())):
                    break
            if problems:
                return _explain(name, reader, writer) or problems
        return []

    def _schemas_for(
        self, name: str, keywords: Keywords
    ) -> tuple[list[JsonNode], list[tuple[str | None, JsonNode]]]:
        """The schemas that apply to a property, and those that may, if a pattern is unreadable."""
        declared = keywords.get("properties", {}).get(name)
        certain = [declared] if declared else []
        possible: list[tuple[str | None, JsonNode]] = []
        for pattern, node in _patterns(keywords).items():
            matches = self._matches(pattern, name)
            if matches:
                certain.append(node)
            elif matches is None:
                possible.append((pattern, node))
        if certain:
            return certain, possible
        additional = keywords.get("additionalProperties", ANYTHING)
        return ([], [*possible, (None, additional)]) if possible else ([additional], [])

    def _matches(self, pattern: str, name: str) -> bool | None:
        """Whether the pattern is found in the name, or None if we cannot tell."""
        try:
            if pattern not in self._regexes:
                self._regexes[pattern] = None
                compiled = Regex(rf"[\s\S]*(?:{pattern})[\s\S]*")
                self._budget.spend(len(pattern) + compiled.program.size)
                if compiled.program.is_regular:  # or the work of a match could not be foreseen
                    self._regexes[pattern] = compiled
            regex = self._regexes[pattern]
            self._budget.spend(5 + (regex.program.size * len(name) // 4 if regex else 0))
            return regex.matches(name) if regex else None
        except PatternError:
            self._regexes[pattern] = None
            self._budget.spend(_STEPS_OF_A_REFUSED_PATTERN)
            return None

    def _compare_patterns(self, reader: Keywords, writer: Keywords) -> Rule[JsonNode]:
        problems: Problems = []
        read, written = _patterns(reader), _patterns(writer)
        for pattern, schema in read.items():
            if pattern in written:
                sources = [written[pattern]]
            else:
                self._budget.spend(sum(len(pattern) + len(other) for other in written) // 10)
                sources = [node for other, node in written.items() if _may_overlap(pattern, other)]
                sources.append(writer.get("additionalProperties", ANYTHING))
            for source in sources:
                step = f"/patternProperties/{shorten(pattern)}"
                problems += yield from compare_part(step, schema, source)
        for pattern, source in written.items():
            if pattern not in read:
                step = f"/patternProperties/{shorten(pattern)}"
                additional = reader.get("additionalProperties", ANYTHING)
                problems += yield from compare_part(step, additional, source)
        return problems


def _patterns(keywords: Keywords) -> dict[str, JsonNode]:
    patterns: dict[str, JsonNode] = keywords.get("patternProperties", {})
    return patterns


def _may_overlap(first: str, second: str) -> bool:
    """False for patterns such as ^a_ and ^b_, which no name can match both of."""
    one, other = _LITERAL_START.fullmatch(first), _LITERAL_START.fullmatch(second)
    return not one or not other or one[1].startswith(other[1]) or other[1].startswith(one[1])


def _explain(name: str, reader: Keywords, writer: Keywords) -> Problems:
    """The reason in a few words, if a property that only one side declares is at fault."""
    if _patterns(reader) or _patterns(writer):
        return []
    is_open = writer.get("additionalProperties", ANYTHING).accepts_all()
    if is_open and name not in writer.get("properties", {}):
        text = (
            f"only the reader declares '{shorten(name)}', and the writer may have put any value "
            'there, since it lacks "additionalProperties": false'
        )
        return [Mismatch("PROPERTY_ADDED_TO_OPEN_CONTENT_MODEL", text)]
    is_closed = reader.get("additionalProperties", ANYTHING).target().kind == "never"
    if is_closed and name not in reader.get("properties", {}):
        text = f"the reader lacks '{shorten(name)}', and allows no additional properties"
        return [Mismatch("PROPERTY_REMOVED_FROM_CLOSED_CONTENT_MODEL", text)]
    return []
