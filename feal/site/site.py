"""One site's answers to the coordinator's requests."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from feal.config import Experiment
from feal.data import Samples, SiteData
from feal.errors import FealError, InputError
from feal.federation import messages
from feal.federation.messages import LastCycle, Message
from feal.maths.arrays import Array, Arrays
from feal.models import Network, runtime, weights
from feal.query import Pool
from feal.schema import Schema
from feal.site import diagnostics, leaks, predictions, rows
from feal.site.acquisition import Acquisition
from feal.site.workspace import Workspace
from feal.storage import store

NovelSets = Callable[[Schema], Mapping[str, Samples]]
"""Reads the site's out-of-distribution sets, once the model's input is known."""


class Site(Workspace):
    """It is the `SiteView` of every statistic that it serves."""

    def __init__(
        self, name: str, experiment: Experiment, title: str, data: SiteData, novel: NovelSets, folder: Path
    ) -> None:
        super().__init__(name, experiment, data, folder)
        self._title, self.novel = title, novel
        self.acquisition = Acquisition(self)

    def handle(self, request: Message) -> Message:
        """Never raises: whatever goes wrong is the reply."""
        try:
            device = runtime.choose_device(self.experiment.device)
            with runtime.threads(self.experiment.threads), runtime.repeatable(device):
                return self._answer(request)
        except FealError as error:
            return messages.Failure(reason=str(error), bad_input=isinstance(error, InputError))
        except Exception as error:
            log = self.folder / "error.log"
            with suppress(FealError):
                store.write_bytes(log, traceback.format_exc().encode())
            return messages.Failure(reason=f"{type(error).__name__}: {error} (traceback in {log})")

    def flush(self) -> None:
        self.state.flush()

    def pool(self, cycle: int, arrays: Arrays, last: LastCycle) -> Pool:
        return self.acquisition.prepare(cycle, arrays, last)[1]

    def novel_sets(self) -> Mapping[str, Samples]:
        return self._novel_sets

    def keep_predictions(self, cycle: int, ids: list[str], alpha: Array, targets: Array) -> None:
        rows.mark(file := self.folder / "predictions.csv", {})
        predictions.save(file, cycle, ids, self.method.runner.target, alpha, targets)
        rows.mark(file, self.data.renumbered)

    def keep_outlines(self, network: Network, omega: list[float] | None) -> None:
        diagnostics.save_outlines(self, network, omega)

    @cached_property
    def _novel_sets(self) -> Mapping[str, Samples]:
        return self.novel(self.schema)

    def _answer(self, request: Message) -> Message:
        match request:
            case messages.Describe():
                return self._description()
            case messages.Amend():
                self.adopt(request.agreed)
                return messages.Computed()
            case messages.Survey():
                return self.acquisition.survey(request)
            case messages.Acquire():
                return self.acquisition.acquire(request)
            case messages.Conclude():
                self.enrol()
                self.state.keep_only(request.keep)
                self.state.forget_models(request.cycle - 2)
                return messages.Computed()
        if statistic := self.method.statistics.get(type(request)):
            return messages.Computed(arrays=statistic.at_site(self, request))
        raise InputError(
            f"{type(request).__name__} is no request of the experiment that this site agreed to."
        )

    def _description(self) -> Message:
        summary = self.data.summary()
        if summary.encoded and (self.folder / "schema.json").exists():
            weights.require_same(self.schema.encoded, summary.encoded.weights)
        audit = leaks.of_audit(self)
        return messages.Description(
            title=self._title,
            summary=summary,
            fingerprint=self.data.fingerprint,
            pool=len(self.data.pool),
            test=len(self.data.test),
            parts=self.data.parts,
            drawn=self.ledger.latest_cycle(),
            warnings=self.data.warnings + audit,
            caveats=self.data.caveats + audit,
        )
