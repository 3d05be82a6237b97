"""Both ends of Flower's Fleet API, without the parts of Flower that deliver and run code.

The server mounts the SuperLink's fleet routes and nothing else, so it has no API by which a run could be
submitted. A node pulls messages and pushes replies, and has no way to ask for an app. A message's content
travels within it, which saves the round trips of Flower's object store.

This file alone uses Flower's internals. They are those of the release that `pyproject.toml` pins.
"""

import asyncio
import gc
import logging
import secrets
import socket
import ssl
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import httpx
import uvicorn
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import Depends, FastAPI, HTTPException, Request
from flwr.app import Metadata, RecordDict
from flwr.app.message import make_message
from flwr.common import constant
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.server.superlink.linkstate import InMemoryLinkState, LinkStateFactory
from flwr.supercore.constant import (
    FLEET_HTTP_PUBLIC_KEY_HEADER,
    FLWR_IN_MEMORY_DB_NAME,
    NOOP_FEDERATION_ID,
    TaskType,
)
from flwr.supercore.error import http_error_translator
from flwr.supercore.object_store import ObjectStoreFactory
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.federation import NoOpFederationManager
from flwr.superlink.routers.fleet.node_auth import NodeAuthMiddleware
from flwr.superlink.routers.fleet.router import router
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from feal.errors import FealError, InputError, clause

PATHS = frozenset(
    f"/v1/fleet/{name}"
    for name in ("activate-node", "deactivate-node", "send-node-heartbeat", "pull-messages", "push-messages")
)
HEARTBEAT = constant.HEARTBEAT_MIN_INTERVAL
"""A node counts as away once it has been silent for twice this many seconds."""
HOLD = 10.0
"""Seconds for which the server keeps a node's question for messages open, so that the node need not poll."""
MOST_BYTES = 2**31 - 2**24
"""The arrays that fit in one protobuf message."""
_TICK = 0.01
_LARGE = 1 << 22
_TTL = 1e9  # The sender withdraws a message itself, so clocks that differ cannot expire one.


