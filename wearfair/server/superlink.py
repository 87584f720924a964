"""Flower's SuperLink inside this process. No other module of a deployed server uses Flower's private API.

Its state is in memory: the register says who may connect, and the journal how far the run has come.
"""

import hashlib
import threading
from collections.abc import Callable, Container
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

from flwr.app import Error, Message
from flwr.app.message import remove_content_from_message
from flwr.cli.build import build_fab_from_disk
from flwr.cli.config_utils import get_fab_metadata
from flwr.common import constant
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as Frame
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate.in_memory_linkstate import InMemoryLinkState
from flwr.supercore.constant import FLWR_IN_MEMORY_DB_NAME, NOOP_FEDERATION_ID, NodeStatus, TaskType
from flwr.supercore.error import FlowerError
from flwr.supercore.error.catalog import API_ERROR_MAP
from flwr.supercore.fab import Fab
from flwr.supercore.inflatable import inflatable_object as objects
from flwr.supercore.inflatable.inflatable_utils import inflate_object_from_contents
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.supercore.run import Run as Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.auth_plugin import NoOpControlAuthnPlugin
from flwr.superlink.cli.flower_superlink import SuperLinkLifespan
from flwr.superlink.config_loader import (
    SuperLinkLifespanConfig,
    get_federation_manager,
    get_objectstore_linkstate_factories,
)
from flwr.superlink.main import create_app
from flwr.superlink.servicer.fleet import fleet_handlers
from google.protobuf.message import DecodeError

from wearfair.study.protocol import FLEET, MAX_MESSAGE

ROUTES = (
    "activate-node",
    "deactivate-node",
    "send-node-heartbeat",
    "pull-messages",
    "push-messages",
    "get-run",
    "get-fab",
    "push-object",
    "pull-object",
    "confirm-message-received",
)
"""The fleet routes of a stock SuperNode, less the two by which it would register and unregister itself."""

Ask = Callable[[Message], Future[Message]]


class RequestRefused(Exception):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class SuperLink:
    def __init__(self, bundle: Path, authority: Path, control_port: int = 0) -> None:
        """Opens a run of the Flower app in `bundle`. Given a port, `control` is Flower's unguarded API."""
        if control_port:
            self.control = create_app(_configuration(authority, control_port), SuperLinkLifespan)
            states = self.control.state.linkstate_factory
        else:  # building the API is slow
            _, states = get_objectstore_linkstate_factories(FLWR_IN_MEMORY_DB_NAME, get_federation_manager())
        self._state = cast(InMemoryLinkState, states.state())
        self._asked: dict[str, tuple[Message, Future[Message]]] = {}
        self._uploaded: dict[int, int] = {}
        self._lock = threading.RLock()
        self.run = self._open_run(build_fab_from_disk(bundle))

    def _open_run(self, bundle: bytes) -> Run:
        state = self._state
        digest = state.store_fab(Fab(hashlib.sha256(bundle).hexdigest(), bundle, {}))
        name, version = get_fab_metadata(bundle)
        owner = constant.NOOP_FLWR_AID
        run_id = state.create_run(
            name, version, digest, {}, NOOP_FEDERATION_ID, None, owner, TaskType.SERVER_APP
        )
        task = cast(int, state.get_run_info(run_ids=[run_id])[0].primary_task_id)
        state.claim_task(task)
        state.activate_task(task)
        del state.task_token_store[task]  # this process runs the task itself, so it owes no heartbeats
        TaskIdentity.run_id, TaskIdentity.task_id, TaskIdentity.node_id = (
            run_id,
            task,
            constant.SUPERLINK_NODE_ID,
        )
        return state.get_run_info(run_ids=[run_id])[0]

    def admit(self, keys: dict[str, int]) -> None:
        """From now on the nodes are exactly these, given as public key and node id."""
        with self._state.lock:
            nodes = self._state.nodes
            for gone in nodes.keys() - keys.values():
                del nodes[gone]
            for key, node in keys.items():
                owner, status = constant.NOOP_FLWR_AID, NodeStatus.REGISTERED
                nodes.setdefault(
                    node, NodeInfo(node_id=node, owner_aid=owner, status=status, public_key=key.encode())
                )
            self._state.node_public_key_to_node_id = {key.encode(): node for key, node in keys.items()}

    def online(self) -> set[int]:
        return self._state.get_nodes(self.run.run_id)

    def hold_online(self, node: int) -> None:
        self._state.acknowledge_node_heartbeat(node, 1e9)

    def drop(self, node: int) -> None:
        """Take a node offline, and give up on what it was asked."""
        self._state.deactivate_node(node)
        self.settle()

    def ask(self, message: Message) -> Future[Message]:
        """Leave a message for a stock SuperNode."""
        reply = Future[Message]()
        with self._lock:
            self._state.store_message_ins(self._scatter(message))
            self._asked[message.metadata.message_id] = message, reply
        return reply

    def settle(self) -> None:
        """Hand over the replies of stock SuperNodes that are complete, and forget what none will answer."""
        with self._lock:
            online = self.online() if self._asked else set()
            for asked, (message, future) in list(self._asked.items()):
                answer = self._state.message_ins_id_to_message_res_id.get(asked, "")
                try:
                    if reply := self._gather(answer):
                        resolve(future, _as_reply(reply, message))
                except (ValueError, KeyError, TypeError, IndexError, DecodeError):
                    resolve(future, failure(message, "malformed reply"))
                if message.metadata.dst_node_id not in online:
                    resolve(future, failure(message, "the node went offline"))
                if future.done():
                    del self._asked[asked]
                    self._state.delete_messages({asked})
                    self._state.object_store.delete(asked)
                    self._state.object_store.delete(answer)

    def relay(self, daemons: Container[int], ask: Ask) -> None:
        """Pass the messages of runs that `flwr run` started on to daemons, which do not poll for them."""
        with self._state.lock:
            waiting = [
                m.metadata for m in self._state.message_ins_store.values() if not m.metadata.delivered_at
            ]
        for head in waiting:
            if head.dst_node_id in daemons and (message := self._gather(head.message_id)):
                head.delivered_at = "relayed"
                self._state.object_store.delete(head.message_id)
                set_id(message, head.message_id)
                ask(message).add_done_callback(
                    lambda reply: self._state.store_message_res(self._scatter(reply.result()))
                )

    def call(self, route: str, node: int, body: bytes) -> bytes:
        """Answer a request that the stock SuperNode `node` has made, by Flower's own handler."""
        handle = partial(getattr(fleet_handlers, route.replace("-", "_")), state=self._state)
        if route in ("pull-messages", "confirm-message-received"):
            handle = partial(handle, store=self._state.object_store)
        try:
            request = PROTOBUF_REQUEST_TYPES["POST", FLEET + route].FromString(body)
            self._vet(route, node, request)
            response: bytes = handle(request).SerializeToString()
        except FlowerError as error:
            known = API_ERROR_MAP[error.code]
            raise RequestRefused(known.http_status_code, known.public_message) from None
        except KeyError:
            raise RequestRefused(403, "That run has ended.") from None
        except (DecodeError, ValueError, IndexError):
            raise RequestRefused(400, "The request is malformed.") from None
        if route == "push-object":
            self.settle()
        return response

    def _vet(self, route: str, node: int, request: Any) -> None:
        if route == "activate-node":
            speakers = [self._state.get_node_id_by_public_key(request.public_key)]
        else:
            speakers = [request.node_id if route == "deactivate-node" else request.node.node_id]
        if route == "push-messages":
            speakers += [message.metadata.src_node_id for message in request.messages_list]
        if any(speaker != node for speaker in speakers):
            raise RequestRefused(401, "A node may speak only for itself.")

        if route == "activate-node":
            self.drop(node)  # Flower alone refuses a restarted node until its last heartbeat has expired
        elif route == "pull-messages":  # and overlooks one that outlived the server until its next heartbeat
            self._state.acknowledge_node_heartbeat(node, constant.HEARTBEAT_DEFAULT_INTERVAL)
        elif route == "push-messages":
            self._uploaded[node] = 0
        elif route == "push-object":
            self._uploaded[node] = self._uploaded.get(node, 0) + len(request.object_content)
            if self._uploaded[node] > MAX_MESSAGE:
                raise RequestRefused(413, f"A message may have {MAX_MESSAGE} bytes.")

    def _scatter(self, message: Message) -> Message:
        """Put a message's parts in the object store, and return its envelope."""
        store = self._state.object_store
        with objects.no_object_id_recompute():
            set_id(message, message.object_id)
            store.preregister(message.metadata.run_id, objects.get_object_tree(message))
            for name, part in objects.get_all_nested_objects(message).items():
                store.put(name, part.deflate())
        return remove_content_from_message(message)

    def _gather(self, message_id: str) -> Message | None:
        """The message, if all its parts have reached the object store."""
        store = self._state.object_store
        if message_id not in store:
            return None
        tree = objects.iterate_object_tree(store.get_object_tree(message_id))
        parts = {part.object_id: store.get(part.object_id) or b"" for part in tree}
        if not all(parts.values()):
            return None
        if not isinstance(message := inflate_object_from_contents(message_id, parts), Message):
            raise TypeError("not a message")
        return message


