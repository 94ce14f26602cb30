"""Who gets into the console and /metrics, and for how long."""

import http.client
import json
import ssl
from functools import partial

import pytest

from controller.metadata.acls import Operation, Resource
from protocol import scram
from protocol.messages.admin import scram as users
from tests.harness.acl.stage import LOCKED, Acl, errors_in, grant
from tests.harness.http.console import fill
from tests.harness.http.login import attempt, by_basic, in_session, locked, logged_in, sending
from tests.harness.http.support import batch, operated
from tests.harness.logins.exchanges import upsertion
from tests.harness.logins.provider import Provider
from tests.harness.processes import run
from tests.harness.security import Authority
from tests.harness.waiting import eventually
from tests.harness.wire import Wire


def status(port):
    return port.get("/api/status").status


def proxied(port, *hops, scheme="https"):
    return sending(port, {"X-Forwarded-For": ", ".join(hops), "X-Forwarded-Proto": scheme})


def set_password(port, user, password):
    """Give a SCRAM user a password, or with None delete the user."""
    request = users.AlterUserScramCredentialsRequest()
    if password:
        salted = scram.salted("SCRAM-SHA-256", password, b"salt", 4096)
        request.upsertions = [upsertion(user, salted=salted)]
    else:
        request.deletions = [users.ScramCredentialDeletion(name=user, mechanism=1)]
    with Wire(port.broker.address) as wire:
        assert not errors_in(wire.call(request))


def test_without_a_login_there_is_only_health_and_the_form(guarded):
    paths = "/health", "/", "/api/session", "/api/topics", "/metrics"
    assert [guarded.get(path).status for path in paths] == [200, 200, 200, 401, 401]


def test_a_session_lasts_from_the_login_to_the_logout(guarded):
    ann, elsewhere = logged_in(guarded, "ann"), logged_in(guarded, "ann")
    assert ann.api("status")["broker"]["user"] == "ann"
    assert "=; Max-Age=0" in ann.post("logout", {}).headers["Set-Cookie"]
    assert (status(ann), status(elsewhere)) == (401, 200)


def test_a_wrong_password_and_an_unknown_user_get_one_answer(guarded):
    tries = ("bo", "wrong"), ("nobody\nFORGED", "wrong"), ("\ud800", "\0"), ("\0bo", "bo-secret")
    answers = {attempt(guarded, *each)[:2] for each in tries}
    assert answers == {(401, "Wrong user name or password.\n")}
    eventually(lambda: guarded.broker.has_logged("as 'User:nobody\\nFORGED' from 127.0.0.1"))


@pytest.mark.parametrize("body", [{}, {"user": "ann"}, {"user": [], "password": 1}, []])
def test_a_malformed_login_is_refused(guarded, body):
    assert guarded.post("login", body).status == 400


def test_neither_the_cookie_nor_the_key_is_of_use_alone(guarded):
    ann, bo = (logged_in(guarded, user).headers for user in ("ann", "bo"))
    for name in "Cookie", "Klamm-Session":
        assert status(sending(guarded, {name: ann[name]})) == 401
        assert status(sending(guarded, bo | {name: ann[name]})) == 401
    among_others = sending(guarded, {"Cookie": f'a="x; {bo["Cookie"]}; b; {ann["Cookie"]}'})
    assert among_others.api("status", session=ann["Klamm-Session"])["broker"]["user"] == "ann"


def test_the_cookie_is_kept_from_scripts_other_sites_and_plain_http(guarded):
    def flags(port):
        return attempt(port, "ann").headers["Set-Cookie"].split("; ")[1:]

    assert flags(guarded) == ["Max-Age=43200", "HttpOnly", "SameSite=Strict"]
    assert flags(proxied(guarded, "192.0.2.1")) == [*flags(guarded), "Secure"]


@pytest.mark.parametrize("new", ["another", None])
def test_a_session_ends_when_its_password_changes_or_its_user_is_deleted(guarded, new):
    user, old = f"c,y={new}", "pä:ss wörd"
    set_password(guarded, user, old)
    session, scraper = logged_in(guarded, user, old), by_basic(guarded, user, old)
    set_password(guarded, "someone else", "x")
    assert (status(session), scraper.get("/metrics").status) == (200, 200)
    set_password(guarded, user, new)
    assert (status(session), scraper.get("/metrics").status) == (401, 401)


def test_basic_opens_metrics_however_often_and_nothing_else(guarded):
    scraper = by_basic(guarded, "root")
    assert {scraper.get("/metrics").status for _ in range(12)} == {200}
    assert guarded.get("/metrics").headers["WWW-Authenticate"].startswith("Basic ")
    assert (status(scraper), scraper.post("topics", {}).status) == (401, 401)


def test_a_guesser_is_stopped_and_locks_nobody_else_out(guarded):
    guesser = proxied(guarded, "192.0.2.66")
    answers = [attempt(guesser, "ann", f"guess {n}").status for n in range(15)]
    assert (answers[:10], answers[-1]) == ([401] * 10, 429)
    assert by_basic(guesser, "ann").get("/metrics").status == 429
    assert (attempt(guesser, "bo").status, attempt(guarded, "ann").status) == (200, 200)


def test_no_password_is_asked_for_or_checked_in_the_clear(guarded):
    through_proxy = proxied(guarded, "192.0.2.1", scheme="http")
    by_name = sending(guarded, {"Host": "ops.example", "Origin": "http://ops.example"})
    for port in through_proxy, by_name:
        for answer in attempt(port, "ann"), port.get("/metrics"):
            assert (answer.status, "unencrypted" in answer.text) == (403, True)
        assert "unencrypted" in port.api("session")["refusal"]


