"""How a site chooses a cycle's samples and has them labelled."""

import numpy as np

from feal import query
from feal.annotation import roles
from feal.config import Experiment
from feal.federation.messages import Acquire, Holdings, Standing, Survey, Surveyed, Waiting
from feal.maths.arrays import Array, Arrays
from feal.progress import Event, Progress, silent
from feal.site import views
from feal.site.source import Models
from feal.site.workspace import Workspace
from feal.storage import store


def validation_share(experiment: Experiment) -> float:
    """No label is held out unless something is judged by it."""
    needed = experiment.calibration.enabled or experiment.train.stop_on != "none"
    return experiment.calibration.validation if needed and experiment.model.head != "analytic" else 0.0


class Acquisition:
    def __init__(self, workspace: Workspace) -> None:
        self._site = workspace
        self.progress: Progress = silent
        self._prepared: dict[int, tuple[Models, query.Pool]] = {}

    def survey(self, request: Survey) -> Surveyed:
        _, pool = self._prepare(request.cycle, request.arrays, request.standing)
        strategy, statistic = query.resolve(self._site.experiment.query.strategy), None
        if strategy.statistic and request.standing.statistic is None and pool.labelled:
            statistic = strategy.statistic(pool)
        priorities = np.sort(strategy.priority(pool)) if request.thresholds and len(pool) else np.empty(0)
        above = len(priorities) - np.searchsorted(priorities, request.thresholds, side="right")
        return Surveyed(statistic=statistic, counts=np.minimum(above, request.most).tolist())

    def acquire(self, request: Acquire) -> Holdings | Waiting:
        site, ledger, cycle, standing = self._site, self._site.ledger, request.cycle, request.standing
        if standing and standing.last_round is not None and cycle - 1 not in ledger.drawn():
            raise ledger.lost(f"it lacks cycle {cycle - 1}, in which this site trained")
        site.adopt(request.agreed)
        if standing:
            site.memory.save_global(cycle - 1, request.arrays, standing.last_round)
        if cycle not in ledger.drawn():
            self._ask(cycle, self._choose(request))
        batch = [entry for entry in ledger.entries(cycle) if entry.cycle == cycle]
        refused = site.oracle.consult(batch, lambda rows: self._uncertainty(request, rows))
        self._prepared = {}
        site.forget_division()
        known = ledger.entries(ledger.latest_cycle())
        labelled = ((e.id, e.label, e.cycle, e.role) for e in known if e.label is not None)
        store.write_csv(site.folder / "labels.csv", ("id", "label", "cycle", "role"), labelled)
        unanswered = sum(not entry.answered for entry in known if entry.cycle == cycle)
        if unanswered or refused:
            return Waiting(unanswered=unanswered, refused=refused)
        return site.division(cycle).holdings()

    def _choose(self, request: Acquire) -> Array:
        """Rows of the pool. A site's first batch is the labels that it has already, filled up at random."""
        site, cycle, config = self._site, request.cycle, self._site.experiment.query
        before = site.division(cycle - 1)
        if request.standing is None or not before.entries:
            known = site.oracle.already_labelled()
            others = site.rng(cycle, "first labels").permutation(np.setdiff1d(before.unasked_rows, known))
            return np.concatenate([known, others[: max(request.budget - len(known), 0)]])
        models, pool = self._prepare(cycle, request.arrays, request.standing)
        chosen = query.select(
            config.strategy, pool, request.budget, site.seed(cycle, "query"), **config.options
        )
        if len(chosen):
            views.save_query(site, cycle, models, before.unasked, chosen)
        return np.asarray(before.unasked_rows[chosen])

    def _ask(self, cycle: int, rows: Array) -> None:
        site, pool, before = self._site, self._site.data.pool, self._site.division(cycle - 1)
        groups, earlier = pool.groups[[*before.asked, *rows]], [entry.role for entry in before.entries]
        share, rng = validation_share(site.experiment), site.rng(cycle, "roles")
        assigned = roles.assign(groups, earlier, share, rng, site.experiment.train.restart)
        moved = {e.id: role for e, role in zip(before.entries, assigned, strict=False) if role != e.role}
        site.ledger.ask(cycle, dict(zip(pool.subset(rows).ids, assigned[len(earlier) :], strict=True)), moved)

    def _prepare(self, cycle: int, weights: Arrays, standing: Standing) -> tuple[Models, query.Pool]:
        """The pool from which `cycle`'s batch is chosen. A survey's predictions serve the selection too."""
        if cycle not in self._prepared:
            models = Models(self._site, weights, cycle - 1, standing)
            self._prepared = {cycle: (models, models.pool(self._show))}
        models, pool = self._prepared[cycle]
        pool.statistic = standing.statistic
        return models, pool

    def _show(self, done: int, total: int) -> None:
        self.progress(Event(text=f"Choosing at {self._site.name}", done=done, total=total, work="query"))

    def _uncertainty(self, request: Acquire, rows: Array) -> Array | None:
        """What annotators are told of each sample."""
        if request.standing is None or not len(rows):
            return None
        models, _ = self._prepare(request.cycle, request.arrays, request.standing)
        network, outputs = models.network("global"), models.outputs_on(self._site.data.pool.subset(rows))
        scores = (network.uncertainty(alpha, features) for alpha, features in outputs)
        return np.concatenate([score.reshape(len(score), -1).mean(axis=1) for score in scores])
