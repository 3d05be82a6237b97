"""The resident server calls the roll, and runs each study as far as its centres let it."""

import math
import secrets
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from flwr.app import RecordDict

from feal import engines
from feal.engines.flower import transport, wire
from feal.engines.flower.deployment import keys, orders, protocol, status
from feal.engines.flower.deployment.fleet import Hub
from feal.engines.flower.deployment.orders import Order
from feal.engines.flower.deployment.protocol import Errand, Hindrance, Offer, Proposal, Readiness
from feal.engines.flower.deployment.registry import Registry
from feal.engines.flower.deployment.status import ServerStatus, StudyStatus
from feal.errors import FealError, InputError, WaitingForLabels
from feal.federation.messages import Failure, Message
from feal.progress import Event, print_lines
from feal.server import serve
from feal.storage import migrate, records, store
from feal.storage.folders import RunFolder, ServerFolder

ROLL_CALL_EVERY = 2.0
ROLL_CALL_LIMIT = 30.0
RETRY_AFTER = 60.0
"""Seconds until a study that failed is tried again. They double each time, up to an hour."""
GRACE = 300.0
"""Seconds for which a running study waits for a centre that is away, before it gives way to the others."""
AWAY = Hindrance(kind="away", why="it is not connected")


class Superseded(BaseException):
    """The running study was stopped or ordered anew. This passes through the run's handlers."""


@dataclass
class Study:
    """An order, and how the server has fared with it."""

    order: Order
    proposal: Proposal
    status: StudyStatus
    tried: bool = False
    """A new order is tried even while a queue is open, since the data may have brought its labels."""
    pause: float = 0
    next_try: float = 0


def run(server: ServerFolder, host: str, port: int) -> None:
    """Serve until interrupted."""
    keys.protect(server.path)
    link = SuperLink(server)
    with (
        store.exclusive(server.path, wait=2),
        link.hub.listening(host, port, server.path / "server.crt", server.path / "server.key"),
        link.publishing(),
    ):
        expiry = status.certificate_line(keys.expiry(server.path).date().isoformat())
        print(f"Listening on {host}, port {port}. {expiry}", flush=True)
        while True:
            link.step()
            time.sleep(0.1)


