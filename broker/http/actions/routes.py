"""The paths of the actions, and of the views that go with them."""

from broker.http.actions import offers, offsets, records, settings, topics

VIEWS = {
    "/api/settings": settings.settings,
    "/api/offers/topics": offers.for_topics,
    "/api/offers/topic": offers.for_topic,
    "/api/offers/group": offers.for_group,
    "/api/record/subjects": records.subjects,
}

ACTIONS = {
    "/api/topic/create": topics.create,
    "/api/topic/grow": topics.grow,
    "/api/topic/delete": topics.delete,
    "/api/settings/change": settings.change,
    "/api/record/begin": records.begin,
    "/api/record/write": records.write,
    "/api/offsets/preview": offsets.preview,
    "/api/offsets/reset": offsets.reset,
}
