"""A transport takes the server's requests to the sites over a Flower grid, simulated or real."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping

import flwr.app as flower
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from feal.engines.flower import wire
from feal.engines.flower.relay import SimulationBroken
from feal.errors import FealError, InputError
from feal.federation.messages import Failure, Message

START_UP = 300.0
"""Seconds allowed for Ray to start, and for a SuperNode to connect or to come back."""
DELIVERY = 120.0
"""Seconds allowed on top of `faults.timeout`, which a site applies to itself, for Flower's own work."""

_NO_ANSWER = ErrorCode.NODE_UNAVAILABLE, ErrorCode.MESSAGE_UNAVAILABLE, ErrorCode.REPLY_MESSAGE_UNAVAILABLE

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


class Deployment:
    """A transport to SuperNodes, each of which says in a roll call which site it is."""

    def __init__(self, grid: Grid, sites: Collection[str], job: wire.Job, timeout: float) -> None:
        """Wait for the named sites. Given no names, take those that are connected."""
        self._grid, self._job, self._timeout = grid, job, timeout
        self._node: dict[str, int] = {}
        self._nameless: set[tuple[int, str]] = set()
        """Nodes, with their starts, that answered the roll call and are no centre."""
        self._missed_since: dict[str, float] = {}
        self._sites = sorted(sites) or self._whoever_is_there()

    def sites(self) -> list[str]:
        return self._sites

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        nodes = self._await(requests)
        contents = _by_node(self._job, {site: requests[site] for site in nodes}, nodes)
        replies = self._send(f"train.{wire.SERVE}", contents, self._timeout + DELIVERY)
        absent = Failure(reason="no SuperNode of that name is connected")
        return {site: _message(replies[nodes[site]], site) if site in nodes else absent for site in requests}

    def flush(self) -> None:
        """Nodes save before they reply."""

    def _whoever_is_there(self) -> list[str]:
        deadline = time.monotonic() + START_UP
        while (
            not self._connected(call=True) or self._unknown(self._starts())
        ) and time.monotonic() < deadline:
            time.sleep(1)
        if not self._node:
            raise FealError("No centre's SuperNode is connected. Start them, then run this again.")
        return sorted(self._node)

    def _await(self, sites: Collection[str]) -> dict[str, int]:
        """The nodes of these sites. One that is away is waited for once, not in every exchange."""
        while True:
            connected, now = self._connected(call=False), time.monotonic()
            if any(site not in connected for site in sites):
                connected = self._connected(call=True)
            for site in connected:
                self._missed_since.pop(site, None)
            away = [
                time.monotonic() - self._missed_since.setdefault(site, now)
                for site in sites
                if site not in connected
            ]
            if all(seconds > min(START_UP, self._timeout) for seconds in away):
                return {site: connected[site] for site in sites if site in connected}
            time.sleep(1)

    def _connected(self, call: bool) -> dict[str, int]:
        """Each connected site's node. A roll call goes to all that have not answered one yet."""
        starts = self._starts()
        self._node = {site: node for site, node in self._node.items() if node in starts}
        calls = {node: flower.RecordDict() for node in self._unknown(starts) if call}
        for node, reply in self._send(f"query.{wire.ROLL_CALL}", calls, DELIVERY).items():
            if isinstance(reply, flower.Error) and reply.code in _NO_ANSWER:
                print(f"SuperNode {node} missed the roll call, and will be called again: {_reason(reply)}.")
            elif isinstance(reply, flower.Error) or not (name := wire.name_in(reply)):
                why = _reason(reply) if isinstance(reply, flower.Error) else "it gave no site's name"
                print(f"Leaving out SuperNode {node}: {why}.")
                self._nameless.add((node, starts[node]))
            elif self._node.setdefault(name, node) != node:
                raise InputError(
                    f"SuperNodes {self._node[name]} and {node} both say that they are site '{name}'. "
                    "Give each its own name in its node configuration."
                )
        return self._node

    def _unknown(self, starts: Mapping[int, str]) -> list[int]:
        return [n for n in starts if n not in self._node.values() and (n, starts[n]) not in self._nameless]

    def _starts(self) -> dict[int, str]:
        """When each connected node last started."""
        return {node.node_id: node.last_activated_at for node in self._grid.get_nodes()}

    def _send(self, kind: str, contents: Mapping[int, flower.RecordDict], limit: float) -> Replies:
        before = self._starts() if contents else {}

        def restarted() -> list[int]:
            """A node that restarts forgets the request that it held, and Flower tells nobody."""
            return [node for node, start in self._starts().items() if start != before.get(node, start)]

        return _send(self._grid, kind, contents, limit, pause=0.5, lost=restarted)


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
    lost: Callable[[], Collection[int]] = tuple,
) -> Replies:
    """Every node's reply, or an error in its place.

    `Grid.send_and_receive` does the same, but looks for replies only every 0.1 s, or 3 s in a deployment.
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
        gone = lost()
        waiting = {sent: node for sent, node in waiting.items() if node not in gone}
    cause = f"no reply came within {limit:g} s" if waiting else "its node restarted or left"
    return {node: replies.get(node, flower.Error(ErrorCode.NODE_UNAVAILABLE, cause)) for node in contents}


def _message(reply: flower.RecordDict | flower.Error, site: str) -> Message:
    return Failure(reason=_reason(reply)) if isinstance(reply, flower.Error) else wire.unpack(reply, site)


def _reason(error: flower.Error) -> str:
    """The first line of Flower's `<class 'Kind'>:<'text'>`."""
    text = (error.reason or "no reason was given").split(":<'", 1)[-1].removesuffix("'>")
    return text.strip().partition("\n")[0].rstrip(".")
