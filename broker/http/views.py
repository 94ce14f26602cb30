"""The console's JSON API: the function behind each path, and what all answers have in common."""

from broker.http import groups, records, topics
from broker.http.health import Health
from broker.http.query import Query
from broker.http.records import Json
from broker.http.sampler import Sampler
from broker.http.survey import ClusterSurvey
from broker.wiring import Wiring
from host.http import HttpError

VIEWS = {
    "/api/cluster": topics.cluster,
    "/api/topics": topics.topics,
    "/api/topic": topics.topic,
    "/api/records": topics.records,
    "/api/groups": groups.groups,
    "/api/group": groups.group,
}


async def answer(
    wiring: Wiring, health: Health, sampler: Sampler, path: str, query: dict[str, list[str]]
) -> Json:
    if path == "/api/records" and (hidden := records.reason_to_hide(wiring.config)):
        raise HttpError(403, hidden)
    survey = ClusterSurvey(wiring.peers, wiring.metadata, wiring.host.clock)
    shown = await VIEWS[path](wiring.metadata, survey, Query(query))
    if path == "/api/cluster":
        shown["history"] = [sample._asdict() for sample in sampler.history]
    shown["broker"] = {
        "id": wiring.metadata.broker_id,
        "cluster_id": wiring.metadata.cluster_id,
        "now_ms": wiring.host.clock.monotonic_ms(),
        "problems": health.problems(),
        "notes": list(survey.notes),
    }
    return shown
