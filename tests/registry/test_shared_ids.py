"""A schema that many subjects share, such as a key's "string", is found without visiting them."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from common.rest import RestRequest
from registry.rest import schemas
from registry.rest.access import RestCaller
from registry.rest.call import RegistryCall
from registry.storage.records import StoredVersion
from registry.storage.state import RegistryState
from tests.harness.schemas_topic import version_record

COUNT = 200


@pytest.fixture
def state():
    state = RegistryState()
    for n in range(1, COUNT + 1):
        own = version_record("long-value", n, n + 1, f'{{"type":"int","n":{n}}}')
        for record in version_record(f"t{n}-key", 1, 1, '"string"'), own:
            state.apply(*(json.dumps(part).encode() for part in record))
    return state


@pytest.fixture
def visited(state, monkeypatch):
    """The versions at which anything looks from here on."""
    versions = set()

    def noting(version, name):
        versions.add(version)
        return object.__getattribute__(version, name)

    monkeypatch.setattr(StoredVersion, "__getattribute__", noting, raising=False)
    return versions


def test_when_a_record_is_validated(state, visited):
    assert state.has_live("t100-key", 1)
    assert state.has_live("t100-key", state.find("t100-key", 1).guid)
    assert state.has_live("long-value", 100)
    assert not state.has_live("t100-key", 100)
    assert not state.has_live("missing-key", 1)
    assert len(visited) == 2


@pytest.mark.parametrize("query", [{}, {"subject": ["t100-key"]}])
def test_when_it_is_fetched_by_id(state, visited, query):
    request = RestRequest(SimpleNamespace(query=query), ["1"])
    services = SimpleNamespace(store=SimpleNamespace(state=state))
    call = RegistryCall(request, RestCaller("ann", "127.0.0.1", None), services)
    assert asyncio.run(schemas.by_id(call))["schema"] == '"string"'
    assert len(visited) == 1
