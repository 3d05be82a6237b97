"""The start of a cycle: budgets are set, and each site chooses and annotates."""

import numpy as np

from feal.assembly import Method
from feal.config.sections import count_of
from feal.errors import FealError, InputError, WaitingForLabels
from feal.federation import messages
from feal.federation.federation import Federation
from feal.federation.messages import Acquired, LastCycle, Message, Waiting
from feal.maths.arrays import Array, prefixed
from feal.server import allocation
from feal.storage import store
from feal.storage.folders import RunFolder
from feal.storage.records import CycleRecord, RunRecord
from feal.training.algorithm import Previous
from feal.training.strategy_sums import SumForStrategy


class _Briefing:
    """What the sites are told of the previous cycle, and of one another, for a query."""

    def __init__(self, previous: Previous) -> None:
        self.arrays = prefixed("model", previous.weights)
        self.statistic = previous.record.statistic
        self.record, self._counts = previous.record, previous.record.fitted_counts()

    def last(self) -> LastCycle:
        return LastCycle(
            all_labels=self.record.all_labels,
            omega=self.record.omega,
            federation_counts=self._counts,
            statistic=self.statistic,
        )


def acquire(
    run: RunRecord, method: Method, folder: RunFolder, federation: Federation, previous: Previous | None
) -> None:
    """Fills in the record's label counts."""
    record, target = federation.record, method.runner.target
    classes = target.class_counts(target.blank()[1]).shape[1]
    if any(change.cycle >= record.cycle and change.kind in ("class", "site") for change in run.changes):
        amendments = dict.fromkeys(federation.members, messages.Amend(agreed=run.agreed))
        federation.ask(amendments, messages.Computed, f"the changes of cycle {record.cycle}")
    briefing = _Briefing(previous) if previous else None
    if briefing and method.sums:
        request = SumForStrategy(cycle=record.cycle, last=briefing.last(), arrays=briefing.arrays)
        total, _ = federation.sum(
            method.sums, request, federation.members, f"the sums of cycle {record.cycle}"
        )
        briefing.arrays = briefing.arrays | prefixed("sums", total)
    counts_above = _survey(run, method, federation, briefing) if briefing else np.empty(0)
    record.statistic = briefing.statistic if briefing else None
    before = previous.record if previous else None
    requests = {
        site: messages.Acquire(
            cycle=record.cycle,
            budget=budget,
            agreed=run.agreed,
            trained=previous is not None and site in previous.record.last_rounds,
            last=briefing.last() if briefing else None,
            arrays=briefing.arrays if briefing else {},
        )
        for site, budget in _budgets(run, federation, before, counts_above).items()
    }

    def fault(reply: Message) -> str | None:
        return (
            "its counts are malformed"
            if isinstance(reply, Acquired) and not _add_up(reply, classes)
            else None
        )

    kinds: tuple[type[Message], ...] = (Acquired, Waiting)
    replies = federation.ask(requests, kinds, f"the query of cycle {record.cycle}", fault)
    if waiting := {site: reply for site, reply in replies.items() if isinstance(reply, Waiting)}:
        unanswered = {site: reply.unanswered for site, reply in waiting.items()}
        store.write_json(folder.waiting_file, {"cycle": record.cycle, "unanswered": unanswered})
        raise _instructions(waiting, folder, record.cycle)
    folder.waiting_file.unlink(missing_ok=True)
    held = {site: reply for site, reply in replies.items() if isinstance(reply, Acquired)}
    record.holdings = dict(sorted(((previous.record.holdings if previous else {}) | held).items()))
    record.present = list(held)
    if not any(holdings.training for holdings in held.values()):
        raise InputError("No site has a label to train on. Label some of the samples that were skipped.")


def read_reviews(run: RunRecord, folder: RunFolder, federation: Federation) -> bool:
    """Have the sites read their answers to a finished cycle, and say whether the audit has changed."""
    record = federation.record
    request = messages.Acquire(cycle=record.cycle, budget=0, agreed=run.agreed, trained=False, last=None)
    sites = [site for site in federation.members if site in record.present and record.holdings[site].disputed]
    kinds: tuple[type[Message], ...] = (Acquired, Waiting)
    replies = federation.ask(dict.fromkeys(sites, request), kinds, f"the reviews of cycle {record.cycle}")
    if waiting := {site: reply for site, reply in replies.items() if isinstance(reply, Waiting)}:
        raise _instructions(waiting, folder, record.cycle)
    before = dict(record.holdings)
    for site, reply in replies.items():
        record.holdings[site] = before[site].model_copy(
            update=reply.model_dump(include={"audit", "disputed"})
        )
    return record.holdings != before


def _add_up(held: Acquired, classes: int) -> bool:
    counts = held.training_counts, held.validation_counts
    return (
        all(len(own) == classes and min(own) >= 0 for own in counts)
        and 0 <= held.training <= min(held.labels, sum(held.training_counts))
        and held.remaining >= 0
    )


