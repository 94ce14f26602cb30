"""The console's pages on schemas, in a real browser."""

import json

import pytest
from playwright.sync_api import expect

from tests.harness.http.console import MARKUP, PHONE, figure, link, overflows
from tests.harness.http.support import operated
from tests.harness.ports import free_port
from tests.harness.schemas_topic import version_record, wide_schema, write
from tests.harness.servers.registry import Rest, record

OPTIONAL = {"type": ["null", "string"], "default": None, "doc": "<img src=x>"}
PROTO = 'syntax = "proto3";\nmessage Ping {{ int32 id = 1; {} }}'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    registry_port = free_port()
    port = operated(tmp_path_factory.mktemp("broker"), {"schema.registry.port": registry_port})
    with port.broker:
        rest = Rest(f"127.0.0.1:{registry_port}")
        rest.register("orders-value", record(id="int", old="int"))
        rest.register("orders-value", record(id="long"))
        rest.register("orders-value", record(id="long", note=OPTIONAL))
        yield port, rest
    assert "Traceback" not in port.broker.log_text()


def changes(page):
    return page.locator(".listing :is(del, ins)")


def test_a_subject_shows_each_version_and_the_differences_between_any_two(page, site):
    port, _ = site
    page.goto(port.url)
    link(page, "Schemas").click()
    page.get_by_label("Find a subject").fill(" ORDERS-")
    expect(page.locator("td")).to_have_text(["orders-value", "Avro", "Backward", "3", "3"])
    link(page, "orders-value").click()
    expect(figure(page, "Versions")).to_have_text("3")
    link(page, "Changes since version 2").click()
    expect(changes(page)).to_have_count(1)
    expect(changes(page)).to_contain_text("<img src=x>")
    assert page.locator("main img").count() == 0

    page.get_by_label("Compare with").select_option("1")
    expect(page.locator("h2")).to_have_text("From version 1 to 3")
    page.get_by_label("Show").focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator("h2")).to_have_text("From version 1 to 2")
    expect(page.get_by_label("Show")).to_be_focused()
    expect(page.locator("del")).to_have_text(
        ['{"name": "id", "type": "int"},', '{"name": "old", "type": "int"}']
    )
    expect(page.locator("ins")).to_have_text(['{"name": "id", "type": "long"}'])
    page.go_back()
    expect(page.get_by_label("Show")).to_have_value("3")


@pytest.mark.parametrize(
    ("kind", "old", "new", "added"),
    [
        ("PROTOBUF", PROTO.format(""), PROTO.format("string note = 2;"), "string note = 2;"),
        ("JSON", '{"type":"string","maxLength":5}', '{"type":"string","maxLength":9}', "9"),
    ],
)
def test_the_other_formats_are_compared_too(page, site, kind, old, new, added):
    port, rest = site
    for text in (old, new):
        rest.register(f"{kind}/{MARKUP}", text, schemaType=kind)
    page.goto(f"{port.url}#/schemas?search={kind}")
    link(page, f"{kind}/{MARKUP}").click()
    link(page, "Changes since version 1").click()
    expect(page.locator("ins")).to_contain_text(added)


def test_references_and_ids_lead_to_their_subjects(page, site):
    port, rest = site
    reference = {"name": "Order", "subject": "orders-value", "version": 2}
    added = rest.register("bills-value", record("Bill", order="Order"), references=[reference])
    page.goto(f"{port.url}#/schemas")
    page.get_by_label("Find a subject").fill(str(added["id"]))
    link(page, f"Show the schema with id {added['id']}").click()
    link(page, "bills-value").click()
    expect(figure(page, "Type")).to_have_text("Avro")
    link(page, "orders-value").click()
    expect(figure(page, "Id of version 2")).to_have_text("2")


def test_many_subjects_sort_over_all_pages_and_a_huge_schema_is_paged(page, site):
    port, _ = site
    records = [version_record(f"many-{n:03}", 1, 2000 - n, '"int"') for n in range(120)]
    huge = version_record("x" * 400, 1, 3000, wide_schema("A" * 300, 600))
    write(port.broker.address, "_schemas", [*records, huge], per_batch=200)
    page.goto(f"{port.url}#/schemas?search=many-&sort=id")
    expect(page.locator("td.name").first).to_have_text("many-119")
    expect(page.locator(".pager")).to_contain_text("50 of 120")
    page.set_viewport_size(PHONE)
    page.goto(f"{port.url}#/subject?name={'x' * 400}")
    expect(page.locator(".listing > div")).to_have_count(500)
    assert not overflows(page)
    link(page, "Next").click()
    expect(page.locator(".listing")).to_contain_text(json.dumps("field_599"))


def test_it_says_what_is_missing(page, site, port):
    own, _ = site
    for address, text in [
        (f"{port.url}#/schemas", "No schema registry"),
        (f"{own.url}#/schemas?search=nothing", "No subject matches"),
        (f"{own.url}#/subject?name=nothing", "There is no subject named nothing."),
        (f"{own.url}#/subject?name=orders-value&against=9", "has no such version"),
        (f"{own.url}#/schema?id=999999", "no schema 999999"),
    ]:
        page.goto(address)
        expect(page.locator(".empty")).to_contain_text(text)
