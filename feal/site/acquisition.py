"""How a site chooses a cycle's samples and has them labelled."""

from typing import TYPE_CHECKING

import numpy as np

from feal import query
from feal.algorithms.algorithm import Fitted
from feal.annotation import roles
from feal.annotation.labels import SiteLabels
from feal.federation.messages import Acquire, Acquired, LastCycle, Survey, Surveyed, Waiting
from feal.maths.arrays import Array, Arrays, part
from feal.progress import Event, Progress, silent
from feal.site import views
from feal.site.first_batch import covering_first
from feal.site.source import Models
from feal.storage import store

if TYPE_CHECKING:
    from feal.site.site import Site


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
            site.memory.save_global(cycle - 1, part(request.arrays, "model"))
        if cycle not in ledger.drawn():
            self._ask(cycle, self._choose(request))
        batch = [entry for entry in ledger.entries(cycle) if entry.cycle == cycle]
        refused = site.oracle.consult(batch, lambda rows: self._uncertainty(request, rows))
        self._prepared = {}
        site.forget_labels()
        known = ledger.entries(ledger.latest_cycle())
        labelled = ((e.id, e.label, e.cycle, e.role) for e in known if e.label is not None)
        store.write_csv(site.folder / "labels.csv", ("id", "label", "cycle", "role"), labelled)
        unanswered = sum(not entry.answered for entry in known if entry.cycle == cycle)
        if unanswered or refused:
            return Waiting(unanswered=unanswered, refused=refused)
        return self._counts(site.labels(cycle))

    def _counts(self, labels: SiteLabels) -> Acquired:
        count = self._site.method.learner.task.class_counts
        return Acquired(
            labels=len(labels.training) + len(labels.validation),
            training=len(labels.training),
            remaining=len(self._site.data.pool) - len(labels.entries),
            training_counts=count(labels.training.targets).sum(axis=0).tolist(),
            validation_counts=count(labels.validation.targets).sum(axis=0).tolist(),
        )

    def _choose(self, request: Acquire) -> Array:
        """Rows of the pool. A site's first batch is the labels that it has already, filled up."""
        site, cycle, config = self._site, request.cycle, self._site.experiment.query
        before = site.labels(cycle - 1)
        if request.last is None or not before.entries:
            known = site.oracle.already_labelled()
            others = site.rng(cycle, "first labels").permutation(np.setdiff1d(before.unasked_rows, known))
            wanted = max(request.budget - len(known), 0)
            if config.first == "coverage":
                others = covering_first(site.data.pool, others, known, wanted, site.schema)
            return np.concatenate([known, others[:wanted]])
        models, pool = self.prepare(cycle, request.arrays, request.last)
        chosen = query.select(
            site.method.strategy, pool, request.budget, site.seed(cycle, "query"), **config.options
        )
        if len(chosen):
            views.save_query(site, cycle, models, before.unasked, chosen)
        return np.asarray(before.unasked_rows[chosen])

    def _ask(self, cycle: int, rows: Array) -> None:
        site, pool, before = self._site, self._site.data.pool, self._site.labels(cycle - 1)
        groups, earlier = pool.groups[[*before.asked, *rows]], [entry.role for entry in before.entries]
        share, rng = site.method.algorithm.validation_share, site.rng(cycle, "roles")
        assigned = roles.assign(groups, earlier, share, rng, site.experiment.train.restart)
        moved = {e.id: role for e, role in zip(before.entries, assigned, strict=False) if role != e.role}
        site.ledger.ask(cycle, dict(zip(pool.subset(rows).ids, assigned[len(earlier) :], strict=True)), moved)

    def prepare(self, cycle: int, arrays: Arrays, last: LastCycle) -> tuple[Models, query.Pool]:
        """The pool from which `cycle`'s batch is chosen. A survey's predictions serve the selection too."""
        if cycle not in self._prepared:
            weights = part(arrays, "model") | self._site.memory.own(cycle - 1)
            models = Models(self._site, Fitted(cycle - 1, weights, last))
            self._prepared = {cycle: (models, models.pool(self._show))}
        models, pool = self._prepared[cycle]
        pool.statistic, pool.sums = last.statistic, {n: a.copy() for n, a in part(arrays, "sums").items()}
        return models, pool

    def _show(self, done: int, total: int) -> None:
        self.progress(Event(text=f"Choosing at {self._site.name}", done=done, total=total, work="query"))

    def _uncertainty(self, request: Acquire, rows: Array) -> Array | None:
        """What annotators are told of each sample."""
        if request.last is None or not len(rows):
            return None
        models, _ = self.prepare(request.cycle, request.arrays, request.last)
        network, outputs = models.network("global"), models.outputs_on(self._site.data.pool.subset(rows))
        scores = (network.uncertainty(alpha, features) for alpha, features in outputs)
        return np.concatenate([score.reshape(len(score), -1).mean(axis=1) for score in scores])
