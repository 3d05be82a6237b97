"""How a site chooses a cycle's samples and has them labelled."""

from typing import TYPE_CHECKING

import numpy as np

from feal import query
from feal.annotation import readers, roles
from feal.annotation.labels import SiteLabels
from feal.annotation.ledger import AUDIT
from feal.annotation.oracle import Suggestion
from feal.federation.messages import Acquire, Acquired, LastCycle, Survey, Surveyed, Waiting
from feal.maths.arrays import Array, Arrays, part
from feal.progress import Event, Progress, silent
from feal.site import diagnostics
from feal.site.first_batch import covering_first
from feal.site.rows import mark
from feal.site.source import Models
from feal.training.algorithm import Fitted

if TYPE_CHECKING:
    from feal.site.site import Site

NO_ROWS = np.empty(0, np.intp)


class Acquisition:
    def __init__(self, site: "Site") -> None:
        self._site = site
        self.progress: Progress = silent
        self._prepared: dict[int, tuple[Models, query.Pool]] = {}

    def survey(self, request: Survey) -> Surveyed:
        _, pool = self.prepare(request.cycle, request.arrays, request.last)
        strategy, statistic = self._site.method.strategy, None
        if strategy.statistic and request.last.statistic is None and pool.labelled:
            statistic = strategy.statistic(pool)
        priorities = np.sort(strategy.priority(pool)) if request.thresholds and len(pool) else np.empty(0)
        above = len(priorities) - np.searchsorted(priorities, request.thresholds, side="right")
        return Surveyed(statistic=statistic, counts=np.minimum(above, request.most).tolist())

    def acquire(self, request: Acquire) -> Acquired | Waiting:
        site, ledger, cycle, last = self._site, self._site.ledger, request.cycle, request.last
        if request.trained and cycle - 1 not in ledger.drawn():
            raise ledger.lost(f"it lacks cycle {cycle - 1}, in which this site trained")
        site.adopt(request.agreed)
        if last:
            site.state.save_global(cycle - 1, part(request.arrays, "model"))
        site.enrol()
        if cycle not in ledger.drawn():
            self._draw(request)
        batch = [entry for entry in ledger.entries(cycle) if entry.cycle == cycle]
        refused = site.oracle.consult(batch, lambda rows: self._opinion(request, rows))
        self._prepared = {}
        site.forget_labels()
        ledger.export()
        # Annotators' labels are not in the data, so people will join them to its rows.
        if site.experiment.query.oracle == "human":
            mark(site.folder / "labels.csv", site.data.renumbered)
        unanswered = sum(
            not entry.answered for entry in ledger.entries(ledger.latest_cycle()) if entry.cycle == cycle
        )
        if unanswered or refused:
            return Waiting(unanswered=unanswered, refused=refused)
        return self._counts(site.labels(cycle))

    def _counts(self, labels: SiteLabels) -> Acquired:
        count = self._site.method.runner.target.class_counts
        unlabelled = {entry.id for entry in labels.entries if entry.role == AUDIT and entry.label is None}
        disputed = unlabelled and unlabelled.intersection(readers.disputed(self._site.ledger.answers()))
        return Acquired(
            labels=len(labels.training) + len(labels.validation),
            training=len(labels.training),
            remaining=len(labels.unasked_rows),
            audit=len(labels.audit),
            disputed=len(disputed),
            asked=len(labels.entries),
            training_counts=count(labels.training.targets).sum(axis=0).tolist(),
            validation_counts=count(labels.validation.targets).sum(axis=0).tolist(),
        )

    def _draw(self, request: Acquire) -> None:
        site, cycle = self._site, request.cycle
        if cycle < site.ledger.latest_cycle():
            # The run is being trained again, and the site had no part in this cycle.
            site.ledger.ask(cycle, {})
        elif site.labels(cycle - 1).entries and request.last:
            self._ask(cycle, self._choose(request, request.last))
        else:
            audit = roles.audit(site.data.pool.groups, site.experiment.query.audit, site.rng("audit"))
            self._ask(cycle, self._first(request, audit), audit)

    def _first(self, request: Acquire, audit: Array) -> Array:
        """Rows of the pool. A site's first batch is the labels that it has already, filled up."""
        site, cycle = self._site, request.cycle
        known, free = site.oracle.already_labelled(), np.setdiff1d(site.labels(cycle - 1).unasked_rows, audit)
        known = np.intersect1d(known, free)
        others = site.rng(cycle, "first labels").permutation(np.setdiff1d(free, known))
        wanted = max(request.budget - len(known), 0)
        if site.experiment.query.first == "coverage":
            others = covering_first(site.data.pool, others, known, wanted, site.schema)
        return np.concatenate([known, others[:wanted]])

    def _choose(self, request: Acquire, last: LastCycle) -> Array:
        site, cycle, config = self._site, request.cycle, self._site.experiment.query
        before = site.labels(cycle - 1)
        models, pool = self.prepare(cycle, request.arrays, last)
        chosen = query.select(
            site.method.strategy, pool, request.budget, site.seed(cycle, "query"), **config.options
        )
        if len(chosen):
            diagnostics.save_query(site, cycle, models, before.unasked, chosen)
        return np.asarray(before.unasked_rows[chosen])

    def _ask(self, cycle: int, rows: Array, audit: Array = NO_ROWS) -> None:
        site, pool = self._site, self._site.data.pool
        before = [entry for entry in site.labels(cycle - 1).entries if entry.role != AUDIT]
        groups, earlier = pool.groups[[*site.oracle.rows(before), *rows]], [entry.role for entry in before]
        share, rng = site.method.algorithm.validation_share, site.rng(cycle, "roles")
        assigned = roles.assign(groups, earlier, share, rng, site.experiment.train.restart)
        moved = {e.id: role for e, role in zip(before, assigned, strict=False) if role != e.role}
        batch = dict(zip(pool.subset(rows).ids, assigned[len(earlier) :], strict=True))
        site.ledger.ask(cycle, dict.fromkeys(pool.subset(audit).ids, AUDIT) | batch, moved)

    def prepare(self, cycle: int, arrays: Arrays, last: LastCycle) -> tuple[Models, query.Pool]:
        """The pool from which `cycle`'s batch is chosen. A survey's predictions serve the selection too."""
        if cycle not in self._prepared:
            own = self._site.method.runner.widened(self._site.state.personal(cycle - 1))
            weights = part(arrays, "model") | own
            models = Models(self._site, Fitted(cycle - 1, weights, last))
            self._prepared = {cycle: (models, models.pool(self._show))}
        models, pool = self._prepared[cycle]
        pool.statistic, pool.sums = last.statistic, {n: a.copy() for n, a in part(arrays, "sums").items()}
        return models, pool

    def _show(self, done: int, total: int) -> None:
        self.progress(Event(text=f"Choosing at {self._site.name}", done=done, total=total, work="query"))

    def _opinion(self, request: Acquire, rows: Array) -> list[Suggestion] | None:
        """What annotators may be told of each sample."""
        if request.last is None or not len(rows):
            return None
        models, _ = self.prepare(request.cycle, request.arrays, request.last)
        network, suggestions = models.network("global"), []
        for alpha, features in models.outputs_on(self._site.data.pool.subset(rows)):
            doubts = network.uncertainty(alpha, features)
            suggestions += [
                Suggestion(float(doubt), guess)
                for doubt, guess in zip(doubts, alpha.argmax(axis=1), strict=True)
            ]
        return suggestions
