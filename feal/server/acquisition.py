"""The start of a cycle: the server sets budgets, and each site chooses samples and has them labelled."""

from collections.abc import Mapping

import numpy as np

from feal.errors import FealError, InputError, WaitingForLabels
from feal.federation.messages import (
    Acquire,
    Acquired,
    Amend,
    LastCycle,
    Recheck,
    Rechecked,
    Survey,
    Surveyed,
    Waiting,
)
from feal.federation.replies import of_kind
from feal.federation.strategy_mean import StrategyMean
from feal.maths.arrays import Array, Arrays, prefixed
from feal.methods.algorithm import Previous
from feal.server import allocation
from feal.server.server import Server
from feal.storage import migrate, store
from feal.storage.folders import RunFolder, SiteFolder
from feal.storage.records import CycleRecord
from feal.training.strategy_sums import SumForStrategy


def acquire(server: Server, previous: Previous | None) -> None:
    """Have the sites acquire a cycle's labels, and enter their counts in its record."""
    run, federation, record = server.run, server.federation, server.federation.record
    cycle, before = record.cycle, previous.record if previous else None
    if any(change.cycle >= cycle and change.kind in ("class", "site") for change in run.changes):
        amendments = dict.fromkeys(federation.members, Amend(agreed=run.agreed))
        federation.ask(amendments, f"the changes of cycle {cycle}")

    last, arrays, counts_above = _briefing(server, previous) if previous else (None, {}, np.empty(0))
    record.statistic = last.statistic if last else None
    trained, refit = before.last_rounds if before else {}, cycle in run.refits
    budgets = dict.fromkeys(federation.members, 0) if refit else _budgets(server, before, counts_above)
    requests = {
        site: Acquire(
            cycle=cycle,
            budget=budget,
            agreed=run.agreed,
            trained=site in trained,
            last=last,
            refit=refit,
            arrays=arrays,
        )
        for site, budget in budgets.items()
    }
    replies = federation.ask(requests, f"the query of cycle {cycle}")

    if waiting := of_kind(Waiting, replies):
        unanswered = {site: reply.unanswered for site, reply in waiting.items()}
        store.write_json(server.folder.waiting_file, {"cycle": cycle, "unanswered": unanswered})
        raise _instructions(waiting, server.folder, cycle)
    server.folder.waiting_file.unlink(missing_ok=True)
    acquired = of_kind(Acquired, replies)
    record.holdings = dict(sorted(((before.holdings if before else {}) | acquired).items()))
    record.present = list(acquired)
    if not any(counts.training for counts in acquired.values()):
        remedy = "Label some of the samples that were skipped."
        if any(counts.held_back for counts in acquired.values()):
            remedy = (
                "The sites hold labels back until each has min_labels new patients. Label more samples in "
                "the queue folder, or start a new run with a larger query.initial."
            )
        elif all(
            counts.asked == counts.labels + counts.audit + counts.unknown for counts in acquired.values()
        ):
            remedy = "Start a new run with a larger query.initial."
        raise InputError(f"No site has a label to train on. {remedy}")


def labels_changed(server: Server, cycle: int, finished: bool) -> bool:
    """Ask the sites whether annotators have changed any label since a cycle took them."""
    federation = server.federation
    if server.run.experiment.query.oracle != "human":
        return False
    agreed = server.run.agreed
    request = Recheck(cycle=cycle, classes=agreed.classes, mask_values=agreed.mask_values, finished=finished)
    requests = dict.fromkeys(federation.members, request)
    replies = of_kind(Rechecked, federation.ask(requests, f"the corrections to cycle {cycle}"))
    # An unfinished cycle may go on, since whatever comes after it stops for these.
    if finished and (refusing := {site: reply.refused for site, reply in replies.items() if reply.refused}):
        lines = ["The run is finished, but some answers that came later cannot be read."]
        for site, refused in refusing.items():
            lines += [f"  {site}:", *_refusals(refused, SiteFolder(server.folder.site(site)))]
        raise InputError("\n".join([*lines, "Mend them, and run the same command again."]))
    return any(reply.changed for reply in replies.values())


