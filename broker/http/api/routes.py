"""The function behind each path of the console's API.

A function returns JSON, to which the `broker` object is added, or a whole response, as for a
download. It refuses by raising HttpError.
"""

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from broker.http.actions import routes as actions
from broker.http.api import cluster, groups, tenants, topics, transactions
from broker.http.api.quotas import charged_as_fetch
from broker.http.api.request import ConsoleRequest, Json
from broker.http.records import api as records
from broker.http.schemas import api as schemas
from host.http import HttpResponse

Route: TypeAlias = Callable[[ConsoleRequest], Awaitable[Json | HttpResponse]]


async def status(request: ConsoleRequest) -> Json:
    """Nothing but the broker's state, which comes with every answer."""
    return {}


SEARCHES: dict[str, Route] = {
    "/api/records": records.records,
    "/api/records/tail": records.tail,
    "/api/records/download": records.download,
}
SCHEMA_VIEWS: dict[str, Route] = {
    "/api/schemas": schemas.schemas,
    "/api/subject": schemas.subject,
    "/api/schema": schemas.schema,
}

# They change nothing. Served by GET, or by POST with a JSON object too long for an address.
VIEWS: dict[str, Route] = {
    "/api/status": status,
    **actions.VIEWS,
    **SCHEMA_VIEWS,
    "/api/transactions": transactions.transactions,
    "/api/acls": tenants.acls,
    "/api/quotas": tenants.quotas,
    "/api/cluster": cluster.cluster,
    "/api/topics": topics.topics,
    "/api/topic": topics.topic,
    "/api/partitions": topics.partitions,
    "/api/topic-groups": groups.topic_groups,
    **{path: charged_as_fetch(view) for path, view in SEARCHES.items()},
    "/api/groups": groups.groups,
    "/api/group": groups.group,
}

# Served by POST with a JSON object, and only with `http.write.enable=true`.
ACTIONS: dict[str, Route] = {**actions.ACTIONS}
