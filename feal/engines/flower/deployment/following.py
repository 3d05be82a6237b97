"""The command that has started a study follows it by the server's status."""

import time
from collections.abc import Callable

from feal.engines.flower.deployment import protocol
from feal.engines.flower.deployment.orders import Order
from feal.engines.flower.deployment.status import ServerStatus, StudyStatus, awaited
from feal.errors import FealError, InputError, WaitingForLabels
from feal.progress import Event, Progress
from feal.storage import records
from feal.storage.folders import ServerFolder


def follow(
    server: ServerFolder, order: Order, progress: Progress, check: Callable[[], None] = lambda: None
) -> str:
    """Pass on what the server reports of a study. Return its closing table, or raise what keeps it."""
    told, last = 0, StudyStatus(ticket=order.ticket, out=order.out)
    waits: dict[str, str] = {}
    while True:
        status = ServerStatus.of(server)
        if records.read(Order, order.file(server)).ticket != order.ticket:
            raise FealError("The study has been started again by another command.")
        if (study := status.studies.get(order.name)) and study.ticket == order.ticket:
            for note in study.notes[told:]:
                progress(Event(text=note))
            if study.step and study.step != last.step:
                progress(study.step)
            told, last = len(study.notes), study
        if last.state == "finished":
            return last.result
        check()
        _raise_if_stuck(last)
        before, waits = waits, _waits(status, last, server)
        for why in dict.fromkeys(why for who, why in waits.items() if before.get(who) != why):
            names = ", ".join(who for who in waits if waits[who] == why)
            progress(Event(text=protocol.printable(f"Waiting for {names}: {why.rstrip('.')}.")))
        time.sleep(0.2)


def _waits(status: ServerStatus, study: StudyStatus, server: ServerFolder) -> dict[str, str]:
    """Who is awaited, and why."""
    if not status.running:
        return {"the server": f"it is not running. Start it with `feal centre superlink {server.path}`"}
    busy = [name for name, other in status.studies.items() if other.state == "running"]
    turn = {f"the study '{name}'": "it has its turn" for name in busy if study.state == "waiting"}
    return {site: hindrance.why for site, hindrance in study.hindrances.items()} or turn


def _raise_if_stuck(study: StudyStatus) -> None:
    kinds = {hindrance.kind for hindrance in study.hindrances.values()}
    if study.state == "stopped":
        raise FealError(
            "The study was stopped. What it had finished is saved, and the same command resumes it."
        )
    if study.state == "failed":
        error = InputError if study.bad_input else FealError
        raise error(f"{study.error}\nThe server tries again from time to time, until `feal centre stop`.")
    if study.blocked and "refusal" in kinds:
        raise InputError(f"The study cannot go on:\n{awaited(study)}\nIt does by itself once this is mended.")
    if study.blocked and "labels" in kinds:
        raise WaitingForLabels(
            f"The study is waiting for labels:\n{awaited(study)}\n"
            "It goes on by itself when the last centre has answered. `feal centre status` shows its state."
        )