def _briefing(server: Server, previous: Previous) -> tuple[LastCycle, Arrays, Array]:
    """Gather what a query needs: the previous cycle's end, its arrays, and adaptive allocation's counts."""
    federation, method, before = server.federation, server.method, previous.record
    cycle, sites, arrays = federation.record.cycle, federation.members, prefixed("model", previous.weights)
    last = LastCycle(
        all_labels=before.all_labels,
        omega=before.omega,
        federation_counts=before.fitted_counts(),
        statistic=before.statistic,
    )
    if cycle in server.run.refits:
        return last, arrays, np.empty(0)
    if method.sums:
        request = SumForStrategy(cycle=cycle, last=last, arrays=arrays)
        total, _ = federation.sum(method.sums, request, sites, f"the sums of cycle {cycle}")
        arrays = arrays | prefixed("sums", total)

    counts = []
    if server.run.experiment.query.allocation == "adaptive":
        thresholds, most = allocation.THRESHOLDS.tolist(), _total(server, before)
        survey = Survey(cycle=cycle, last=last, thresholds=thresholds, most=most, arrays=arrays)
        asked = federation.ask(dict.fromkeys(sites, survey), f"the survey of cycle {cycle}")
        replies = of_kind(Surveyed, asked)
        counts = [replies[site].counts if site in replies else [0] * len(thresholds) for site in sites]
    if method.strategy.statistic and last.statistic is None:
        last = last.model_copy(
            update={"statistic": StrategyMean(method.strategy).of(federation, last, arrays)}
        )
    return last, arrays, np.array(counts)


def _budgets(server: Server, previous: CycleRecord | None, counts_above: Array) -> dict[str, int]:
    run, federation = server.run, server.federation
    config, cycle, sites = run.experiment.query, federation.record.cycle, federation.members
    pools = np.array([run.sites[site].pool for site in sites])
    room, total = _room(server, previous), _total(server, previous)
    if any(site.parts for site in run.sites.values()):
        budgets = np.where(pools > 0, total, 0)
    elif previous and config.allocation != "equal":
        bounds = np.full(len(sites), config.floor), np.minimum(room, config.cap or total)
        if config.allocation == "adaptive":
            budgets = allocation.adaptive(total, counts_above, *bounds)
        else:
            budgets = allocation.proportional(total, pools, *bounds)
    else:
        amounts = config.budget if previous else config.initial or config.budget
        wanted = allocation.wanted(amounts, _pools(server))
        budgets = np.minimum(wanted, room)
        for index in np.flatnonzero((room > 0) & (room < wanted)):
            federation.note(
                f"Cycle {cycle}: site '{sites[index]}' has only {room[index]} samples left to acquire, "
                "and takes them all."
            )
    return dict(zip(sites, budgets.tolist(), strict=True))


def _room(server: Server, previous: CycleRecord | None) -> Array:
    """How many more samples each site may ask for."""
    pools, held = _pools(server), previous.holdings if previous else {}
    asked = [migrate.asked(held[s].asked, held[s].remaining, pools[s]) if s in held else 0 for s in pools]
    limits = allocation.limits(server.run.experiment.query, pools)
    return np.asarray(np.maximum(limits - asked, 0))


def _pools(server: Server) -> dict[str, int]:
    return {site: server.run.sites[site].pool for site in server.federation.members}


def _total(server: Server, previous: CycleRecord | None) -> int:
    """What equal allocation would spend. Once budgets or pools have changed, its history is not known."""
    run, federation = server.run, server.federation
    config, merged = run.experiment.query, [pool for site in run.sites.values() for pool in site.parts]
    pools = {str(place): pool for place, pool in enumerate(merged)} or _pools(server)
    if previous and any(change.kind in ("budget", "samples", "site", "refit") for change in run.changes):
        return int(min(allocation.wanted(config.budget, pools).sum(), _room(server, previous).sum()))
    return int(allocation.scheduled(config, pools, federation.record.cycle).sum())


def _instructions(waiting: Mapping[str, Waiting], folder: RunFolder, cycle: int) -> FealError:
    lines = [f"Cycle {cycle} is waiting for labels."]
    for name, reply in waiting.items():
        site = SiteFolder(folder.site(name))
        table = site.queue_table(cycle)
        where = table if site.queue.is_dir() else f"{table.relative_to(site.path)} in its state folder"
        lines.append(f"  {name}: {reply.unanswered} to answer in {where}")
        lines += _refusals(reply.refused, site) if reply.refused else []
    lines.append(
        "Label them in the browser with `feal annotate`. Or fill in the `label` column, or write `skip`; "
        "or put Label Studio's export in the same folder, where README.txt has the details. Then run the "
        "same command again."
    )
    refused = any(reply.refused for reply in waiting.values())
    return (InputError if refused else WaitingForLabels)("\n".join(lines))


def _refusals(count: int, site: SiteFolder) -> list[str]:
    details = [f"See {SiteFolder.problems.pattern}."]
    if site.problems.is_file():
        details = site.problems.read_text("utf-8").splitlines()[:10]
    return [f"    {line}" for line in (f"{count} refused; the other answers are kept.", *details)]
