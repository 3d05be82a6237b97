"""At a centre, `feal centre status` says whether the node is connected, and what each study needs of it."""

from typing import Any

from pydantic import BaseModel

from feal.engines.flower.deployment import log
from feal.engines.flower.deployment.approvals import Centre
from feal.engines.flower.deployment.consent import fingerprint
from feal.storage import records, store


class Connection(BaseModel):
    """`connection.json` is the running node's last word on its connection."""

    connected: bool = False
    text: str = "The node is not running."


def of_centre(centre: Centre) -> dict[str, Any]:
    """What `feal centre status --json` prints at a centre."""
    state = centre.state
    running = state.connection.exists() and store.is_held(state.path)
    connection = records.read(Connection, state.connection) if running else Connection()
    calls = [entry for entry in log.entries(state) if entry.request == "RollCall"]
    told = calls[-1].fields["hindrances"] if calls else {}
    studies = {}
    for study in centre.offer().studies:
        hindrance, queue = centre.hindrance(study), told.get(study.name, {})
        studies[study.name] = {
            "approved": not hindrance,
            "needs": hindrance.why if hindrance else queue["why"] if queue.get("kind") == "labels" else "",
            "centres": list(study.cohort),
            "fingerprint": fingerprint(study),
            "folder": str(centre.config.run_folder(study.name)),
        }
    return {
        "site": centre.config.site,
        "running": running,
        "connected": connection.connected,
        "connection": connection.text,
        "studies": studies,
    }


def centre_lines(status: dict[str, Any]) -> list[str]:
    lines = [status["connection"]]
    for name, study in status["studies"].items():
        lines.append(
            f"Study {name}, with {', '.join(study['centres'])}: {'not ' * (not study['approved'])}approved."
        )
        lines += [f"  {status['site']}: {study['needs']}"] * bool(study["needs"])
    return lines + ["The server has proposed no study that is unfinished."] * (not status["studies"])