class Hub:
    """The server's end. It knows each centre by the name under which its key is registered."""

    def __init__(self) -> None:
        logging.getLogger("flwr").addFilter(lambda record: "Unexpected" in record.getMessage())
        objects = ObjectStoreFactory(FLWR_IN_MEMORY_DB_NAME)
        self._factory = LinkStateFactory(FLWR_IN_MEMORY_DB_NAME, NoOpFederationManager(), objects)
        state = self._factory.state()
        assert isinstance(state, InMemoryLinkState)
        self._state, self._run = state, _endless_run(state)
        self._nodes: dict[str, int] = {}
        self._keys: dict[str, bytes] = {}
        self._due: set[int] = set()
        """The nodes for which a message is waiting."""
        self._closing = False

    def register(self, centres: Mapping[str, ec.EllipticCurvePublicKey]) -> None:
        """Admit these keys from now on, and no others."""
        keys = {name: public_key_to_bytes(key) for name, key in centres.items()}
        kept = {name: node for name, node in self._nodes.items() if keys.get(name) == self._keys[name]}
        with self._state.lock:
            for name in self._nodes.keys() - kept.keys():
                del self._state.node_public_key_to_node_id[self._keys[name]]
            owner = constant.NOOP_FLWR_AID, constant.NOOP_ACCOUNT_NAME
            new = {
                name: self._state.create_node(*owner, keys[name], HEARTBEAT) for name in keys - kept.keys()
            }
        self._nodes, self._keys = kept | new, keys

    def connected(self) -> dict[str, str]:
        """When each connected centre last connected."""
        return {name: since for name, node in self._nodes.items() if (since := self._since(node))}

    def exchange(
        self, contents: Mapping[str, RecordDict], limit: float, meanwhile: Callable[[list[str]], None]
    ) -> dict[str, RecordDict | str]:
        """Each centre's reply, or why it has none. `meanwhile` hears who is still awaited, and may raise."""
        deadline, began = time.monotonic() + limit, self.connected()
        replies: dict[str, RecordDict | str] = {n: "it is not connected" for n in contents if n not in began}
        try:
            waiting = {self._post(name, contents[name]): name for name in contents if name in began}
            while waiting and time.monotonic() < deadline:
                meanwhile(sorted(waiting.values()))
                time.sleep(_TICK)
                for reply in self._state.get_message_res(set(waiting), self._run):
                    name = waiting.pop(reply.metadata.reply_to_message_id)
                    replies[name] = "its connection broke" if reply.has_error() else reply.content
                # A node that connects anew has lost the request that it held, and Flower tells nobody.
                now = self.connected()
                replies |= {n: "its connection broke" for n in waiting.values() if now.get(n) != began[n]}
                waiting = {sent: name for sent, name in waiting.items() if name not in replies}
        finally:
            self._due.clear()
            self._state.cleanup_run(self._run)
        _release(*contents.values(), *replies.values())
        return {name: replies.get(name, f"no reply came within {limit:g} s") for name in contents}

    @contextmanager
    def listening(self, host: str, port: int, certificate: Path, key: Path) -> Iterator[None]:
        """Serve the fleet's paths over TLS, from a thread."""
        config = uvicorn.Config(
            self._app(),
            ssl_certfile=certificate,
            ssl_keyfile=key,
            proxy_headers=False,
            server_header=False,
            ws="none",
            lifespan="off",
            log_level="error",
            timeout_keep_alive=6 * HEARTBEAT,
            timeout_graceful_shutdown=1,
        )
        try:
            config.load()
        except OSError as error:
            raise InputError(
                f"{certificate} and {key.name} cannot be used: {clause(error)}. "
                "`feal centre keys renew` makes new ones."
            ) from None
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            listener = socket.create_server((host, port), family=family)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {clause(error)}. Choose another --host or --port."
            ) from None
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closing = server.should_exit = True
            thread.join()

    def _app(self) -> ASGIApp:
        layers = [
            Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
            Middleware(ProtobufTranslationMiddleware),
            Middleware(NodeAuthMiddleware),
        ]
        fleet = FastAPI(openapi_url=None, middleware=layers)
        fleet.state.linkstate_factory = self._factory
        fleet.include_router(router, dependencies=[Depends(self._attend)])

        async def gate(scope: Scope, receive: Receive, send: Send) -> None:
            """Turn away all but registered keys on the fleet's paths, before any body is read."""
            known = {b64encode(key).decode() for key in self._keys.values()}
            app: ASGIApp = fleet
            if scope["method"] != "POST" or scope["raw_path"].decode("latin-1") not in PATHS:
                app = JSONResponse({"detail": "Not Found"}, httpx.codes.NOT_FOUND)
            elif Headers(scope=scope).get(FLEET_HTTP_PUBLIC_KEY_HEADER) not in known:
                app = JSONResponse({"detail": "This key is not registered"}, httpx.codes.FORBIDDEN)
            await app(scope, receive, send)

        return gate

    async def _attend(self, request: Request) -> None:
        """This runs between Flower's check of a node's signature and its handler."""
        match asked := request.state.protobuf_request:
            case fleet_pb2.PullMessagesRequest():
                await self._await_message(asked.node.node_id)
            case fleet_pb2.PushMessagesRequest():
                # Flower would take a node's word for who sent a message, and pass it on to other nodes.
                sent = [message.metadata for message in asked.messages_list]
                if not all(m.reply_to_message_id and m.src_node_id == asked.node.node_id for m in sent):
                    raise HTTPException(httpx.codes.FORBIDDEN, "A node sends only its own replies")

    async def _await_message(self, node: int) -> None:
        deadline, since = time.monotonic() + HOLD, self._since(node)
        while node not in self._due and not self._closing and time.monotonic() < deadline:
            await asyncio.sleep(2 * _TICK)
        # A question that is left over from an earlier connection would take the message with it.
        if not since or self._since(node) != since:
            raise HTTPException(httpx.codes.CONFLICT, "The node must connect anew")
        self._due.discard(node)

    def _since(self, node: int) -> str | None:
        (info,) = self._state.get_node_info(node_ids=[node])
        return info.last_activated_at if info.status == "online" else None

    def _post(self, name: str, content: RecordDict) -> str:
        require_size(content)
        node, sent = self._nodes[name], secrets.token_hex(32)
        metadata = Metadata(
            self._run, sent, constant.SUPERLINK_NODE_ID, node, "", "", time.time(), _TTL, "query"
        )
        self._state.object_store.preregister(self._run, ObjectTree(object_id=sent))
        self._state.store_message_ins(make_message(metadata, content))
        self._due.add(node)
        return sent


def _endless_run(state: InMemoryLinkState) -> int:
    """Flower carries messages only within a run. This one has no app, and lasts as long as the server."""
    run = state.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
    task = state.get_run_info(run_ids=[run])[0].primary_task_id
    assert task is not None
    state.claim_task(task)
    state.task_token_store.clear()  # A task with a token fails unless a process sends heartbeats for it.
    state.activate_task(task)
    return run


def _size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.array_records.values())


def _release(*contents: object) -> None:
    """The HTTP libraries hold bodies in cycles of references, and the collector counts objects, not bytes."""
    if any(isinstance(content, RecordDict) and _size(content) > _LARGE for content in contents):
        gc.collect()


