"""A study starts when an order is left in the server's folder, which only its owner can write in."""

import secrets
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from feal.config import Experiment
from feal.engines.flower.deployment import protocol
from feal.engines.flower.deployment.protocol import Proposal, Roster
from feal.engines.flower.deployment.registry import Registry, require_registered
from feal.errors import InputError, did_you_mean
from feal.storage import migrate, records, store
from feal.storage.folders import RunFolder, ServerFolder


class Origin(BaseModel):
    """A run's folder says which server runs it."""

    server: Path
    run: str


class Order(BaseModel):
    """A study that the server is to run until it is finished."""

    ticket: str
    """This is new each time that the study is ordered."""
    run: str
    experiment: str
    """As `migrate.pack` writes it."""
    out: Path
    sites: list[str]
    stopped: bool = False

    @property
    def name(self) -> str:
        return self.out.name

    def file(self, server: ServerFolder) -> Path:
        return server.order(store.folder_name(self.name))

    def proposal(self, roster: Roster) -> Proposal:
        sent = protocol.for_centres(migrate.unpack(self.experiment))
        cohort = {site: roster[site] for site in self.sites if site in roster}
        return Proposal(name=self.name, run=self.run, experiment=sent, cohort=cohort)


def standing(server: ServerFolder) -> dict[str, Order]:
    return {order.name: order for order in (records.read(Order, file) for file in server.order)}


def place(server: ServerFolder, experiment: Experiment, out: Path, sites: Sequence[str] = ()) -> Order:
    """Check a study and order it. Given no sites, it has those that it had, or else all registered ones."""
    from feal.assembly import check_experiment
    from feal.assembly.idle import Facts, refuse_idle
    from feal.server import opening

    folder = RunFolder(out)
    experiment = folder.as_resumed(experiment)
    check_experiment(experiment)
    refuse_idle(experiment, Facts(real_centres=True))
    stored, earlier = opening.stored_run(experiment, folder), standing(server).get(out.name)
    if earlier and earlier.out != out and RunFolder(earlier.out).origin_file.exists():
        raise InputError(
            f"The study in {earlier.out} is named '{out.name}' too, and centres know a study by that name. "
            "Choose another --out."
        )
    origin = records.read(Origin, folder.origin_file) if folder.origin_file.exists() else None
    run, registry = origin.run if origin else secrets.token_hex(8), Registry.of(server)
    before = earlier.sites if earlier and earlier.run == run else list(stored.sites) if stored else []
    cohort = sorted({*(sites or before or registry.centres)})
    require_registered(registry, *cohort)
    packed = migrate.pack(experiment)
    order = Order(ticket=secrets.token_hex(8), run=run, experiment=packed, out=out, sites=cohort)
    records.write(folder.origin_file, Origin(server=server.path, run=run))
    records.write(order.file(server), order)
    return order


def stop(server: ServerFolder, name: str) -> None:
    if not (orders := standing(server)):
        raise InputError(f"No study has been started in {server.path}.")
    if name not in orders:
        raise InputError(f"The server has no study '{name}'. {did_you_mean(name, orders)}")
    records.write(orders[name].file(server), orders[name].model_copy(update={"stopped": True}))