class SuperLink:
    """The server's centres and studies. Studies take turns: each runs until it is finished or has to wait."""

    def __init__(self, server: ServerFolder) -> None:
        self.server, self.hub = server, Hub()
        self.studies: dict[str, Study] = {}
        self._earlier = ServerStatus.of(server).studies
        self._roster: protocol.Roster = {}
        self._stamp: object = None
        self._connected: dict[str, str] = {}
        self._called = -math.inf
        self.read_folder()

    def step(self) -> None:
        self.read_folder()
        if self.is_out_of_date() or (self._open() and time.monotonic() - self._called > ROLL_CALL_EVERY):
            self.call_roll()
        if due := [s for s in self._open() if _can_go_on(s) and time.monotonic() >= s.next_try]:
            self._attempt(due[0])

    def read_folder(self) -> None:
        """Take up the registrations and orders that commands have left."""
        files = [file for file in (self.server.centres, *self.server.order) if file.exists()]
        if (stamp := [(file, file.stat().st_ino, file.stat().st_mtime_ns) for file in files]) == self._stamp:
            return
        registry = Registry.of(self.server)
        self.hub.register({name: key.signing for name, key in registry.public().items()})
        self._stamp, self._roster, self._called = stamp, registry.roster(), -math.inf
        self.studies = {name: self._study(order) for name, order in orders.standing(self.server).items()}

    def _study(self, order: Order) -> Study:
        known, proposal = self.studies.get(order.name), order.proposal(self._roster)
        if known and (known.order, known.proposal) == (order, proposal):
            return known
        before = known.status if known else self._earlier.get(order.name)
        return Study(order, proposal, StudyStatus.at_rest(order, before))

    def _open(self) -> list[Study]:
        return [study for study in self.studies.values() if study.status.state not in ("finished", "stopped")]

    def is_out_of_date(self) -> bool:
        """Whether some centre has not yet heard of the present roster and studies."""
        return self._called == -math.inf or self.hub.connected() != self._connected

    def call_roll(self) -> None:
        """Tell the centres of their studies, and note what keeps each from going on."""
        studies, connected = self._open(), self.hub.connected()
        calls = {
            site: wire.with_header(
                RecordDict(),
                protocol.VERSION,
                Offer(roster=self._roster, studies=[s.proposal for s in studies if site in s.order.sites]),
            )
            for site in connected
        }
        answers = self.hub.exchange(calls, ROLL_CALL_LIMIT, lambda _: None)
        for study in studies:
            found = {site: self._hindrance(site, answers.get(site), study) for site in study.order.sites}
            now = {s: h for s, h in found.items() if h and (study.tried or h.kind != "labels")}
            if now != study.status.hindrances or connected != self._connected:
                study.next_try = 0
            study.status.hindrances = now
            study.status.blocked = study.status.state != "running" and not _can_go_on(study)
            if study.status.state == "failed" and study.status.blocked:
                study.status.state, study.status.error = "waiting", ""
        self._connected, self._called = connected, time.monotonic()

    def _hindrance(self, site: str, answer: RecordDict | str | None, study: Study) -> Hindrance | None:
        if site not in self._roster:
            return Hindrance(kind="refusal", why="it is no longer registered")
        if answer is None:
            return AWAY
        if isinstance(answer, str):
            return Hindrance(kind="away", why=f"it missed the roll call, since {answer}")
        if (version := wire.version_in(answer)) != protocol.VERSION:
            return Hindrance(kind="refusal", why=protocol.other_version(protocol.VERSION, version))
        if not (readiness := wire.header_in(answer, Readiness)):
            return Hindrance(kind="refusal", why="its answer to the roll call is malformed")
        return readiness.hindrances.get(study.order.name)

    def _attempt(self, study: Study) -> None:
        now, out = study.status, study.order.out

        def progress(event: Event) -> None:
            print_lines(event.model_copy(update={"text": protocol.printable(f"{out.name}: {event.text}")}))
            if event.total:
                now.step = event
            elif (note := protocol.printable(event.text)) not in now.notes:
                now.notes = [*now.notes, note]

        now.state, now.error, now.blocked, study.tried = "running", "", False, True
        try:
            if not RunFolder(out).origin_file.exists():
                raise InputError(f"{out} has been moved or removed. Give `feal centre run` again.")
            progress(Event(text=f"The centres are {', '.join(study.order.sites)}."))
            serve(migrate.unpack(study.order.experiment), out, Centres(self, study), progress, real=True)
            now.result = protocol.printable(engines.conclude(out))
            print(f"{out.name} is finished.\n{now.result}", flush=True)
            now.hindrances, now.state, self._called = {}, "finished", -math.inf
        except Superseded:
            pass
        except Exception as error:
            self._set_back(study, error)
        now.working, now.step = [], None

    def _set_back(self, study: Study, error: Exception) -> None:
        """Find out whether the study only waits for its centres, or has failed."""
        if not isinstance(error, FealError):
            traceback.print_exception(error)
        failure, now = Failure.of(error), study.status
        now.working = []
        self.call_roll()
        study.pause = min(2 * study.pause or RETRY_AFTER, 3600) if not now.hindrances else 0
        study.next_try = time.monotonic() + (study.pause or RETRY_AFTER)
        if isinstance(error, WaitingForLabels) and not now.hindrances:
            study.next_try = time.monotonic() + study.pause - RETRY_AFTER  # The answers have come meanwhile.
        if isinstance(error, WaitingForLabels) or not _can_go_on(study):
            now.blocked = not _can_go_on(study)
            now.state, said = "waiting", f"Waiting for:\n{status.awaited(now)}"
        else:
            now.error, now.bad_input = protocol.printable(failure.reason), failure.bad_input
            now.state, said = "failed", now.error
        print(f"{study.order.name}: {said}", flush=True)

    @contextmanager
    def publishing(self) -> Iterator[None]:
        """Keep `status.json` up to date from a thread, since a study keeps this one busy."""
        ended = threading.Event()

        def publish() -> None:
            written, is_last = None, False
            while not is_last:
                is_last = written is not None and ended.wait(0.2)
                studies = {name: study.status.model_copy() for name, study in self.studies.items()}
                now = ServerStatus(connected=sorted(self.hub.connected()), studies=studies)
                if now != written:
                    with suppress(FealError):  # On a full disk, the study's own files say what is wrong.
                        records.write(self.server.status, now)
                    written = now

        thread = threading.Thread(target=publish, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()


def _can_go_on(study: Study) -> bool:
    """A study begins with all its centres, and goes on with its quorum once no queue is open."""
    hindrances, sites = study.status.hindrances, study.order.sites
    if not hindrances:
        return True
    if any(h.kind == "labels" for h in hindrances.values()) or not _has_begun(study.order.out):
        return False
    quorum = study.proposal.settings()["faults.quorum"]
    return bool(len(sites) - len(hindrances) >= max(1, quorum * len(sites) - 1e-9))


def _has_begun(out: Path) -> bool:
    return RunFolder(out).run_file.exists()


class Centres:
    """The transport of one opening of a study."""

    def __init__(self, link: SuperLink, study: Study) -> None:
        self._link, self._study = link, study
        self._errand = Errand(study=study.proposal, opening=secrets.token_hex(8))
        self._timeout = migrate.unpack(study.order.experiment).faults.timeout
        self._missed_since = dict.fromkeys(study.status.hindrances, -math.inf)
        self._looked = time.monotonic()

    def sites(self) -> list[str]:
        return self._study.order.sites

    def exchange(self, requests: Mapping[str, Message]) -> dict[str, Message]:
        self._await(list(requests))
        contents = {
            site: wire.with_header(wire.pack({site: request}), protocol.VERSION, self._errand)
            for site, request in requests.items()
        }
        replies = self._link.hub.exchange(contents, self._timeout + transport.DELIVERY, self._meanwhile)
        self._study.status.working = []
        return {
            site: Failure(reason=reply) if isinstance(reply, str) else wire.unpack(reply, site)
            for site, reply in replies.items()
        }

    def flush(self) -> None:
        """Centres save before they reply."""

    def _await(self, sites: list[str]) -> None:
        """Wait for those that are away. Each is waited for once, and not in every exchange."""
        while True:
            self._meanwhile([])
            if self._link.is_out_of_date():
                self._link.call_roll()
            now, connected = time.monotonic(), self._link.hub.connected()
            missed = {site: since for site, since in self._missed_since.items() if site not in connected}
            self._missed_since = {site: now for site in sites if site not in connected} | missed
            waits = [now - self._missed_since[site] for site in sites if site not in connected]
            if all(seconds > min(GRACE, self._timeout) for seconds in waits):
                return
            time.sleep(0.1)

    def _meanwhile(self, working: list[str]) -> None:
        self._study.status.working = working
        if time.monotonic() - self._looked > 0.2:
            self._looked = time.monotonic()
            self._link.read_folder()
            if self._link.studies.get(self._study.order.name) is not self._study:
                raise Superseded
