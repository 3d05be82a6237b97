"""A site chooses a cycle's samples, and has them labelled."""

import copy
import math
from collections.abc import Callable
from itertools import count

import numpy as np
from torch.nn import functional

from feal import query
from feal.annotation.labels import SiteLabels, assign_roles, draw_audit
from feal.annotation.ledger import AUDIT
from feal.annotation.oracle import Suggestion
from feal.data import Samples
from feal.data.embedding import Embedded
from feal.errors import InputError
from feal.federation.messages import (
    Acquire,
    Acquired,
    LastCycle,
    Recheck,
    Rechecked,
    Survey,
    Surveyed,
    Waiting,
)
from feal.maths.arrays import Array, Arrays, part
from feal.methods.algorithm import Fitted
from feal.models import Network, runtime
from feal.progress import Event, Progress, silent
from feal.query.herding import CANDIDATES, covering
from feal.schema import Schema
from feal.site import diagnostics, releases
from feal.site.memory import Memory
from feal.site.models import LocalModel, SiteModels
from feal.site.workspace import Workspace
from feal.storage import tables

NO_ROWS = np.empty(0, np.intp)
MOST_PICKS = 1000
"""A larger batch covers the pool by its size, and the rest of it stays random."""
COARSE_VALUES = 64
"""For a covering batch, each channel of an image or signal is averaged down to this many values."""
BATCH = 32


