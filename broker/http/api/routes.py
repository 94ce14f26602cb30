"""The function behind each path of the console's API."""

from broker.http.api import cluster, groups, topics
from broker.http.records import api as records

VIEWS = {
    "/api/cluster": cluster.cluster,
    "/api/topics": topics.topics,
    "/api/topic": topics.topic,
    "/api/records": records.records,
    "/api/groups": groups.groups,
    "/api/group": groups.group,
}
