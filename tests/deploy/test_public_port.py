"""What the public port refuses, from a server that each test starts on loopback."""

import socket
import ssl
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from flwr.app import Message, RecordDict
from flwr.proto.fleet_pb2 import PullMessagesRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from websockets.exceptions import ConnectionClosed

from wearfair.client import connection
from wearfair.client.connection import credentials, dial
from wearfair.errors import UserError
from wearfair.study import protocol
from wearfair.study.certificates import make_certificates, make_node_key
from wearfair.sums.task import HELLO


@pytest.fixture
def kit(site):
    return site.enroll("ada")


@pytest.fixture
def post(site, fleet, kit):
    trust = ssl.create_default_context(cafile=kit.authority)
    with httpx.Client(base_url=f"https://{kit.address}", verify=trust, trust_env=False) as client:

        def send(path="/v1/fleet/pull-messages", node=None, headers=None, **options):
            body = PullMessagesRequest(node=Node(node_id=node or site.node("ada"))).SerializeToString()
            return client.post(
                path, headers=credentials(kit) | (headers or {}), **({"content": body} | options)
            )

        yield send


def closing_frame(site, kit, send=None, after_a_question=False):
    async def converse():
        async with dial(kit) as line:
            try:
                if after_a_question:
                    await line.recv()
                if send:
                    await line.send(send)
                await line.recv()
            except ConnectionClosed as closed:
                return closed.rcvd

    return site.background(converse())


def test_an_enrolled_key_is_served(post):
    assert post().status_code == 200


def test_an_unknown_key_is_refused(site, kit, post):
    kit.key_file.write_bytes(make_node_key().private)
    assert post().status_code == 401
    with pytest.raises(UserError, match="not enrolled"):
        site.join("ada").result(30)
    assert [entry["reason"] for entry in site.audited("refuse")] == [
        "This key is not enrolled in the study."
    ] * 2


def test_a_revoked_key_is_cut_off_and_refused(site, fleet, post):
    daemon = site.join("ada")
    site.until(fleet.get_node_ids)
    site.study.revoke("ada")
    assert post().status_code == 401
    assert fleet.get_node_ids() == []
    with pytest.raises(UserError, match="revoked"):
        daemon.result(30)
    with pytest.raises(UserError, match="revoked"):
        site.join("ada").result(30)


def test_a_public_key_alone_neither_gets_in_nor_speaks_for_another_node(site, post):
    other = credentials(site.enroll("bob"))
    assert (
        post(headers={protocol.KEY_HEADER: other[protocol.KEY_HEADER]}, node=site.node("bob")).status_code
        == 401
    )
    assert post(node=site.node("bob")).status_code == 401


def test_no_route_of_flower_but_the_fleet_s_exists(post):
    others = [path for _, path in PROTOBUF_REQUEST_TYPES if not path.startswith(protocol.FLEET)]
    assert "/v1/control/start-run" in others
    unlisted = ["/docs", "/health", "/v1/fleet/register-node", "/v1/fleet/%2e%2e/control/start-run"]
    assert {post(path).status_code for path in others + unlisted} == {404}


def test_an_oversized_request_is_refused(site, post):
    chunks = (bytes(2**20) for _ in range(protocol.MAX_MESSAGE // 2**20 + 1))
    for body in (bytes(protocol.MAX_MESSAGE + 1), chunks):
        with suppress(httpx.TransportError):  # the server may hang up before the rest is sent
            assert post(content=body).status_code == 413
    assert [entry["reason"] for entry in site.audited("refuse")] == ["A message may have 16777216 bytes."] * 2
    assert post().status_code == 200


def test_an_oversized_reply_is_refused(site, fleet, kit):
    closing_frame(site, kit, bytes(protocol.MAX_MESSAGE + 1), after_a_question=True)
    [node] = site.until(fleet.get_node_ids)
    [reply] = fleet.send_and_receive([Message(RecordDict(), node, HELLO)], timeout=30)
    assert reply.has_error()
    assert site.until(lambda: site.audited("refuse"))[0]["reason"] == "ada sent an oversized message."


def test_a_malformed_reply_is_an_error(site, fleet, kit, post):
    assert post(content=b"\xff\xff\xff").status_code == 400
    closing_frame(site, kit, b"\xff\xff\xff", after_a_question=True)
    [node] = site.until(fleet.get_node_ids)
    [reply] = fleet.send_and_receive([Message(RecordDict(), node, HELLO)], timeout=30)
    assert (reply.error.reason, reply.metadata.src_node_id) == ("malformed reply", node)


def test_a_daemon_may_only_answer(site, fleet, kit):
    assert closing_frame(site, kit, b"unasked").result(30).reason == "Nothing was asked."


def test_a_node_that_asks_too_often_is_slowed_and_others_are_not(site, post, monkeypatch):
    class Frozen:
        time = staticmethod(lambda: 1000.0)

    monkeypatch.setattr("limits.storage.memory.time", Frozen)
    statuses = [post().status_code for _ in range(205)]
    assert statuses[:199] == [200] * 199
    assert statuses[201:] == [429] * 4
    assert post(headers=credentials(site.enroll("bob")), node=site.node("bob")).status_code == 200


def test_a_connection_that_asks_nothing_is_closed_and_a_daemon_s_is_not(site, fleet, kit, monkeypatch):
    monkeypatch.setattr("wearfair.server.serving.FIRST_REQUEST", 1.0)
    daemon = closing_frame(site, kit)
    site.until(fleet.get_node_ids)
    trust = ssl.create_default_context(cafile=kit.authority)
    plain = socket.create_connection(("127.0.0.1", site.study.settings.port), timeout=10)
    with trust.wrap_socket(plain, server_hostname="127.0.0.1") as idle:
        assert idle.recv(1) == b""
    assert not daemon.done()


@pytest.mark.parametrize(("minutes", "status"), [(4, 200), (-4, 200), (6, 400), (-6, 400)])
def test_a_clock_may_be_five_minutes_off(post, monkeypatch, minutes, status):
    class Skewed:
        now = staticmethod(lambda _: datetime.now(UTC) + timedelta(minutes=minutes))

    monkeypatch.setattr(connection, "datetime", Skewed)
    assert post().status_code == status


def test_a_kit_with_another_schema_is_told_so(site, fleet, kit):
    kit.schema = kit.schema.model_copy(update={"features": ("steps", "pulse")})
    assert "schema differs" in closing_frame(site, kit).result(30).reason


def test_a_daemon_trusts_only_its_own_study_s_server(site, fleet, kit):
    kit.authority.write_bytes(make_certificates("127.0.0.1").authority)
    with pytest.raises(ssl.SSLCertVerificationError):
        closing_frame(site, kit).result(30)


def test_a_second_connection_with_one_kit_replaces_the_first(site, fleet, kit):
    first = closing_frame(site, kit)
    [node] = site.until(fleet.get_node_ids)
    site.join("ada")
    assert "Another process" in first.result(30).reason
    [reply] = fleet.send_and_receive([Message(RecordDict(), node, HELLO)], timeout=30)
    assert reply.content["participants"]["training"] == 1
