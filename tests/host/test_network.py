import asyncio
import errno
import os
import socket
import sys
from contextlib import asynccontextmanager

import pytest

from host.network import Address
from host.real import system
from tests.harness.host.tools import CONTENT, LOOPBACK, End, evict, filled, mixed_parts, until


@asynccontextmanager
async def connected(host):
    server, client = End(), End()
    listener = await host.network.listen(LOOPBACK)
    await host.network.connect(listener.address, client.attach)
    listener.start(server.attach)
    await until(lambda: server.channel)
    listener.close()
    try:
        yield server, client
    finally:
        server.channel.close()
        client.channel.close()


def broken(*_):
    raise RuntimeError("a bug")


def test_a_small_reply_leaves_at_once(run):
    async def scenario(host):
        async with connected(host) as (server, client):
            assert server.channel.peer == client.channel.local
            server.channel.send([bytearray(b"hello")])
            assert server.channel.backlog_bytes == 0
            await client.expect(b"hello")
            assert server.drains == 0

    run(scenario)


def congestion_control(sock):
    return sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_CONGESTION, 16).rstrip(b"\0")


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the choice.")
def test_only_loopback_has_a_congestion_control_of_klamms_choice(run):
    async def scenario(host):
        async with connected(host) as ends:
            assert [congestion_control(end.channel._socket) for end in ends] == [b"reno"] * 2

    run(scenario)
    for host in ("0.0.0.0", "::", "192.0.2.1"):
        with socket.socket() as sock:
            the_machines = congestion_control(sock)
            system.stop_pacing_on_loopback(sock, host)
            assert congestion_control(sock) == the_machines


def test_a_backlog_waits_for_a_paused_reader_and_then_drains_once(run):
    async def scenario(host):
        async with connected(host) as (server, client):
            client.channel.pause_reading()
            server.channel.send([bytearray(CONTENT)])
            backlog = server.channel.backlog_bytes
            assert 0 < backlog < len(CONTENT)
            server.channel.send([bytearray(b"last")])
            assert server.channel.backlog_bytes == backlog + 4
            client.channel.send([b"reads go on"])
            await server.expect(b"reads go on")
            assert (client.data, server.drains) == (b"", 0)
            client.channel.resume_reading()
            await client.expect(CONTENT + b"last")
            assert (server.channel.backlog_bytes, server.drains) == (0, 1)

    run(scenario)


@pytest.mark.parametrize("cold", [False, True], ids=["cached", "cold"])
def test_buffers_and_regions_of_every_size_arrive_in_order(run, tmp_path, cold):
    async def scenario(host):
        file = filled(host.disk, tmp_path / "log")
        if cold:
            await evict(file)
        lengths = [0, 1, 500, 32_767, 32_768, 300_000] * 20 + [5 << 20] * 2 + [9] * 1500
        parts, expected = mixed_parts(file, lengths)
        async with connected(host) as (server, client):
            server.channel.send(parts[:1000])
            server.channel.send(parts[1000:])
            await client.expect(expected)
            assert server.channel.backlog_bytes == 0

    run(scenario)


def test_a_slow_reader_gets_a_removed_file_by_sendfile(run, tmp_path, monkeypatch):
    counts, sendfile = [], os.sendfile
    monkeypatch.setattr(os, "sendfile", lambda *args: counts.append(sendfile(*args)) or counts[-1])

    async def scenario(host):
        file = filled(host.disk, tmp_path / "log")
        async with connected(host) as (server, client):
            client.channel.pause_reading()
            server.channel.send([b"head", file.region(0, len(CONTENT)), b"tail"])
            assert server.channel.backlog_bytes > 0
            file.close()
            host.disk.remove(file.path)
            client.channel.resume_reading()
            await client.expect(b"head" + CONTENT + b"tail")
            assert (sum(counts), server.drains) == (len(CONTENT), 1)

    run(scenario)


def test_truncation_under_a_region_closes_the_connection(run, tmp_path):
    async def scenario(host):
        file = filled(host.disk, tmp_path / "log")
        async with connected(host) as (server, client):
            client.channel.pause_reading()
            server.channel.send([file.region(0, len(CONTENT))])
            file.truncate(20 << 20)
            file.write(20 << 20, bytes(4 << 20))
            client.channel.resume_reading()
            await until(lambda: server.closings and client.closings)
            assert [error.errno for error in server.closings] == [errno.ESTALE]
            assert len(client.data) < 20 << 20

    run(scenario)


@pytest.mark.parametrize("length", [100, 100_000])
def test_a_region_past_the_end_of_its_file_closes_the_connection(run, tmp_path, length):
    async def scenario(host):
        file = filled(host.disk, tmp_path / "log", b"short")
        async with connected(host) as (server, _):
            server.channel.send([file.region(0, length)])
            await until(lambda: server.closings)
            assert [error.errno for error in server.closings] == [errno.EIO]

    run(scenario)


def test_each_end_hears_of_a_close_once_and_not_from_inside_the_call(run):
    async def scenario(host):
        async with connected(host) as (server, client):
            server.channel.close()
            server.channel.close()
            server.channel.send([b"too late"])
            assert server.closings == []
            await until(lambda: client.closings)
            assert (server.closings, client.closings, client.data) == ([None], [None], b"")

    run(scenario)


def test_a_peer_that_leaves_during_a_backlog_ends_the_connection(run):
    async def scenario(host):
        async with connected(host) as (server, client):
            server.channel.pause_reading()
            server.channel.send([CONTENT])
            client.channel.close()
            await until(lambda: server.closings)
            assert isinstance(server.closings[0], OSError)
            assert server.drains == 0

    run(scenario)


@pytest.mark.parametrize("callback", ["receive_buffer", "received", "drained"])
def test_a_receiver_that_raises_is_reported_and_loses_its_connection(run, callback):
    async def scenario(host):
        faults = []
        host.tasks.on_fault = faults.append
        async with connected(host) as (server, client):
            setattr(server, callback, broken)
            server.channel.send([CONTENT])
            client.channel.send([b"x"])
            await until(lambda: server.closings and client.closings)
            assert list(map(str, faults)) == ["a bug"]

    run(scenario)


def test_a_fault_while_accepting_is_reported_and_closes_that_connection(run):
    async def scenario(host):
        faults, client = [], End()
        host.tasks.on_fault = faults.append
        listener = await host.network.listen(LOOPBACK)
        listener.start(broken)
        await host.network.connect(listener.address, client.attach)
        await until(lambda: client.closings)
        listener.close()
        assert list(map(str, faults)) == ["a bug"]

    run(scenario)


def test_a_taken_port_is_refused(run):
    async def scenario(host):
        listener = await host.network.listen(LOOPBACK)
        with pytest.raises(OSError, match="in use"):
            await host.network.listen(listener.address)
        listener.close()

    run(scenario)


def test_connecting_to_a_port_that_does_not_listen_raises(run):
    async def scenario(host):
        with socket.socket() as bound:
            bound.bind(LOOPBACK)
            connecting = host.network.connect(Address(*bound.getsockname()), End().attach)
            with pytest.raises((ConnectionRefusedError, TimeoutError)):  # macOS stays silent
                await asyncio.wait_for(connecting, 2)

    run(scenario)
