"""The metadata and the rules of a new version. The registry keeps them, and clients apply them.

A version that comes without any has those of the version before it. A config can lay defaults under
them and overrides over them.
"""

import json
from typing import Any

from registry.storage.records import JsonObject, SchemaContent, tidy_json


def completed(
    content: SchemaContent, previous: SchemaContent | None, config: JsonObject
) -> SchemaContent:
    metadata = content.metadata or (previous.metadata if previous else "")
    rule_set = content.rule_set or (previous.rule_set if previous else "")
    return content._replace(
        metadata=_layered(config.get("defaultMetadata"), metadata, config.get("overrideMetadata")),
        rule_set=_layered(config.get("defaultRuleSet"), rule_set, config.get("overrideRuleSet")),
    )


def _layered(default: object, own: str, override: object) -> str:
    if not default and not override:
        return own
    merged: JsonObject = {}
    for layer in tidy_json(default), own, tidy_json(override):
        for name, value in json.loads(layer or "{}").items():
            merged[name] = _merged(merged.get(name), value)
    return tidy_json(merged)


def _merged(lower: Any, upper: Any) -> Any:
    """Merge properties by their names, rules by theirs, and lists of names as sets."""
    if isinstance(lower, dict) and isinstance(upper, dict):
        return lower | upper
    if isinstance(lower, list) and isinstance(upper, list):
        items = (*lower, *upper)
        named = {str(item.get("name") if isinstance(item, dict) else item): item for item in items}
        return list(named.values())
    return upper
