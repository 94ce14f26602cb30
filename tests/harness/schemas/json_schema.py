"""Seeded pairs of JSON Schemas, and values to try them on.

No schema has a default, and the branches of a oneOf have different types. So the two rules that
knowingly accept too much never apply, and every verdict of "compatible" must be sound.
"""

import copy
from random import Random

DRAFTS = {
    7: "http://json-schema.org/draft-07/schema#",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
NAMES = ["a", "b", "ab", "x1"]
SCALARS = [None, True, -1, 0, 1, 2, 3, 4, 6, 0.5, 2.5, "", "a", "ab", "bcd"]
KEYWORDS = {
    "string": ["minLength", "maxLength", "pattern", "enum"],
    "integer": ["minimum", "exclusiveMinimum", "maximum", "multipleOf", "const"],
    "number": ["minimum", "exclusiveMaximum", "maximum", "multipleOf"],
    "null": ["title"],
    "array": ["items", "tuple", "rest", "minItems", "maxItems", "uniqueItems", "contains"],
    "object": [
        *["properties", "additionalProperties"] * 3,
        *("required", "patternProperties", "maxProperties", "propertyNames", "dependencies"),
    ],
}
ANYWHERE = ["type", "anyOf", "allOf", "not", "if", "then", "else", "$ref"]
SINCE_2019 = ["unevaluatedProperties", "unevaluatedItems", "maxContains", "minContains"]


class JsonSchemaMaker:
    def __init__(self, seed):
        self.random = Random(seed)
        self.draft = self.random.choice(list(DRAFTS))
        self.made = []  # the schemas that a change may touch

    def pair(self):
        shared = {"type": "object", "properties": {"a": {"$ref": "#/definitions/shared"}}}
        root = {"$schema": DRAFTS[self.draft], "definitions": {"shared": shared}}
        root |= self.schema(2, may_be_boolean=False)
        self.made += [root, shared]
        first = copy.deepcopy(root)
        for _ in range(self.random.randint(1, 2)):
            self.change(self.random.choice([root, *self.made]), shared)
        return first, root

    def schema(self, depth, may_be_boolean=True):
        random = self.random
        if may_be_boolean and random.random() < 0.15:
            return random.choice([False, False, True, {}])
        if depth and random.random() < 0.1:
            return {"oneOf": [{"type": kind} for kind in random.sample(["string", "null"], 2)]}
        kind = random.choice([*KEYWORDS, "object", "object"] if depth else list(KEYWORDS)[:4])
        schema = {"type": kind}
        for _ in range(random.randint(0, 3)):
            self.set_keyword(schema, depth)
        self.made.append(schema)
        return schema

    def change(self, schema, shared):
        keys = [key for key in schema if key not in ("$schema", "definitions")]
        if keys and self.random.random() < 0.4:
            del schema[self.random.choice(keys)]
        elif schema is shared:  # a reference to itself beside it would never end
            schema[self.random.choice(["maxProperties", "minProperties"])] = 1
        else:
            self.set_keyword(schema, 1)

    def set_keyword(self, schema, depth):
        random = self.random
        keys = KEYWORDS.get(str(schema.get("type")), KEYWORDS["object"])
        if depth and random.random() < 0.25:
            keys = ANYWHERE + SINCE_2019 * (self.draft == 2020)
        key = random.choice(keys)
        value = self.value_of(key, max(depth - 1, 0))
        if key == "dependencies" and self.draft == 2020:
            key = "dependentRequired" if isinstance(value["a"], list) else "dependentSchemas"
        spellings = {7: ("items", "additionalItems"), 2020: ("prefixItems", "items")}[self.draft]
        key = dict(zip(("tuple", "rest"), spellings, strict=True)).get(key, key)
        schema[key] = (
            schema.get(key, {}) | value if key.endswith("roperties") and key[0] == "p" else value
        )

    def value_of(self, key, depth):
        random = self.random
        if key.lower().endswith(("minimum", "maximum")) or key[:3] in ("min", "max"):
            return random.randint(0, 3)
        if key in ("anyOf", "allOf", "tuple"):
            return [self.schema(depth) for _ in range(random.randint(1, 3))]
        if key in ("properties", "patternProperties"):
            names = NAMES if key == "properties" else ["^a", "b$", r"^x\d", "^(?!a)"]
            return {name: self.schema(depth) for name in random.sample(names, random.randint(1, 2))}
        if key == "dependencies":
            return {"a": random.choice([["b"], ["b", "ab"], self.schema(depth)])}
        choices = {
            "type": [*KEYWORDS, *(random.sample(list(KEYWORDS), 2) for _ in range(6))],
            "pattern": ["^a", "b"],
            "enum": [random.sample(SCALARS, 8)],
            "const": [1, 1.0, 2],
            "multipleOf": [0.5, 2, 3, 6],
            "title": ["A title"],
            "uniqueItems": [True, False],
            "required": [random.sample(NAMES, 1)],
            "$ref": ["#/definitions/shared"],
        }
        return random.choice(choices[key]) if key in choices else self.schema(depth)


def random_value(random, depth=2):
    roll = random.random() if depth else 1
    size = random.choice([0, 1, 1, 1, 2, 2, 3])
    if roll < 0.45:
        return {name: random_value(random, depth - 1) for name in random.sample(NAMES, size)}
    if roll < 0.65:
        return [random_value(random, depth - 1) for _ in range(size)]
    return random.choice(SCALARS)
