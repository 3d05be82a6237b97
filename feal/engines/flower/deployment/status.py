"""The server writes down who is connected and how each study stands, and `feal centre status` reads it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from feal.engines.flower.deployment import keys, orders
from feal.engines.flower.deployment.protocol import Hindrance, printable
from feal.engines.flower.deployment.registry import Registry
from feal.progress import Event
from feal.storage import records, store
from feal.storage.folders import ServerFolder

RENEW_WITHIN = timedelta(days=60)
State = Literal["waiting", "running", "failed", "stopped", "finished"]


class StudyStatus(BaseModel):
    """How the latest order of a study stands."""

    ticket: str
    out: Path
    state: State = "waiting"
    hindrances: dict[str, Hindrance] = Field(default_factory=dict)
    blocked: bool = False
    """Whether the hindrances keep the study from going on, which under a quorum they need not."""
    working: list[str] = Field(default_factory=list)
    """The centres whose replies to the present request are still to come."""
    step: Event | None = None
    notes: list[str] = Field(default_factory=list)
    result: str = ""
    """The closing table of a finished study."""
    error: str = ""
    bad_input: bool = False

    @classmethod
    def at_rest(cls, order: orders.Order, before: "StudyStatus | None") -> "StudyStatus":
        """What still holds of an earlier status, until a server has called the roll for this order."""
        if before is None or before.ticket != order.ticket:
            before = cls(ticket=order.ticket, out=order.out)
        if before.state == "finished":
            return before
        state: State = "stopped" if order.stopped else "waiting"
        return cls(ticket=order.ticket, out=order.out, state=state, notes=before.notes)


class ServerStatus(BaseModel):
    """`status.json`."""

    running: bool = Field(default=False, exclude=True)
    connected: list[str] = Field(default_factory=list)
    studies: dict[str, StudyStatus] = Field(default_factory=dict)

    @classmethod
    def of(cls, server: ServerFolder) -> "ServerStatus":
        """A server that was killed has left its last status behind, so its lock says whether that holds."""
        try:
            status = records.read(cls, server.status)
        except (FileNotFoundError, store.DamagedFile):
            status = cls()  # The server finds it all out again.
        status.running = store.is_held(server.path)
        status.connected = status.connected if status.running else []
        for name, order in orders.standing(server).items():
            known = status.studies.get(name)
            if not (status.running and known and known.ticket == order.ticket):
                status.studies[name] = StudyStatus.at_rest(order, known)
        return status


def awaited(study: StudyStatus) -> str:
    return "\n".join(f"  {site}: {printable(hindrance.why)}" for site, hindrance in study.hindrances.items())


def of_server(server: ServerFolder, only: str | None = None) -> dict[str, Any]:
    """What `feal centre status --json` prints at the server."""
    status = ServerStatus.of(server)
    return {
        "running": status.running,
        "certificate_expires": keys.expiry(server.path).date().isoformat(),
        "centres": {name: {"connected": name in status.connected} for name in Registry.of(server).roster()},
        "studies": {name: _of_study(study) for name, study in status.studies.items() if only in (None, name)},
    }


def _of_study(study: StudyStatus) -> dict[str, Any]:
    working = {site: {"kind": "work", "why": "it is working on its reply"} for site in study.working}
    return {
        "state": study.state,
        "out": str(study.out),
        "doing": study.step.text if study.step and study.state == "running" else "",
        "awaited": working | {site: hindrance.model_dump() for site, hindrance in study.hindrances.items()},
        "error": study.error,
    }


def server_lines(status: dict[str, Any]) -> list[str]:
    lines = ["The server is running." if status["running"] else "The server is not running."]
    for title, wanted in ("Connected", True), ("Not connected", False):
        if names := [name for name, centre in status["centres"].items() if centre["connected"] == wanted]:
            lines.append(f"{title}: {', '.join(names)}")
    for name, study in status["studies"].items():
        lines.append(f"Study {name}, in {study['out']}: {study['state']}. {study['doing']}".rstrip())
        lines += [f"  {site}: {awaited['why']}" for site, awaited in study["awaited"].items()]
        lines += [f"  {study['error']}"] * bool(study["error"])
    return [*lines, certificate_line(status["certificate_expires"])]


def certificate_line(expires: str) -> str:
    is_due = datetime.fromisoformat(expires).replace(tzinfo=UTC) - datetime.now(UTC) < RENEW_WITHIN
    return f"The certificate is valid until {expires}." + " Renew it with `feal centre keys renew`." * is_due
