"""The bounds on sessions, on guesses and on requests that wait."""

import asyncio
import socket
from concurrent.futures import ThreadPoolExecutor, as_completed
from email.message import Message
from random import Random
from types import SimpleNamespace

import pytest

from broker.http.access.guesses import FOR_A_NAME, FOR_AN_ADDRESS, GuessLimit, LoginAttempt
from broker.http.access.sessions import MAX_FOR_A_USER, MAX_SESSIONS, ConsoleSessions
from broker.http.access.users import ProvenUser
from broker.http.request_queue import RequestQueue
from host.http import HttpError, HttpRequest
from tests.harness.http.support import operated


@pytest.fixture
def clock():
    made = SimpleNamespace(ms=0, monotonic_ms=lambda: made.ms)
    return made


def begin(sessions, name, **fields):
    """Return a request in a new session."""
    headers = Message()
    headers["Klamm-Session"], cookie = sessions.begin(ProvenUser(name, **fields), False)
    headers["Cookie"] = cookie.partition(";")[0]
    return HttpRequest("GET", "/", {}, headers, b"")


def test_a_session_ends_at_its_timeout_or_with_its_token(clock):
    sessions = ConsoleSessions(clock, Random(0), 1000)
    requests = [begin(sessions, "ann", lifetime_ms=each) for each in (500, None, 5000)]
    for clock.ms, left in (499, 3), (500, 2), (999, 2), (1000, 0):
        assert sum(bool(sessions.user(each)) for each in requests) == left


def test_sessions_are_bounded_and_a_user_displaces_their_own_first(clock):
    sessions = ConsoleSessions(clock, Random(0), 1000)
    requests = [begin(sessions, "bo"), *(begin(sessions, "ann") for _ in range(99))]
    assert sessions.user(requests[0])
    assert sum(bool(sessions.user(each)) for each in requests) == 1 + MAX_FOR_A_USER
    requests += [begin(sessions, f"user {n}") for n in range(MAX_SESSIONS)]
    assert sum(bool(sessions.user(each)) for each in requests) == MAX_SESSIONS


def passed(limit, attempts, secret="guess"):
    count = 0
    for address, user in attempts:
        try:
            limit.charge(LoginAttempt(address, user, secret))
            count += 1
        except HttpError as error:
            assert (error.status, "Retry-After" in error.headers) == (429, True)  # noqa: PT017
    return count


def test_guesses_are_limited_for_a_name_and_for_an_address(clock):
    limit, (burst, cost_ms) = GuessLimit(clock, Random(0)), FOR_A_NAME
    assert passed(limit, [(f"2001:db8::{n}", "ann") for n in range(99)]) == burst
    clock.ms += 3 * cost_ms
    assert passed(limit, [("2001:db8::1", "ann")] * 99) == 3
    assert passed(limit, [("192.0.2.1", f"user {n}") for n in range(999)]) == FOR_AN_ADDRESS[0]


def test_a_success_does_not_pay_for_a_failure(clock):
    limit, guesses = GuessLimit(clock, Random(0)), 0
    for _ in range(50):
        if passed(limit, [("192.0.2.1", "ann")]):
            limit.refund(LoginAttempt("192.0.2.1", "ann", "guess"))
        guesses += passed(limit, [("192.0.2.1", "ann")])
    assert guesses == FOR_A_NAME[0]


def test_a_password_that_has_worked_passes_a_neighbours_guesses_but_cannot_be_guessed(clock):
    limit, ann, right = GuessLimit(clock, Random(0)), [("192.0.2.1", "ann")], "right"
    limit.refund(LoginAttempt(*ann[0], right))
    passed(limit, [("192.0.2.1", f"user {n}") for n in range(999)])
    for _ in range(50):
        assert passed(limit, ann, right)
        limit.refund(LoginAttempt(*ann[0], right))
    assert not passed(limit, [("192.0.2.1", "bo")], right)
    assert not passed(limit, ann * FOR_A_NAME[0])
    assert not passed(limit, ann, right)


def test_an_expired_token_does_not_lock_out_other_tokens(clock):
    limit, by_token = GuessLimit(clock, Random(0)), [("192.0.2.1", None)]
    assert passed(limit, by_token * 99, "expired") == FOR_A_NAME[0]
    assert passed(limit, by_token, "fresh")


def test_a_full_queue_refuses_at_once_and_recovers():
    async def scenario():
        queue, done = RequestQueue("searches", running=1, waiting=1), asyncio.Event()

        async def search():
            async with queue.turn():
                await done.wait()

        under_way = asyncio.gather(search(), search())
        await asyncio.sleep(0)
        with pytest.raises(HttpError, match="Too many searches"):
            await search()
        done.set()
        await under_way
        await search()

    asyncio.run(scenario())


def test_slow_requests_leave_the_other_pages_their_turns(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(13) as pool:
        registry = f"http://127.0.0.1:{silent.getsockname()[1]}"
        port = operated(tmp_path, {"http.schema.registry.url": registry})
        with port.broker:
            slow = [pool.submit(port.get, "/api/schemas") for _ in range(13)]
            next(each for each in as_completed(slow) if "Too many" in each.result().text)
            assert port.api("topics")["total"] == 0
            assert sum(not each.done() for each in slow) > 6
            silent.close()
