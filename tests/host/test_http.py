"""The HTTP server under the REST API, spoken to byte by byte."""

import asyncio
import os
import select
import socket
import sys
from contextlib import ExitStack
from email.message import Message
from itertools import chain

import pytest

from host.http import HttpError, HttpRequest, HttpResponse
from host.network import Address
from host.real.http.access import HttpAccessPolicy
from host.real.http.local_peers import peer_user
from host.real.http.places import ConnectionPlaces
from host.real.http.server import HttpServer

POST = b"POST / HTTP/1.1\r\nConnection: close\r\n"
CHUNKED = POST + b"Transfer-Encoding: chunked\r\n\r\n"


async def echo(request):
    return HttpResponse(200, request.body or str(1 / len(request.query)).encode())


def with_server(scenario, **limits):
    async def main():
        server = HttpServer(Address("127.0.0.1", 0), echo, max_body_bytes=10, **limits)
        try:
            return await scenario(lambda: asyncio.open_connection(*server.address))
        finally:
            server.close()

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("sent", "status", "ending"),
    [
        (POST + b"Content-Length: 2\r\n\r\nab", 200, b"ab"),
        (CHUNKED + b"2\r\nab\r\n1;x\r\nc\r\n0\r\n\r\n", 200, b"abc"),
        (b"GET /?a=1 HTTP/1.1\r\n\r\nGET /?a=1&b=2 HTTP/1.0\r\n\r\n", 200, b"0.5"),
        (CHUNKED + b"6\r\nabcdef\r\n6\r\n", 413, b"at most.\n"),
        (POST + b"Content-Length: 11\r\nExpect: 100-continue\r\n\r\n", 413, b"at most.\n"),
        (POST + b"Content-Length: -1\r\n\r\n", 400, b"number.\n"),
        (POST + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\nab", 400, b"number.\n"),
        (POST + b"Content-Length: 3\r\n\r\nab", 400, b"cut short.\n"),
        pytest.param(POST + b"A: %b\r\n" % (b"a" * 9000) * 20, 431, b"bytes.\n", id="headers"),
        pytest.param(b"GET /?%b HTTP/1.0\r\n\r\n" % (b"a=1&" * 1000), 400, b"most.\n", id="query"),
        (b"\x16\x03\x01 nonsense\r\n", 400, b"\n"),
        (POST + b"\r\n", 500, b"has the cause.\n"),
    ],
)
def test_a_request_gets_its_answer(sent, status, ending):
    async def scenario(connect):
        reader, writer = await connect()
        writer.write(sent)
        writer.write_eof()
        return await reader.read()

    answer = with_server(scenario)
    assert answer.startswith(b"HTTP/1.1 %d " % status)
    assert answer.endswith(ending)


def test_only_so_many_large_bodies_are_read_at_once():
    async def scenario(connect):
        answers = []
        for request in CHUNKED + b"1\r\na\r\n0\r\n\r\n", POST + b"Content-Length: 1\r\n\r\na":
            reader, writer = await connect()
            writer.write(request)
            answers.append(await reader.readline())
        return [int(answer.split()[1]) for answer in answers]

    assert with_server(scenario, max_large_bodies=0, timeout_s=0.5) == [503, 200]
    assert with_server(scenario, max_large_bodies=1) == [200, 200]


def test_a_client_that_dribbles_loses_its_place():
    async def scenario(connect):
        slow, dribble = await connect()
        dribble.write(b"GET /")
        ended = asyncio.gather(slow.read(), return_exceptions=True)
        async with asyncio.timeout(30):
            while not (await asyncio.wait([ended], timeout=0.05))[0]:
                dribble.write(b"a")

    with_server(scenario, timeout_s=1)


def test_at_the_limit_the_longest_wait_of_the_peer_with_the_most_ends():
    places, pairs = ConnectionPlaces(4), [socket.socketpair() for _ in range(5)]
    for (ours, _), peer in zip(pairs[:4], "abbb", strict=True):
        assert places.admit(ours, peer)
    with places.handling(pairs[1][0]):
        assert places.admit(pairs[4][0], "c")
    assert select.select([theirs for _, theirs in pairs], [], [], 0)[0] == [pairs[2][1]]
    with pytest.raises(ConnectionAbortedError), places.handling(pairs[2][0]):
        pass
    with ExitStack() as handled:
        for index in 0, 1, 3, 4:
            handled.enter_context(places.handling(pairs[index][0]))
        assert not places.admit(pairs[2][0], "d")
    for each in chain(*pairs):
        each.close()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who owns a socket")
@pytest.mark.parametrize("host", ["127.0.0.1", "::ffff:127.0.0.1"])
def test_without_a_password_only_the_servers_own_user_may_call(host):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        caller = socket.create_connection((host, listener.getsockname()[1]))
        with listener.accept()[0] as connection:
            own = peer_user(connection)
            caller.close()
            departed = peer_user(connection)
    assert (own, departed) == (os.geteuid(), None)
    headers, gate = Message(), HttpAccessPolicy("admin", None)
    headers["Host"] = "localhost"
    gate.check(HttpRequest("GET", "/", {}, headers, b"", own))
    for stranger in own + 1, departed:
        with pytest.raises(HttpError, match="only root and the user"):
            gate.check(HttpRequest("GET", "/", {}, headers, b"", stranger))
