"""A transport takes the server's requests to the sites over the grid of a Flower simulation."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping

import flwr.app as flower
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from feal.engines.flower import wire
from feal.engines.flower.relay import SimulationBroken
from feal.federation.messages import Failure, Message

START_UP = 300.0
"""Seconds allowed for Ray to start."""
DELIVERY = 120.0
"""Seconds allowed on top of `faults.timeout`, which a site applies to itself, for Flower's own work."""

Replies = dict[int, flower.RecordDict | flower.Error]


class Simulation:
    """A transport to simulated sites, which are dealt in turn to however many nodes there are."""

    def __init__(self, grid: Grid, sites: Collection[str], job: wire.Job, timeout: float) -> None:
        nodes = sorted(grid.get_node_ids())
        self._node = {site: nodes[index % len(nodes)] for index, site in enumerate(sorted(sites))}
        self._grid, self._job, self._timeout = grid, job, timeout

    def sites(self) -> list[str]:
        return list(self._node)

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        contents = _by_node(self._job, requests, self._node)
        # A single actor may have to serve every site in turn.
        limit = self._timeout * len(requests) + DELIVERY
        replies = _send(self._grid, f"train.{wire.SERVE}", contents, limit, pause=0.01)
        _require_sound(replies)
        return {site: _message(replies[self._node[site]], site) for site in requests}

    def flush(self) -> None:
        """Nodes save before they reply."""


def await_ray(grid: Grid) -> None:
    """Return once an actor has answered."""
    while not (nodes := list(grid.get_node_ids())):
        time.sleep(0.05)
    calls = {node: flower.RecordDict() for node in nodes}
    _require_sound(_send(grid, f"query.{wire.ROLL_CALL}", calls, START_UP, pause=0.05))


def _require_sound(replies: Replies) -> None:
    """Sites report their own failures, so one of Flower's means an actor that is dead or frozen."""
    for reply in replies.values():
        if isinstance(reply, flower.Error):
            raise SimulationBroken(f"The simulation lost a Ray actor: {_reason(reply)}.")


def _by_node(
    job: wire.Job, requests: Mapping[str, Message], node_of: Mapping[str, int]
) -> dict[int, flower.RecordDict]:
    shares: dict[int, dict[str, Message]] = defaultdict(dict)
    for site, request in requests.items():
        shares[node_of[site]][site] = request
    return {node: wire.pack_requests(job, share) for node, share in shares.items()}


def _send(
    grid: Grid,
    kind: str,
    contents: Mapping[int, flower.RecordDict],
    limit: float,
    pause: float,
) -> Replies:
    """Every node's reply, or an error in its place.

    `Grid.send_and_receive` does the same, but looks for replies only every 0.1 s.
    """
    deadline = time.monotonic() + limit
    replies: Replies = {}
    waiting: dict[str, int] = {}
    for node, content in contents.items():
        # A request that expires with the wait is never served late, after newer ones.
        message = flower.Message(content, node, kind, ttl=limit)
        waiting |= {sent: node for sent in grid.push_messages([message]) if sent}
    while waiting and time.monotonic() < deadline:
        time.sleep(pause)
        for reply in grid.pull_messages(list(waiting)):
            node = waiting.pop(reply.metadata.reply_to_message_id)
            replies[node] = reply.error if reply.has_error() else reply.content
    cause = f"no reply came within {limit:g} s"
    return {node: replies.get(node, flower.Error(ErrorCode.NODE_UNAVAILABLE, cause)) for node in contents}


def _message(reply: flower.RecordDict | flower.Error, site: str) -> Message:
    return Failure(reason=_reason(reply)) if isinstance(reply, flower.Error) else wire.unpack(reply, site)


def _reason(error: flower.Error) -> str:
    """The first line of Flower's `<class 'Kind'>:<'text'>`."""
    text = (error.reason or "no reason was given").split(":<'", 1)[-1].removesuffix("'>")
    return text.strip().partition("\n")[0].rstrip(".")