class Acquisition:
    """A site's part in a query. It draws each cycle's batch once, and writes it in the ledger."""

    def __init__(self, site: Workspace, local_model: LocalModel) -> None:
        self._site, self._local_model = site, local_model
        self.progress: Progress = silent
        self._memory = Memory(site.files)
        self._prepared: dict[int, tuple[SiteModels, query.Pool]] = {}

    def survey(self, request: Survey) -> Surveyed:
        _, pool = self.prepare(request.cycle, request.arrays, request.last)
        strategy = self._site.method.strategy
        priorities = np.sort(strategy.priority(pool)) if request.thresholds and len(pool) else np.empty(0)
        above = len(priorities) - np.searchsorted(priorities, request.thresholds, side="right")
        return Surveyed(counts=np.minimum(above, request.most).tolist())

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
        refused = site.oracle.consult(batch, lambda rows: self._suggestions(request, rows))
        self._prepared = {}
        site.forget_labels()
        ledger.export(site.oracle.is_unknown)
        # Annotators' labels are not in the data, so people will join them to its rows.
        if site.experiment.query.oracle == "human":
            tables.mark_rows(site.files.labels, site.data.renumbered)
        now = ledger.entries(ledger.latest_cycle())
        unanswered = sum(not entry.answered for entry in now if entry.cycle == cycle)
        if refused or (unanswered and not request.refit):
            return Waiting(unanswered=unanswered, refused=refused)
        return self._counts(site.labels(cycle))

    def recheck(self, request: Recheck) -> Rechecked:
        site = self._site
        if not site.files.schema_file.exists():  # It is new to the run.
            return Rechecked(changed=False, refused=0)
        site.adopt(site.schema.model_copy(update=request.model_dump(include={"classes", "mask_values"})))
        site.enrol()
        changed, refused = site.oracle.changes(request.cycle)
        # A run that is trained again from its start keeps each correction in the cycle that took it.
        is_replayed = not request.finished and request.cycle < site.ledger.latest_cycle()
        return Rechecked(changed=changed and not is_replayed, refused=refused)

    def _counts(self, labels: SiteLabels) -> Acquired:
        by_class = self._site.method.runner.target.class_counts
        unlabelled = {entry.id for entry in labels.entries if entry.role == AUDIT and entry.label is None}
        disputed = unlabelled and unlabelled & self._site.ledger.disputed()
        return Acquired(
            labels=len(labels.training) + len(labels.validation),
            training=len(labels.training),
            remaining=len(labels.unasked_rows),
            audit=sum(entry.role == AUDIT and entry.label is not None for entry in labels.entries),
            unknown=len(labels.unknown),
            held_back=labels.held_back,
            disputed=len(disputed),
            asked=len(labels.entries),
            training_counts=by_class(labels.training.targets).sum(axis=0).tolist(),
            validation_counts=by_class(labels.validation.targets).sum(axis=0).tolist(),
        )

    def _draw(self, request: Acquire) -> None:
        site, cycle = self._site, request.cycle
        # In a run that is being trained again, the site may have had no part in an earlier cycle.
        if request.refit or cycle < site.ledger.latest_cycle():
            site.ledger.ask(cycle, {})
        elif site.labels(cycle - 1).entries and request.last:
            self._ask(cycle, self._choose(request, request.last))
        else:
            audit = draw_audit(site.data.pool.groups, site.experiment.query.audit, site.rng("audit"))
            self._ask(cycle, self._first(request, audit), audit)

    def _first(self, request: Acquire, audit: Array) -> Array:
        """The pool's rows of a site's first batch: the labels that it has already, filled up."""
        site, cycle = self._site, request.cycle
        known, free = site.oracle.already_labelled(), np.setdiff1d(site.labels(cycle - 1).unasked_rows, audit)
        known = np.intersect1d(known, free)
        others = site.rng(cycle, "first labels").permutation(np.setdiff1d(free, known))
        wanted = max(request.budget - len(known), 0)
        if site.experiment.query.first == "coverage":
            others = _covering_first(site.data.pool, others, known, wanted, site.schema)
        if (fewest := site.policy.min_labels) > 1:  # A batch of fewer patients could not be trained on.
            leading = np.sort(np.unique(site.data.pool.groups[others], return_index=True)[1])[:fewest]
            others = np.concatenate([others[leading], np.delete(others, leading)])
        return np.concatenate([known, others[:wanted]])

    def _choose(self, request: Acquire, last: LastCycle) -> Array:
        site, cycle, config = self._site, request.cycle, self._site.experiment.query
        before = site.labels(cycle - 1)
        models, pool = self.prepare(cycle, request.arrays, last)
        chosen = query.select(
            site.method.strategy, pool, request.budget, site.seed(cycle, "query"), **config.options
        )
        self._memory.save(*site.method.strategy.memory_of(pool), before.unasked.ids, (cycle, 0))
        if len(chosen):
            diagnostics.save_query(site, cycle, models, before.unasked, chosen)
        return np.asarray(before.unasked_rows[chosen])

    def _ask(self, cycle: int, rows: Array, audit: Array = NO_ROWS) -> None:
        site, pool = self._site, self._site.data.pool
        before = [entry for entry in site.labels(cycle - 1).entries if entry.role != AUDIT]
        groups, earlier = pool.groups[[*site.oracle.rows(before), *rows]], [entry.role for entry in before]
        share, rng = site.method.algorithm.validation_share, site.rng(cycle, "roles")
        if (fewest := site.policy.min_labels) > 1:
            assigned = releases.assign_roles(groups, earlier, share, rng, fewest)
        else:
            assigned = assign_roles(groups, earlier, share, rng, site.experiment.train.restart)
        moved = {e.id: role for e, role in zip(before, assigned, strict=False) if role != e.role}
        batch = dict(zip(pool.subset(rows).ids, assigned[len(earlier) :], strict=True))
        site.ledger.ask(cycle, dict.fromkeys(pool.subset(audit).ids, AUDIT) | batch, moved)

    def prepare(self, cycle: int, arrays: Arrays, last: LastCycle) -> tuple[SiteModels, query.Pool]:
        """The pool from which `cycle`'s batch is chosen. A survey's predictions serve the selection too."""
        if cycle not in self._prepared:
            personal = self._site.method.runner.widened(self._site.state.personal(cycle - 1))
            fitted = Fitted(cycle - 1, part(arrays, "model") | personal, last)
            models = SiteModels(self._site, fitted, self._local_model)
            self._prepared = {cycle: (models, models.pool(self._show))}
        models, pool = self._prepared[cycle]
        pool.statistic, pool.sums = last.statistic, {n: a.copy() for n, a in part(arrays, "sums").items()}
        self._memory.recall(pool, models.unasked.ids, (cycle, 0))
        return models, pool

    def summed(self, cycle: int, arrays: Arrays, last: LastCycle) -> query.Pool:
        """The pool over which a strategy's sums are taken."""
        models, pool = self.prepare(cycle, arrays, last)
        if (samples := self._site.summed_pool(cycle - 1)) is not models.unasked:
            models = copy.copy(models)
            models.unasked = samples
            pool = models.pool(self._show)
            pool.statistic, pool.unknown = last.statistic, None
            self._memory.recall(pool, samples.ids, (cycle, 0))
        return pool

    def after_epoch(
        self, mark: tuple[int, int], weights: Arrays, all_labels: bool, epochs: int
    ) -> Callable[[Arrays], None] | None:
        """Make what a round calls with each epoch's weights, if the strategy has yet to watch this round."""
        site, (cycle, round_), strategy = self._site, mark, self._site.method.strategy
        hook, ids = strategy.after_epoch, site.labels(cycle).unasked.ids if strategy.after_epoch else []
        if not hook or not ids or self._memory.has_seen(cycle, round_):
            return None
        last = LastCycle(all_labels=all_labels, omega=None, federation_counts=[], statistic=None)
        numbers, position, memory = count(1), (cycle, round_ + 1), list[Arrays]()

        def watch(trained: Arrays) -> None:
            epoch = query.Epoch(*position, next(numbers))

            def in_training(model: str, fitted: Fitted) -> Network:
                if model != "local":
                    raise InputError(f"During training a pool has no '{model}' model. Use local or global.")
                return site.method.runner.copy(trained)

            with runtime.seeded(site.seed(*epoch, "hook"), site.method.runner.device):
                pool = SiteModels(site, Fitted(cycle, weights, last), in_training, epoch).pool()
                if memory:
                    pool.memory, pool.site_memory = memory
                else:
                    self._memory.recall(pool, ids, position)
                hook(pool, epoch)
            memory[:] = strategy.memory_of(pool)
            if epoch.number == epochs:
                self._memory.save(memory[0], memory[1], ids, position)

        return watch

    def _show(self, done: int, total: int) -> None:
        self.progress(Event(text=f"Choosing at {self._site.name}", done=done, total=total, work="query"))

    def _suggestions(self, request: Acquire, rows: Array) -> list[Suggestion] | None:
        """What annotators may be told of each sample."""
        if request.last is None or not len(rows):
            return None
        models, _ = self.prepare(request.cycle, request.arrays, request.last)
        network, decide = models.network("global"), self._site.method.runner.target.decide
        suggestions: list[Suggestion] = []
        for alpha, features in models.outputs_on(self._site.data.pool.subset(rows)):
            suggestions += map(Suggestion, network.uncertainty(alpha, features).tolist(), decide(alpha))
        return suggestions

    def audit_leaks(self) -> list[str]:
        """Say why the audit flatters the model, if it does. The words go to the server, so they hold no id.

        An audit takes whole patients, but only those known when it is drawn, and only within its site.
        """
        site, pool, experiment = self._site, self._site.data.pool, self._site.experiment
        if not experiment.query.audit:
            return []
        row_of = {sample: row for row, sample in enumerate(pool.ids)}
        entries = [entry for entry in site.ledger.entries(site.ledger.latest_cycle()) if entry.id in row_of]
        audit = np.array([row_of[entry.id] for entry in entries if entry.role == AUDIT], np.intp)
        trained = [row_of[entry.id] for entry in entries if entry.role != AUDIT]
        if not entries and len(site.data.shared):
            audit = draw_audit(pool.groups, experiment.query.audit, site.rng("audit"))
        leaking = np.isin(pool.groups[audit], pool.groups[trained])
        if experiment.train.sharing != "local":
            leaking |= np.isin(audit, site.data.shared)
        if not leaking.any():
            return []
        return [
            f"The audit at site '{site.name}' leaks: {leaking.sum()} of its {len(audit)} samples share a "
            "group or their content with a training sample. Scores will flatter the model."
        ]


