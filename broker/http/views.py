"""What the console asks for: each path's view, and what every answer says of this broker."""

from broker.http import groups, records, topics
from broker.http.health import Health
from broker.http.pulse import Pulse
from broker.http.query import Query
from broker.http.records import Json
from broker.http.survey import Survey
from broker.parts import Parts
from host.real.http import HttpError

VIEWS = {
    "/api/cluster": topics.cluster,
    "/api/topics": topics.topics,
    "/api/topic": topics.topic,
    "/api/records": topics.records,
    "/api/groups": groups.groups,
    "/api/group": groups.group,
}


async def answer(
    parts: Parts, health: Health, pulse: Pulse, path: str, query: dict[str, list[str]]
) -> Json:
    if path == "/api/records" and (hidden := records.reason_to_hide(parts.config)):
        raise HttpError(403, hidden)
    survey = Survey(parts.peers, parts.view)
    shown = await VIEWS[path](parts.view, survey, Query(query))
    if path == "/api/cluster":
        shown["history"] = [sample._asdict() for sample in pulse.history]
    shown["broker"] = {
        "id": parts.view.broker_id,
        "cluster_id": parts.view.cluster_id,
        "now_ms": parts.host.clock.monotonic_ms(),
        "problems": health.problems(),
        "notes": list(survey.notes),
    }
    return shown
