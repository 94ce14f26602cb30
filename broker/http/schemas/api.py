"""The console's pages on schemas: the subjects, one subject's versions, and one id."""

from contextlib import suppress

from broker.http.api.request import ConsoleRequest, Json
from broker.http.schemas.access import ViewedRegistry, has_registry, open_registry
from broker.http.schemas.lines import difference_page, text_page
from host.helpers import HelperDiedError
from host.http import HttpError
from serdes.client.client import RegisteredSchema
from serdes.subjects import referenced_subject, topic_of

MAX_PLACES = 200  # shown of the versions that share an id


async def schemas(request: ConsoleRequest) -> Json:
    """The subjects. When they are sorted by name, only those on the page are looked up."""
    query, survey = request.query, request.survey
    if not has_registry(request):
        return {"enabled": False}
    search, columns = query.search(), ("subject", "type", "compatibility", "version", "id")
    column = query.order(columns, "subject").column
    async with open_registry(request) as registry:
        if column == "subject":
            names = survey.in_slices(await registry.subjects())
            rows = [{"subject": name} async for name in names if search in name.casefold()]
        else:
            every = registry.latest_versions()
            rows = [_summary(each) async for each in every if search in each.subject.casefold()]
        if column == "compatibility":
            async for row in survey.in_slices(rows):
                await _complete(registry, row)
        table = await query.table(request.host.clock, rows, columns, "subject")
        try:
            for row in table["rows"]:
                await _complete(registry, row)
        except HttpError as error:
            survey.notes[str(error)] = None
    return {"enabled": True, **table}


async def _complete(registry: ViewedRegistry, row: Json) -> None:
    if "compatibility" in row:
        return
    name, row["compatibility"] = row["subject"], None
    try:
        if "id" not in row:
            row |= _summary(await registry.version(name)) | {"subject": name}
        row["compatibility"] = await registry.compatibility(name)
    except HttpError as error:
        if error.status != 404:  # that is a subject which has just been deleted
            raise


def _summary(schema: RegisteredSchema) -> Json:
    place = {"subject": schema.subject, "version": schema.version, "id": schema.id}
    return {**place, "type": schema.schema_type}


async def subject(request: ConsoleRequest) -> Json:
    """One version of a subject, by default the latest, or its differences from `against`."""
    query = request.query
    name, against = query.text("name"), query.number("against")
    async with open_registry(request) as registry:
        latest = await registry.version(name)  # this also checks where an alias leads
        versions = await registry.versions(name)
        wanted = query.number("version")
        schema = latest if wanted is None else await registry.version(name, wanted, deleted=True)
        older = None if against is None else await registry.version(name, against, deleted=True)
        compatibility = await registry.compatibility(name)
    topic = topic_of(name)
    return {
        **_summary(schema),
        "deleted": schema.deleted,
        "versions": versions,
        "compatibility": compatibility,
        "topic": topic if topic in request.metadata.topics else None,
        "against": older and _summary(older),
        "references": _references(schema, older),
        **await _lines(request, schema, older),
    }


async def schema(request: ConsoleRequest) -> Json:
    """The schema of an id, as a record names it, and the versions that have it."""
    if (schema_id := request.query.number("id")) is None:
        raise HttpError(400, "Give a schema's id.")
    async with open_registry(request) as registry:
        found = await registry.schema(schema_id)
        places = await registry.places(schema_id)
    return {
        "id": schema_id,
        "type": found.schema_type,
        "places": places[:MAX_PLACES],
        "place_count": len(places),
        "references": _references(found, None),
        **await _lines(request, found, None),
    }


def _references(schema: RegisteredSchema, older: RegisteredSchema | None) -> list[Json]:
    now, before = dict.fromkeys(schema.references), dict.fromkeys((older or schema).references)
    return [
        {
            **each._asdict(),
            "subject": referenced_subject(schema.subject, each.subject),
            "change": "removed" if each not in now else "added" if each not in before else None,
        }
        for each in before | now
    ]


async def _lines(
    request: ConsoleRequest, schema: RegisteredSchema, older: RegisteredSchema | None
) -> Json:
    helpers, page = request.host.helpers, request.query.number("page") or 0
    with suppress(HelperDiedError):
        if older:
            return await helpers.run(difference_page, older.text, schema.text, page)
        return await helpers.run(text_page, schema.text, page)
    raise HttpError(503, "The helper process that lays out the schema has ended.")