def require_size(content: RecordDict) -> None:
    if (size := _size(content)) > MOST_BYTES:
        raise InputError(
            f"A message of {size / 2**30:.1f} GiB is too large for real centres, which take up to 2 GiB. "
            "Choose a smaller backbone, or freeze it."
        )


class Disconnected(FealError):
    """A node has no connection to the server. The message says why, and what would mend it."""


class Line:
    """A centre's end."""

    def __init__(self, address: str, authority: Path, key: ec.EllipticCurvePrivateKey) -> None:
        self._address, self._authority, self._key = address, authority, key
        self._node: int | None = None

    def serve(
        self, answer: Callable[[RecordDict | None], RecordDict | None], idle: Callable[[], None]
    ) -> None:
        """Connect, and reply to each message, until that fails with `Disconnected`.

        `answer` gets None for a message in a stock SuperLink's form. `idle` is called before each wait.
        """
        try:
            with self._client() as client, self._active(client) as node:
                while True:
                    idle()
                    for sent in client.PullMessages(fleet_pb2.PullMessagesRequest(node=node)).messages_list:
                        message = message_from_proto(sent)
                        content = message.content if message.has_content() else None
                        if (reply := answer(content or None)) is not None:
                            client.PushMessages(_reply(node, message.metadata, reply))
                        _release(content, reply)
        except httpx.HTTPStatusError as error:
            raise Disconnected(_refusal(error.response)) from None
        except httpx.HTTPError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise Disconnected(
                    f"The certificate of {self._address} is not accepted: {clause(error)}. It must be "
                    "unexpired, for that host name, and signed by this centre's ca.crt."
                ) from None
            raise Disconnected(f"Cannot reach the server at {self._address}: {clause(error)}.") from None

    def _client(self) -> FleetHttpClient:
        try:
            trust = ssl.create_default_context(cafile=self._authority)
        except OSError:
            raise InputError(f"{self._authority} is no certificate. Ask the server for its ca.crt.") from None
        signer = NodeAuthHttpInterceptor(self._key, self._key.public_key())
        return FleetHttpClient(f"https://{self._address}", interceptors=[signer], verify=trust, timeout=120)

    @contextmanager
    def _active(self, client: FleetHttpClient) -> Iterator[Node]:
        self._sign_off(client)  # The server may not have noticed that the last connection broke.
        public = public_key_to_bytes(self._key.public_key())
        request = fleet_pb2.ActivateNodeRequest(public_key=public, heartbeat_interval=HEARTBEAT)
        self._node = client.ActivateNode(request).node_id
        node, ended = Node(node_id=self._node), threading.Event()

        def beat() -> None:
            while not ended.wait(HEARTBEAT / 3):
                with suppress(httpx.HTTPError):  # The main thread finds out for itself.
                    client.SendNodeHeartbeat(
                        SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT)
                    )

        heart = threading.Thread(target=beat, daemon=True)
        heart.start()
        try:
            yield node
        finally:
            ended.set()
            heart.join()
            self._sign_off(client)

    def _sign_off(self, client: FleetHttpClient) -> None:
        if self._node is not None:
            with suppress(httpx.TransportError):
                with suppress(httpx.HTTPStatusError):
                    client.DeactivateNode(fleet_pb2.DeactivateNodeRequest(node_id=self._node))
                self._node = None


def _reply(node: Node, to: Metadata, content: RecordDict) -> fleet_pb2.PushMessagesRequest:
    sent = secrets.token_hex(32)
    metadata = Metadata(
        to.run_id,
        sent,
        node.node_id,
        to.src_node_id,
        to.message_id,
        "",
        to.created_at,
        to.ttl,
        to.message_type,
    )
    return fleet_pb2.PushMessagesRequest(
        node=node,
        messages_list=[message_to_proto(make_message(metadata, content))],
        message_object_trees=[ObjectTree(object_id=sent)],
    )


def _refusal(response: httpx.Response) -> str:
    """Say why the server turned a node away, since Flower's own words do not."""
    if response.status_code == httpx.codes.UNAUTHORIZED:
        with suppress(KeyError, ValueError):
            ahead = time.time() - parsedate_to_datetime(response.headers["date"]).timestamp()
            if not -constant.TIMESTAMP_TOLERANCE < ahead < constant.SYSTEM_TIME_TOLERANCE:
                how = f"{abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'}"
                return f"This machine's clock is {how} the server's. Set both clocks right."
    elif "not registered" in response.text:
        return "The server has not registered this centre's key. Send it node.pub."
    elif response.request.url.path.endswith("/activate-node") and response.is_client_error:
        return (
            "The server does not accept this key now. Another node may be using it; one that was killed "
            f"counts as connected for {2 * HEARTBEAT} s."
        )
    return f"The server ended the connection (HTTP {response.status_code})."
