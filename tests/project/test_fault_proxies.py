"""A cut holds back what it says, and nothing else."""

import select
import socket

import pytest

from protocol.messages.metadata import MetadataRequest
from protocol.messages.transactions import EndTxnRequest
from tests.harness.faults.links import Links
from tests.harness.waiting import eventually
from tests.harness.wire import Wire

REPLY = b"\0\0\0\2ok"


@pytest.fixture
def connected():
    """The links, a client called `near`, and the server `far`'s side of its connection."""
    with socket.create_server(("127.0.0.1", 0)) as server, Links() as links:
        address = links.proxy("far", server.getsockname()[1])
        with Wire(address, client_id="near") as near:
            near.socket.sendall(first := near.frame(MetadataRequest(topics=[])))
            with server.accept()[0] as far:
                assert far.recv(len(first), socket.MSG_WAITALL) == first
                yield links, near, far


def test_a_one_way_cut_holds_frames_until_it_heals(connected):
    links, near, far = connected
    links.cut([("near", "far")])
    near.socket.sendall(request := near.frame(MetadataRequest(topics=[])))
    far.sendall(REPLY)
    assert near.receive_frame() == b"ok"
    assert select.select([far], [], [], 0.1)[0] == []
    links.cut([("far", "near")])
    assert far.recv(len(request), socket.MSG_WAITALL) == request


def test_what_a_closed_client_sent_arrives_late_except_for_its_end_txn(connected):
    links, near, far = connected
    links.cut([("near", "far")])
    near.socket.sendall(request := near.frame(MetadataRequest(topics=[])))
    near.send(EndTxnRequest(transactional_id="id", producer_id=1, producer_epoch=0, committed=True))
    near.close()
    eventually(lambda: any(end.is_lost for end in list(links.ends)))
    links.cut([])
    assert far.recv(1000, socket.MSG_WAITALL) == request