def _budgets(
    run: RunRecord, federation: Federation, previous: CycleRecord | None, counts_above: Array
) -> dict[str, int]:
    config, cycle, sites = run.experiment.query, federation.record.cycle, federation.members
    pools = np.array([run.sites[site].pool for site in sites])
    room, total = _room(run, federation, previous), _total(run, federation, previous)
    if any(site.parts for site in run.sites.values()):
        budgets = np.where(pools > 0, total, 0)
    elif previous and config.allocation != "equal":
        bounds = np.full(len(sites), config.floor), np.minimum(room, config.cap or total)
        if config.allocation == "adaptive":
            budgets = allocation.adaptive(total, counts_above, *bounds)
        else:
            budgets = allocation.proportional(total, pools, *bounds)
    else:
        amount = config.budget if previous else config.initial or config.budget
        wanted = np.array([count_of(amount, int(pool)) for pool in pools])
        budgets = np.minimum(wanted, room)
        for index in np.flatnonzero((room > 0) & (room < wanted)):
            federation.note(
                f"Cycle {cycle}: site '{sites[index]}' has only {room[index]} samples left to acquire, "
                "and takes them all."
            )
    return dict(zip(sites, budgets.tolist(), strict=True))


def _room(run: RunRecord, federation: Federation, previous: CycleRecord | None) -> Array:
    """How many more samples each site may ask for."""
    pools = np.array([run.sites[site].pool for site in federation.members])
    held = [previous.holdings.get(site) if previous else None for site in federation.members]
    asked = [
        0 if own is None else own.asked or pool - own.remaining for own, pool in zip(held, pools, strict=True)
    ]
    return np.asarray(np.maximum(allocation.limits(run.experiment.query, pools) - asked, 0))


def _total(run: RunRecord, federation: Federation, previous: CycleRecord | None) -> int:
    """What equal allocation would spend. Once budgets or pools have changed, its history is not known."""
    config, sites = run.experiment.query, [run.sites[site] for site in federation.members]
    pools = np.array([pool for site in sites for pool in site.parts or [site.pool]])
    if previous and any(change.kind in ("budget", "samples", "site") for change in run.changes):
        wanted = sum(count_of(config.budget, int(pool)) for pool in pools if pool)
        return min(wanted, int(_room(run, federation, previous).sum()))
    return int(allocation.scheduled(config, pools, federation.record.cycle).sum())


def _survey(run: RunRecord, method: Method, federation: Federation, briefing: _Briefing) -> Array:
    """Sets the strategy's statistic if it has one, and returns the counts for adaptive allocation."""
    cycle, most = federation.record.cycle, _total(run, federation, briefing.record)
    thresholds = allocation.THRESHOLDS.tolist() if run.experiment.query.allocation == "adaptive" else []
    if not thresholds and (briefing.statistic is not None or not method.strategy.statistic):
        return np.empty(0)
    requests = {
        site: messages.Survey(
            cycle=cycle, last=briefing.last(), thresholds=thresholds, most=most, arrays=briefing.arrays
        )
        for site in federation.members
    }

    def fault(reply: messages.Surveyed) -> str | None:
        sound = len(reply.counts) == len(thresholds) and (np.diff([0, *reply.counts]) >= 0).all()
        return None if sound and np.isfinite(reply.statistic or 0) else "its survey is malformed"

    replies = federation.ask(requests, messages.Surveyed, f"the survey of cycle {cycle}", fault)
    if statistics := [reply.statistic for reply in replies.values() if reply.statistic is not None]:
        briefing.statistic = float(np.mean(statistics))
    return np.array(
        [replies[s].counts if s in replies else [0] * len(thresholds) for s in federation.members]
    )


def _instructions(waiting: dict[str, Waiting], folder: RunFolder, cycle: int) -> FealError:
    lines = [f"Cycle {cycle} is waiting for labels."]
    for site, reply in waiting.items():
        queue = folder.site(site) / "queue"
        where = (
            queue / f"cycle-{cycle}.csv" if queue.is_dir() else f"queue/cycle-{cycle}.csv in its state folder"
        )
        lines.append(f"  {site}: {reply.unanswered} to answer in {where}")
        if reply.refused:
            problems = queue / "problems.txt"
            details = (
                problems.read_text("utf-8").splitlines()[:10]
                if problems.is_file()
                else ["See queue/problems.txt."]
            )
            lines += [
                f"    {reply.refused} refused; the other answers are kept.",
                *(f"    {d}" for d in details),
            ]
    lines.append(
        "Label them in the browser with `feal annotate`. Or fill in the `label` column, or write `skip`; "
        "or put "
        "Label Studio's export in the same folder, where README.txt has the details. Then run the same "
        "command "
        "again."
    )
    refused = any(reply.refused for reply in waiting.values())
    return (InputError if refused else WaitingForLabels)("\n".join(lines))