def test_acls_see_the_address_that_a_trusted_proxy_gives(guarded):
    fill(guarded, "by-host", batch(b"x"))
    with Wire(guarded.broker.address) as wire:
        grant(wire, Acl(Operation.READ, Resource.TOPIC, "by-host", host="192.0.2.7"))
    ann = logged_in(guarded, "ann")

    def reads(port):
        return port.get("/api/records?topic=by-host").status == 200

    assert reads(proxied(ann, "192.0.2.7"))
    assert reads(proxied(ann, "junk", "[::ffff:192.0.2.7]:443", "10.1.2.3"))
    assert not reads(ann)
    assert not reads(proxied(ann, "192.0.2.7", "192.0.2.8"))
    assert status(proxied(ann, "unknown")) == 400


def test_it_is_also_served_under_its_base_path(guarded):
    moved = guarded.get("/tools/kafka")
    assert (moved.status, moved.headers["Location"]) == (307, "kafka/")
    assert guarded.get("/tools/kafka/").text == guarded.get("/").text
    assert logged_in(guarded, "ann").get("/tools/kafka/api/status").status == 200
    assert guarded.get("/tools/kafkahealth").status == 404


def test_a_token_logs_in_where_the_broker_takes_no_passwords(tmp_path):
    with Provider() as provider:
        port = locked(tmp_path, provider.for_broker())
        with port.broker:
            form, token = port.api("session"), provider.token("ann")
            assert (form["takes_password"], form["takes_token"]) == (False, True)
            answer = port.post("login", {"token": f" {token}\n"})
            assert in_session(port, answer).api("status")["broker"]["user"] == "ann"
            assert "Max-Age=43200" not in answer.headers["Set-Cookie"]
            assert port.get("/metrics", headers={"Authorization": f"Bearer {token}"}).status == 200
            for bad in token[:-4], "", "a\x01b", provider.token("ann", exp=1):
                assert port.post("login", {"token": bad}).status == 401
            assert attempt(port, "ann").status == 401


def test_with_acls_and_no_sasl_the_viewer_is_anonymous_at_its_own_address(tmp_path):
    port = operated(
        tmp_path, LOCKED | {"super.users": None, "allow.everyone.if.no.acl.found": True}
    )
    with port.broker, Wire(port.broker.address) as wire:
        for topic, host in ("ours", "127.0.0.1"), ("theirs", "192.0.2.7"):
            fill(port, topic, batch(b"x"))
            acl = Acl(Operation.READ, Resource.TOPIC, topic, principal="User:ANONYMOUS", host=host)
            grant(wire, acl)
        liar = proxied(port, "192.0.2.7")
        assert liar.get("/api/records?topic=ours").status == 200
        assert liar.get("/api/records?topic=theirs").status in (403, 404)


def test_turning_the_login_off_opens_neither_records_nor_actions_that_sasl_guards(tmp_path):
    port = locked(tmp_path, {"http.authentication.method": "NONE", "http.records.enable": True})
    with port.broker:
        fill(port, "t", batch(b"x"))
        assert port.scrape()("healthy") == 1
        assert port.api("offers/topics")["allowed"] == []
        for answer in port.get("/api/records?topic=t"), port.post("topic/create", {"topic": "u"}):
            assert (answer.status, "login is off" in answer.text) == (403, True)


def test_a_broker_of_certificates_serves_only_health_until_it_is_given_a_password(tmp_path):
    authority = Authority(tmp_path / "tls")
    port = operated(tmp_path, {"ssl.client.auth": "required", **authority.stores(authority.broker)})
    port.broker.properties["listeners"] = f"SSL://{port.broker.address}"
    with port.broker:
        assert port.health() == (200, "ok\n")
        answers = port.get("/api/topics"), port.get("/metrics"), attempt(port, "admin")
        assert [answer.status for answer in answers] == [401, 403, 403]
        assert all("http.password" in answer.text for answer in answers)
        assert port.broker.has_logged("serves only /health")


def test_it_serves_https_and_follows_its_keystore(tmp_path):
    old, new = Authority(tmp_path / "old"), Authority(tmp_path / "new")
    keystore = old.broker.keystore
    settings = {"http.ssl.keystore.location": keystore, "ssl.stores.check.interval.ms": 50}
    port = operated(tmp_path, settings | {"http.password": "admin-secret"})

    def trusting(authority):
        port.connect = partial(http.client.HTTPSConnection, context=authority.context())
        try:
            return attempt(port, "admin")
        except ssl.SSLCertVerificationError:
            return None

    with port.broker:
        eventually(lambda: port.broker.has_logged(f"at https://127.0.0.1:{port.number}/"))
        assert not trusting(new)
        assert trusting(old).headers["Set-Cookie"].endswith("; Secure")
        assert attempt(port, "admin", "wrong").status == 401
        session = logged_in(port, "admin")
        keystore.write_text(new.broker.keystore.read_text())
        eventually(lambda: trusting(new))
        session.connect = port.connect
        assert json.loads(session.get("/api/status").text)["broker"]["user"] == "admin"


def test_a_missing_keystore_gets_one_line(tmp_path):
    port = operated(tmp_path, {"http.ssl.keystore.location": "absent.pem"})
    [line] = run(port.broker.command(), check=False).stderr.splitlines()
    assert "http.ssl" in line
    assert "absent.pem" in line
