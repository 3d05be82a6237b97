"""One centre's answers to the coordinator's requests."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from feal import messages, plugins, query, records, seeding, store, training
from feal.annotation import oracle_for, roles
from feal.annotation.ledger import Ledger
from feal.annotation.oracle import Oracle
from feal.arrays import Array
from feal.config import Experiment
from feal.data import Samples, SiteData
from feal.errors import FealError, InputError
from feal.messages import Message
from feal.models import runtime
from feal.progress import Event, Progress, silent
from feal.schema import Schema, Summary
from feal.site import analytic, assessment, views
from feal.site.division import Division
from feal.site.memory import Memory
from feal.site.source import Models
from feal.training import Learner

NovelSets = Callable[[Schema], Mapping[str, Samples]]


@lru_cache(maxsize=1)
def _shared_learner(experiment: str, schema: str, backbone_code: str) -> Learner:
    """The last argument only keeps a plug-in that was edited between two runs from being reused."""
    return Learner(Experiment.model_validate_json(experiment), Schema.model_validate_json(schema))


class Site:
    """All that lasts is in `folder`, so any process may serve the next message."""

    def __init__(
        self, name: str, experiment: Experiment, title: str, data: SiteData, novel: NovelSets, folder: Path
    ) -> None:
        self.name, self.experiment, self.data, self.folder = name, experiment, data, folder
        self.progress: Progress = silent
        self._title, self.novel = title, novel
        self._ledger = Ledger(folder / "ledger.sqlite")
        self._memory = Memory(folder / "state")
        self._divided: tuple[int, Division] | None = None
        self._queried: tuple[int, Models, query.Pool] | None = None

    def handle(self, request: Message) -> Message:
        handlers: dict[type[Message], Callable[[Any], Message]] = {
            messages.Describe: self._describe,
            messages.Survey: self._survey,
            messages.Acquire: self._acquire,
            messages.Train: self._train,
            messages.Moments: self._moments,
            messages.LeaveOneOut: self._leave_one_out,
            messages.Calibrate: self._calibrate,
            messages.Evaluate: self._evaluate,
        }
        # Finding the numerical libraries takes milliseconds, and these requests use none but torch.
        uses_blas = not isinstance(request, messages.Train | messages.Calibrate | messages.Evaluate)
        count = self.experiment.threads
        try:
            with threadpool_limits(count, "blas") if uses_blas else nullcontext(), runtime.threads(count):
                return handlers[type(request)](request)
        except FealError as error:
            return messages.Failure(reason=str(error), bad_input=isinstance(error, InputError))
        except Exception as error:
            log = self.folder / "error.log"
            with suppress(FealError):
                store.write_bytes(log, traceback.format_exc().encode())
            return messages.Failure(reason=f"{type(error).__name__}: {error} (traceback in {log})")

    def flush(self) -> None:
        self._memory.flush()

    @cached_property
    def summary(self) -> Summary:
        return self.data.summary()

    def _describe(self, request: messages.Describe) -> Message:
        return messages.Description(
            title=self._title,
            summary=self.summary,
            fingerprint=self.data.fingerprint,
            pool=len(self.data.pool),
            test=len(self.data.test),
            warnings=self.data.warnings,
        )

    def _survey(self, request: messages.Survey) -> Message:
        pool = self._query(request.cycle, request.arrays, request.standing)[1]
        strategy = query.resolve(self.experiment.query.strategy)
        wanted = strategy.statistic and request.standing.statistic is None and pool.labelled
        priorities = np.sort(strategy.priority(pool)) if request.thresholds and len(pool) else np.empty(0)
        above = len(priorities) - np.searchsorted(priorities, request.thresholds, side="right")
        return messages.Surveyed(
            statistic=strategy.statistic(pool) if strategy.statistic and wanted else None,
            counts=np.minimum(above, request.most).tolist(),
        )

    def _acquire(self, request: messages.Acquire) -> Message:
        cycle = request.cycle
        if (
            request.standing
            and request.standing.last_round is not None
            and cycle - 1 not in self._ledger.drawn()
        ):
            raise self._ledger.lost(f"it lacks cycle {cycle - 1}, in which this site trained")
        self._adopt(request.agreed)
        if request.standing:
            self._memory.save_global(cycle - 1, request.arrays, request.standing.last_round)
        if cycle not in self._ledger.drawn():
            self._draw(request)
        batch = [entry for entry in self._ledger.entries(cycle) if entry.cycle == cycle]
        refused = self._oracle.consult(batch, lambda rows: self._uncertainty(request, rows))
        self._divided = self._queried = None
        known = self._ledger.entries(self._ledger.latest_cycle())
        labelled = ((e.id, e.label, e.cycle, e.role) for e in known if e.label is not None)
        store.write_csv(self.folder / "labels.csv", ("id", "label", "cycle", "role"), labelled)
        division = self._division(cycle)
        unanswered = sum(not entry.answered for entry in known if entry.cycle == cycle)
        if unanswered or refused:
            self._divided = None
            return messages.Waiting(unanswered=unanswered, refused=refused)
        return division.holdings()

    def _draw(self, request: messages.Acquire) -> None:
        """Choose a cycle's batch and its roles, and put them in the ledger."""
        cycle, pool, config = request.cycle, self.data.pool, self.experiment.query
        before = self._division(cycle - 1)
        if request.standing is None or not before.entries:
            known = self._oracle.already_labelled()
            others = self._rng(cycle, "first labels").permutation(np.setdiff1d(before.unasked_rows, known))
            rows = np.concatenate([known, others[: max(request.budget - len(known), 0)]])
        else:
            models, candidates = self._query(cycle, request.arrays, request.standing)
            seed = seeding.derive(self.experiment.seed, self.name, cycle, "query")
            chosen = query.select(config.strategy, candidates, request.budget, seed, **config.options)
            rows = before.unasked_rows[chosen]
            if len(chosen):
                per_pixel, rng = self._learner.task.per_pixel, self._rng(cycle, "views")
                views.save_query(self.folder / "views", cycle, models, before.unasked, chosen, per_pixel, rng)
        earlier = [
            (pool.groups[row], entry.role) for row, entry in zip(before.asked, before.entries, strict=True)
        ]
        assigned = roles.assign(
            pool.groups[rows], earlier, self.experiment.validation_share, self._rng(cycle, "roles")
        )
        self._ledger.ask(cycle, dict(zip(pool.subset(rows).ids, assigned, strict=True)))

    def _train(self, request: messages.Train) -> Message:
        cycle, division = request.cycle, self._division(request.cycle)
        moments = {} if request.last_round is None else self._memory.local(cycle, request.last_round).moments
        seed = seeding.derive(self.experiment.seed, self.name, cycle, request.round, "training")
        state = training.fit(
            self._learner, request.arrays, moments, division.examples, division.unasked, request.round, seed
        )
        self._memory.remember(cycle, request.round, state, keep=(request.last_round, request.saved_round))
        return messages.Update(arrays=state.weights)

    def _moments(self, request: messages.Moments) -> Message:
        weights = np.array(request.class_weights)
        return messages.Sums(arrays=analytic.moments(self._learner, self._opted_in(request.cycle), weights))

    def _leave_one_out(self, request: messages.LeaveOneOut) -> Message:
        return messages.Sums(
            arrays=analytic.leave_one_out(self._learner, self._opted_in(request.cycle), request)
        )

    def _opted_in(self, cycle: int) -> Division:
        """A real centre agrees to an experiment, so these sums must not be had under another head."""
        if self.experiment.model.head != "analytic":
            raise InputError('Sums of features are sent only for model.head = "analytic".')
        return self._division(cycle)

    def _calibrate(self, request: messages.Calibrate) -> Message:
        network, candidates = self._learner.load(request.arrays), np.array(request.candidates)
        counts = assessment.validation_counts(
            self._learner, network, self._division(request.cycle), candidates
        )
        return messages.Sums(arrays=counts)

    def _evaluate(self, request: messages.Evaluate) -> Message:
        learner, network = self._learner, self._learner.load(request.arrays)
        if learner.task.per_pixel and len(self.data.test):
            views.save_outlines(self.folder / "views", learner, network, self.data, request.omega)
        familiar = assessment.familiar_samples(
            self._division(request.cycle), self._rng(request.cycle, "familiar")
        )
        others = {"validation": familiar, **{f"ood/{name}": s for name, s in self._novel_sets.items()}}
        return messages.Sums(arrays=assessment.tallies(learner, network, self.data, others, request.omega))

    def _query(
        self, cycle: int, weights: dict[str, Array], standing: messages.Standing
    ) -> tuple[Models, query.Pool]:
        """The pool from which `cycle`'s batch is chosen. A survey's predictions serve the selection too."""
        if not self._queried or self._queried[0] != cycle:
            seed = seeding.derive(self.experiment.seed, self.name, cycle, "models")
            models = Models(
                self._learner, self._division(cycle - 1), self._memory, weights, cycle - 1, standing, seed
            )
            text = f"Choosing at {self.name}"
            pool = models.pool(
                lambda done, total: self.progress(Event(text=text, done=done, total=total, work="query"))
            )
            self._queried = cycle, models, pool
        self._queried[2].statistic = standing.statistic
        return self._queried[1:]

    def _uncertainty(self, request: messages.Acquire, rows: Array) -> Array | None:
        if request.standing is None or not len(rows):
            return None
        models = self._query(request.cycle, request.arrays, request.standing)[0]
        network, outputs = models.network("global"), models.outputs_on(self.data.pool.subset(rows))
        return np.concatenate(
            [network.uncertainty(a, f).reshape(len(a), -1).mean(axis=1) for a, f in outputs]
        )

    def _division(self, cycle: int) -> Division:
        if not self._divided or self._divided[0] != cycle:
            self._divided = (
                cycle,
                Division(self._learner, self.data.pool, self._ledger.entries(cycle), self._oracle),
            )
        return self._divided[1]

    def _adopt(self, schema: Schema) -> None:
        file = self.folder / "schema.json"
        if not file.exists():
            store.write_json(file, schema.model_dump(mode="json"))
        elif self._schema != schema:
            raise InputError(
                "The site's folder belongs to a run with other classes or inputs. Use a new folder."
            )

    @cached_property
    def _schema(self) -> Schema:
        file = self.folder / "schema.json"
        try:
            return records.parse(Schema, store.read_json(file), file)
        except (FileNotFoundError, store.DamagedFile) as error:
            raise store.DamagedFile(f"{file} is missing or damaged. Restore it from a backup.") from error

    @cached_property
    def _learner(self) -> Learner:
        backbone = self.experiment.model.backbone
        code = plugins.digest(plugins.split(backbone)[0]) if plugins.is_plugin(backbone) else ""
        return _shared_learner(self.experiment.model_dump_json(), self._schema.model_dump_json(), code)

    @cached_property
    def _oracle(self) -> Oracle:
        return oracle_for(self.experiment.query, self.data, self._schema, self._ledger, self.folder)

    @cached_property
    def _novel_sets(self) -> Mapping[str, Samples]:
        return self.novel(self._schema)

    def _rng(self, cycle: int, purpose: str) -> np.random.Generator:
        return seeding.generator(self.experiment.seed, self.name, cycle, purpose)
