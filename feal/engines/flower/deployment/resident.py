"""A resident node answers the server from the installed feal, and keeps its site open between requests."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from flwr.app import RecordDict

from feal.engines.flower import wire
from feal.engines.flower.deadline import in_time
from feal.engines.flower.deployment import fleet, keys, log, protocol
from feal.engines.flower.deployment.approvals import Centre
from feal.engines.flower.deployment.centre_status import Connection
from feal.engines.flower.deployment.protocol import Errand, Hindrance, Offer, Proposal, Readiness
from feal.engines.flower.node import NodeConfig
from feal.errors import FealError, InputError
from feal.federation.keys import Keys
from feal.federation.messages import Failure, Message
from feal.site import Site, respond
from feal.storage import records, store
from feal.storage.folders import SiteFolder

RECONNECT_AFTER = 2.0
CLOSE_AFTER = 600.0
"""Seconds after its last use at which a site is closed, so that its data leaves the memory."""
UNNAMED_VERSION = "0.2.0 or earlier"


@dataclass
class OpenSite:
    """A site, and all that it was opened under. A change in any of that opens it anew."""

    site: Site
    errand: Errand
    config: NodeConfig
    erasures: object
    used: float = 0


def run(centre: Centre, address: str) -> None:
    """Serve until interrupted, and connect again whenever the connection breaks."""
    node, folder = Node(centre), centre.folder
    keys.protect(folder)
    centre.state.make_private()
    os.chdir(folder)  # A reader may open files by relative paths.
    line = fleet.Line(address, folder / "ca.crt", centre.key.signing)
    with store.exclusive(centre.state.path, wait=2):
        node.report(False, f"Connecting to {address}.")
        while True:
            try:
                line.serve(partial(node.answer, address=address), node.tidy)
            except fleet.Disconnected as error:
                node.report(False, str(error))
            node.tidy()
            time.sleep(RECONNECT_AFTER)


class Node:
    """A centre's answers to the server's messages."""

    def __init__(self, centre: Centre) -> None:
        self.centre = centre
        self._open: OpenSite | None = None
        self._connection: Connection | None = None
        self._offer: Offer | None = None
        self._trouble = ""
        self._readiness: Readiness | None = None
        self._seen: dict[str, object] = {}
        """Each study's queue as it was at the last roll call."""
        self._counted: dict[str, tuple[object, Hindrance | None]] = {}

    def report(self, connected: bool, text: str) -> None:
        """Say how the connection stands, once, here and to `feal centre status`."""
        if (now := Connection(connected=connected, text=protocol.printable(text))) != self._connection:
            self._connection = now
            print(now.text, flush=True)
            records.write(self.centre.state.connection, now)

    def tidy(self) -> None:
        """Close a site that is idle, or that holds a sample which has since been erased."""
        if (held := self._open) and (
            time.monotonic() - held.used > CLOSE_AFTER or held.erasures != _erasures(held.site.folder)
        ):
            self._open = None

    def answer(self, content: RecordDict | None, address: str) -> RecordDict | None:
        version = wire.version_in(content) if content else UNNAMED_VERSION
        if version != protocol.VERSION:
            self.report(False, f"Refusing {address}: {protocol.other_version(version, protocol.VERSION)}.")
            return self._sent_readiness(Readiness()) if content else None
        assert content
        self.report(True, f"Connected to {address} as {self.centre.config.site}.")
        if errand := wire.header_in(content, Errand):
            return self._serve(errand, wire.unpack(content, self.centre.config.site))
        offer = wire.header_in(content, Offer) or Offer()
        if offer != self._offer:
            records.write(self.centre.state.offer, offer)
            self._offer = offer
        found = {study.name: self._hindrance(study) or self._open_queue(study) for study in offer.studies}
        return self._sent_readiness(Readiness(hindrances={name: h for name, h in found.items() if h}))

    def _sent_readiness(self, readiness: Readiness) -> RecordDict:
        """The roll is called every few seconds, so an answer is logged when it differs from the last."""
        if readiness != self._readiness:
            fields = {"version": protocol.VERSION, **readiness.model_dump()}
            size = len(readiness.model_dump_json())
            log.append(
                self.centre.state, log.Entry(request="RollCall", reply="Readiness", bytes=size, fields=fields)
            )
            self._readiness = readiness
            for name, hindrance in readiness.hindrances.items():
                print(protocol.printable(f"{name} waits for this centre: {hindrance.why}"), flush=True)
        return wire.with_header(RecordDict(), protocol.VERSION, readiness)

    def _hindrance(self, study: Proposal) -> Hindrance | None:
        """The configuration and the approvals are read each time, so that a change holds at once."""
        try:
            config = NodeConfig.load(self.centre.folder)
            if (config.site, config.folder) != (self.centre.config.site, self.centre.config.folder):
                raise InputError("`site` or `state` has changed in node.toml. Restart the node.")
            self.centre.config = config
            return self.centre.hindrance(study)
        except Exception as error:
            if (trouble := protocol.printable(Failure.of(error).reason)) != self._trouble:
                self._trouble = trouble
                print(trouble, flush=True)
            return Hindrance(kind="refusal", why="it cannot check the study, and its node's output says why")

    def _serve(self, errand: Errand, request: Message) -> RecordDict:
        name, study = self.centre.config.site, errand.study
        if not (hindrance := self._hindrance(study)):
            reply = respond(request, partial(self._site, errand))
            hindrance = self._hindrance(study)  # The centre may have withdrawn while it worked.
        if hindrance:
            reply, self._open = Failure(reason=hindrance.why), None
        try:
            fleet.require_size(content := wire.pack({name: reply}))
        except InputError as error:
            content = wire.pack({name: (reply := Failure.of(error))})
        log.append(self.centre.state, log.Entry.of(study.name, request, reply))
        self._counted.pop(study.name, None)
        return content

    @contextmanager
    def _site(self, errand: Errand) -> Iterator[Site]:
        config, study = self.centre.config, errand.study
        experiment, folder = self.centre.admit(study), config.run_folder(study.name)
        # The data is read under the lock too, or an erasure could come in between.
        with in_time(experiment.faults.timeout), config.discreetly(), store.exclusive(folder, wait=-1):
            held, self._open, erasures = self._open, None, _erasures(folder)
            if not held or (held.errand, held.config, held.erasures) != (errand, config, erasures):
                del held  # Two copies of the data may not fit in the memory.
                held = OpenSite(config.open(experiment, study.name), errand, config, erasures)
                roster = protocol.public_keys(study.cohort)
                ours = Keys(config.site, self.centre.key.masking, roster)
                held.site.join(ours, study.model_dump_json(), study.as_sent())
            yield held.site
            held.site.flush()
            # After a failure the site stays closed. What it had in memory is half changed; its folder is not.
            held.used, self._open = time.monotonic(), held

    def _open_queue(self, study: Proposal) -> Hindrance | None:
        """Say how many questions are open. The answers are read once they have lain still for a roll call."""
        folder = SiteFolder(self.centre.config.run_folder(study.name))
        if not folder.queue.is_dir():
            return None
        stamp = _stamp(folder.erased, *sorted(folder.queue.rglob("*")), without=folder.problems)
        is_still, self._seen[study.name] = self._seen.get(study.name) == stamp, stamp
        counted = self._counted.get(study.name)
        if not counted or (is_still and counted[0] != stamp):
            counted = self._counted[study.name] = stamp, self._count(study)
        return counted[1]

    def _count(self, study: Proposal) -> Hindrance | None:
        held = self._open
        errand = held.errand if held and held.errand.study == study else Errand(study=study, opening="")
        try:
            with self._site(errand) as site:
                unanswered, refused = site.oracle.outstanding()
        except FealError:
            return None  # The run meets the same failure, and reports it.
        counts = [f"{unanswered} to label"] * bool(unanswered)
        counts += [f"{refused} refused, as its {SiteFolder.problems.pattern} explains"] * bool(refused)
        return Hindrance(kind="labels", why=", and ".join(counts)) if counts else None


def _erasures(folder: Path) -> object:
    return _stamp(SiteFolder(folder).erased, SiteFolder(folder).journal)


def _stamp(*files: Path, without: Path | None = None) -> object:
    """A value that changes whenever one of these files does."""
    found = []
    for file in files:
        with suppress(OSError):
            if file != without and file.is_file():
                found.append((file, file.stat().st_mtime_ns, file.stat().st_size))
    return found