def _covering_first(pool: Samples, shuffled: Array, known: Array, budget: int, schema: Schema) -> Array:
    """Bring forward those of the `shuffled` rows that best stand for what the `known` rows do not.

    No model has a say in it, so all methods of a benchmark share the batch.
    """
    if not 0 < budget < len(shuffled):
        return shuffled
    candidates = shuffled[:CANDIDATES]
    points = _points(pool, np.concatenate([candidates, known[:CANDIDATES]]), schema)
    picks = covering(points[: len(candidates)], points[len(candidates) :], min(budget, MOST_PICKS))
    return np.concatenate([shuffled[picks], np.delete(shuffled, picks)])


def _points(pool: Samples, rows: Array, schema: Schema) -> Array:
    if isinstance(pool.inputs, Embedded):
        features = pool.inputs.upright[pool.rows[rows]]
        spread = features.std(axis=0, dtype=np.float64)
        return np.asarray(features / np.where(spread > 0, spread, 1), np.float32)
    batches = (pool.batch(rows[start : start + BATCH], schema) for start in range(0, len(rows), BATCH))
    if axes := schema.shape[1:]:
        size = [min(side, math.ceil(COARSE_VALUES ** (1 / len(axes)))) for side in axes]
        batches = (functional.interpolate(batch, size, mode="area") for batch in batches)
    return np.concatenate([batch.flatten(1).numpy() for batch in batches])
