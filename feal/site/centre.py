"""One centre's answers to the coordinator's requests."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from feal import training
from feal.config import Experiment
from feal.data import Samples, SiteData
from feal.errors import FealError, InputError
from feal.federation import messages
from feal.federation.messages import Message, Sums
from feal.models import runtime
from feal.schema import Schema
from feal.site import analytic, assessment, views
from feal.site.acquisition import Acquisition
from feal.site.division import Division
from feal.site.workspace import Workspace
from feal.storage import store

NovelSets = Callable[[Schema], Mapping[str, Samples]]
"""Reads the site's out-of-distribution sets, once the model's input is known."""


class Site(Workspace):
    def __init__(
        self, name: str, experiment: Experiment, title: str, data: SiteData, novel: NovelSets, folder: Path
    ) -> None:
        super().__init__(name, experiment, data, folder)
        self._title, self.novel = title, novel
        self.acquisition = Acquisition(self)

    def handle(self, request: Message) -> Message:
        """Never raises: whatever goes wrong is the reply."""
        handlers: dict[type[Message], Callable[[Any], Message]] = {
            messages.Describe: self._describe,
            messages.Survey: self.acquisition.survey,
            messages.Acquire: self.acquisition.acquire,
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
        self.memory.flush()

    def _describe(self, request: messages.Describe) -> Message:
        return messages.Description(
            title=self._title,
            summary=self.data.summary(),
            fingerprint=self.data.fingerprint,
            pool=len(self.data.pool),
            test=len(self.data.test),
            warnings=self.data.warnings,
        )

    def _train(self, request: messages.Train) -> Message:
        cycle, round_, division = request.cycle, request.round, self.division(request.cycle)
        moments = {} if request.last_round is None else self.memory.local(cycle, request.last_round).moments
        examples, seed = division.examples, self.seed(cycle, round_, "training")
        state = training.fit(self.learner, request.arrays, moments, examples, division.unasked, round_, seed)
        self.memory.remember(cycle, round_, state, keep=(request.last_round, request.saved_round))
        return messages.Update(arrays=state.weights)

    def _moments(self, request: messages.Moments) -> Message:
        weights = np.array(request.class_weights)
        return Sums(arrays=analytic.moments(self.learner, self._opted_in(request.cycle), weights))

    def _leave_one_out(self, request: messages.LeaveOneOut) -> Message:
        return Sums(arrays=analytic.leave_one_out(self.learner, self._opted_in(request.cycle), request))

    def _opted_in(self, cycle: int) -> Division:
        """A real centre agrees to an experiment, so these sums must not be had under another head."""
        if self.experiment.model.head != "analytic":
            raise InputError('Sums of features are sent only for model.head = "analytic".')
        return self.division(cycle)

    def _calibrate(self, request: messages.Calibrate) -> Message:
        network, division = self.learner.load(request.arrays), self.division(request.cycle)
        candidates = np.array(request.candidates)
        return Sums(arrays=assessment.validation_counts(self.learner, network, division, candidates))

    def _evaluate(self, request: messages.Evaluate) -> Message:
        learner, network, cycle = self.learner, self.learner.load(request.arrays), request.cycle
        if learner.task.per_pixel and len(self.data.test):
            views.save_outlines(self, network, request.omega)
        familiar = assessment.familiar_samples(self.division(cycle), self.rng(cycle, "familiar"))
        others = {"validation": familiar, **self._novel_sets}
        return Sums(arrays=assessment.tallies(learner, network, self.data, others, request.omega))

    @cached_property
    def _novel_sets(self) -> dict[str, Samples]:
        return {f"ood/{name}": samples for name, samples in self.novel(self.schema).items()}