def encode(message: Message) -> bytes:
    return cast(bytes, message_to_proto(message).SerializeToString())


def decode_reply(frame: bytes, message: Message) -> Message:
    try:
        return _as_reply(message_from_proto(Frame.FromString(frame)), message)
    except (DecodeError, ValueError, TypeError, KeyError):
        return failure(message, "malformed reply")


def set_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def failure(message: Message, reason: str) -> Message:
    return Message(Error(constant.ErrorCode.NODE_UNAVAILABLE, reason), reply_to=message)


def resolve(future: Future[Message], reply: Message) -> None:
    with suppress(InvalidStateError):  # whoever asked has stopped waiting, or already has an answer
        future.set_result(reply)


def _as_reply(claimed: Message, message: Message) -> Message:
    """Who replies, to what and when is for the server to say. Only the content is the node's."""
    if claimed.has_error():
        return Message(claimed.error, reply_to=message)
    return Message(claimed.content, reply_to=message)


def _configuration(authority: Path, port: int) -> SuperLinkLifespanConfig:
    return SuperLinkLifespanConfig(
        host="127.0.0.1",
        port=port,
        insecure=False,
        certificates=(authority.read_bytes(), b"", b""),  # only tells Flower's children to use TLS
        ssl_ca_certfile=str(authority),
        enable_supernode_auth=True,
        database=FLWR_IN_MEMORY_DB_NAME,
        isolation=constant.ISOLATION_MODE_SUBPROCESS,
        runtime_dependency_install=False,
        authn_plugin=NoOpControlAuthnPlugin(),
        fleet_api_type=constant.TRANSPORT_TYPE_GRPC_RERE,
        control_address="",
        simulation=False,
        enable_event_log=False,
        ssl_certfile=None,
        ssl_keyfile=None,
        health_server_address=None,
        superexec_auth_secret=None,
        event_log_plugin=None,
        fleet_event_log_plugin=None,
        artifact_provider=None,
        fleet_api_address=None,
    )
