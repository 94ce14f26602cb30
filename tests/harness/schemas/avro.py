"""Seeded pairs of Avro schemas, of which the second is the first with a few changes."""

import copy
import json
from random import Random

from tests.harness.schemas.mutation import containers, damage

PRIMITIVES = ["null", "boolean", "int", "long", "float", "double", "bytes", "string"]
DEFAULTS = {
    "null": [None],
    "boolean": [True],
    "int": [0, -(2**31)],
    "long": [2**31, 7],
    "float": [1, 1.5, "NaN", 1e-4],
    "double": [1e7, -0.0, 123456.789, 2.5e-30, "-Infinity", "1.25"],
    "bytes": ["\u00ff\u001f"],
    "string": ["", 'é\n"\\u001f😀'],
    "array": [[]],
    "map": [{}],
    "enum": ["A"],
    "fixed": ["ab"],
}
JUNK = [None, True, -1, 2**31, 1.5, "", "a-b", "9a", "é", "int", "a.T1", ".T1", "a..b", [], {}]
DEPENDENCY = {"type": "record", "name": "a.Shared", "fields": [{"name": "x", "type": "int"}]}


def avro_pair(seed):
    """The texts of a reader and a writer, and their dependencies. Some of them are invalid."""
    random = Random(seed)
    maker = AvroMaker(random)
    dependencies = {}
    if random.random() < 0.2:
        dependencies["a.Shared"] = json.dumps(DEPENDENCY)
        maker.names.append("a.Shared")
    first = maker.record(3, "") if random.random() < 0.8 else maker.type(3, "")
    holder = {"items": copy.deepcopy(first)}
    for _ in range(random.randint(1, 3)):
        maker.change(holder)
    if random.random() < 0.2:
        damage(random, holder["items"], JUNK)
    texts = [json.dumps(each, indent=random.choice([None, 1])) for each in (first, holder["items"])]
    random.shuffle(texts)
    return *texts, dependencies


class AvroMaker:
    def __init__(self, random):
        self.random = random
        self.names = []
        self.count = 0

    def type(self, depth, namespace, in_union=False):
        random = self.random
        kinds = ["record", "enum", "fixed", "array", "map", "name", *["union"] * 3 * (not in_union)]
        kind = random.choice(kinds) if depth and random.random() < 0.65 else None
        if kind == "record":
            return self.record(depth, namespace)
        if kind == "enum":
            return self.named("enum", namespace, symbols=["A", *random.sample("BCD", 2)])
        if kind == "fixed":
            return self.named("fixed", namespace, size=random.choice([2, 4]))
        if kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            return self.decorated({"type": kind, key: self.type(depth - 1, namespace)})
        if kind == "union":
            branches = [self.type(depth - 1, namespace, True) for _ in range(random.randint(1, 3))]
            return [each for index, each in enumerate(branches) if each not in branches[:index]]
        if kind == "name" and self.names:
            return random.choice(self.names)
        primitive = random.choice(PRIMITIVES)
        return self.decorated({"type": primitive}) if random.random() < 0.2 else primitive

    def named(self, kind, outer, **members):
        self.count += 1
        name = f"T{self.random.choice([self.count] * 9 + [1])}"
        namespace = self.random.choice([outer, outer, "a", "b.c", ""])
        self.names.append(f"{namespace}.{name}".lstrip("."))
        node = {"type": kind, "name": name, **members}
        if namespace != outer:
            is_dotted = namespace and self.random.random() < 0.5
            node |= {"name": self.names[-1]} if is_dotted else {"namespace": namespace}
        return self.decorated(node)

    def record(self, depth, outer):
        node = self.named("record", outer)
        namespace = self.names[-1].rpartition(".")[0]
        names = self.random.sample("abcde", self.random.randint(0, 4))
        node["fields"] = [self.field(name, depth - 1, namespace) for name in names]
        return node

    def field(self, name, depth, namespace):
        node = {"name": name, "type": self.type(depth, namespace)}
        kind = self.random.choice(node["type"]) if isinstance(node["type"], list) else node["type"]
        kind = kind["type"] if isinstance(kind, dict) else kind
        if self.random.random() < 0.4 and (kind in DEFAULTS or self.random.random() < 0.2):
            node["default"] = self.random.choice(DEFAULTS.get(kind, [{}, {"x": 1}]))
        if self.random.random() < 0.1:
            node["order"] = self.random.choice(["ascending", "DESCENDING", "ignore"])
        return self.decorated(node)

    def decorated(self, node):
        extras = {"doc": "A doc.", "z": {"b": [1.0, None], "a": 1e21}, "logicalType": "date"}
        items = [*node.items(), *(each for each in extras.items() if self.random.random() < 0.15)]
        self.random.shuffle(items)
        return dict(items)

    def change(self, holder):
        random = self.random
        node = random.choice([each for each in containers(holder) if self.can_change(each)])
        roll = random.random()
        if "name" in node and roll < 0.25:
            if random.random() < 0.7:
                node["aliases"] = [node["name"], *random.sample("abc", random.choice([0, 0, 1]))]
            node["name"] = random.choice(["x", "y", "a.T1"] if "fields" in node else "xy")
        elif "fields" in node and node["fields"] and roll < 0.6:
            node["fields"].pop(random.randrange(len(node["fields"])))
        elif "fields" in node:
            node["fields"].insert(0, self.field(random.choice("fghij"), 1, "a"))
        elif "symbols" in node:
            node["symbols"] = ["A", *random.sample("BCD", random.randint(0, 3))]
            node |= {"default": "A"} if roll > 0.7 else {}
        elif "size" in node:
            node["size"] = random.choice([2, 4])
        else:
            key = next(key for key in ("items", "values", "type") if key in node)
            node.pop("default", None)
            node[key] = self.changed_type(node[key])

    def can_change(self, node):
        return isinstance(node, dict) and {"name", "items", "values"} & set(node)

    def changed_type(self, old):
        primitive = self.random.choice(PRIMITIVES)
        if isinstance(old, list):
            return self.random.choice([[*old, primitive], old[1:], old[::-1], *old[:1]])
        return self.random.choice([primitive, [primitive, old], [old]])
