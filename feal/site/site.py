"""A site answers the server's requests from its data and its folder."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from feal.config import Experiment
from feal.config.data import UNKNOWN
from feal.data import Samples, SiteData
from feal.errors import FealError, InputError
from feal.federation import census, messages
from feal.federation.keys import Keys
from feal.federation.messages import LastCycle, Message
from feal.federation.statistic import Layout, Statistic
from feal.maths.arrays import Arrays
from feal.models import Network, runtime, weights
from feal.query import Pool
from feal.schema import Plan, Schema, Summary
from feal.site import diagnostics
from feal.site.acquisition import Acquisition
from feal.site.masking import Masker
from feal.site.replies import respond
from feal.site.workspace import Workspace
from feal.storage import store
from feal.storage.site_state import Mark

NovelSets = Callable[[Schema], Mapping[str, Samples]]
"""A function that reads the site's out-of-distribution sets, once the model's input is known."""
_WITHOUT_STATISTIC = messages.Describe, messages.Greet, messages.Sealed, messages.Recheck, messages.Conclude


class Site(Workspace):
    """One member of the federation. It is the `SiteView` of every statistic that it serves."""

    def __init__(
        self, name: str, experiment: Experiment, title: str, data: SiteData, novel: NovelSets, folder: Path
    ) -> None:
        super().__init__(name, experiment, data, folder)
        self._title, self.novel = title, novel
        self.acquisition = Acquisition(self, lambda *which: self.method.algorithm.model(self, *which))
        self.masker: Masker | None = None
        self.reread: Callable[[Plan], SiteData] | None = None
        """A real centre that has yet to be enrolled reads its data again by this, once a plan is agreed."""
        self._is_settled = False

    def join(self, keys: Keys, study: str, sent: Experiment | None = None) -> None:
        """Take part as a real centre. All centres share the text `study`, and were `sent` one experiment."""
        self.masker = Masker(keys, study, sent or self.experiment)

    def settle(self, plan: Plan | None) -> None:
        """Read the samples by the federation's plan, in place of the one that they alone gave."""
        if plan and self.reread and self.data.dataset.plan:
            if plan != self.data.dataset.plan:
                self.data = self.reread(plan)
            self._is_settled = True

    def adopt(self, schema: Schema) -> None:
        if not self.files.schema_file.exists():
            self.settle(schema.plan)
        super().adopt(schema)

    def summary(self) -> Summary:
        told = super().summary()
        if not (self.reread and self.data.dataset.plan) or self.files.schema_file.exists():
            return told.model_copy(update={"histograms": []})
        return told if self._is_settled else told.before_plan()

    @property
    def guarded(self) -> bool:
        return self.masker is not None

    def handle(self, request: Message) -> Message:
        """The reply that leaves a site which is already open."""
        return respond(request, lambda: nullcontext(self))

    def answer(self, request: Message) -> Message:
        """Do what is asked. The result may leave by `respond` alone."""
        try:
            device = runtime.choose_device(self.experiment.device)
            runtime.require_precision(device, self.experiment.precision)
            with runtime.threads(self.experiment.threads), runtime.repeatable(device):
                return self._answer(request)
        except FealError:
            raise
        except Exception as error:
            log = self.files.error_log
            with suppress(FealError):
                store.write_bytes(log, traceback.format_exc().encode())
            raise FealError(f"{type(error).__name__}: {error} (traceback in {log})") from error

    def layout(self, request: Message) -> Layout:
        statistic = self.statistic(request)
        return statistic.layout(request) if statistic else {}

    def statistic(self, request: Message) -> Statistic[Any] | None:
        # Some requests may come before the site knows the agreed form, and so its method.
        if isinstance(request, _WITHOUT_STATISTIC):
            return None
        of_the_opening = (each for each in census.OF_THE_OPENING if each.request is type(request))
        return next(of_the_opening, None) or self.method.statistics.get(type(request))

    def flush(self) -> None:
        self.state.flush()

    def _answer(self, request: Message) -> Message:
        match request:
            case messages.Failure():  # The request could not be decoded.
                raise FealError(request.reason)
            case messages.Describe():
                if not self.files.schema_file.exists():
                    self._is_settled = False
                    self.settle(request.plan)
                return self.description()
            case census.SumValues() if not self.files.schema_file.exists():
                self.settle(request.form.plan)
            case messages.Amend():
                self.adopt(request.agreed)
                return messages.Computed()
            case messages.Survey():
                return self.acquisition.survey(request)
            case messages.Acquire():
                return self.acquisition.acquire(request)
            case messages.Recheck():
                return self.acquisition.recheck(request)
            case messages.Conclude():
                self.enrol()
                self.state.keep_only(request.keep)
                self.state.forget_models(request.cycle - 2)
                return messages.Computed()
        if statistic := self.statistic(request):
            return messages.Computed(arrays=statistic.at_site(self, request))
        raise InputError(
            f"{type(request).__name__} is no request of the experiment that this site agreed to."
        )

    def description(self) -> messages.Description:
        summary = self.summary()
        if summary.encoded and self.files.schema_file.exists():
            weights.require_same(self.schema.encoded, summary.encoded.weights)
        leaks = self.acquisition.audit_leaks()
        return messages.Description(
            title=self._title,
            summary=summary,
            fingerprint=self.data.fingerprint,
            pool=len(self.data.pool),
            test=len(self.data.test),
            parts=self.data.parts,
            drawn=self.ledger.latest_cycle(),
            warnings=self.data.warnings + leaks,
            caveats=self.data.caveats + leaks,
        )

    def warnings(self) -> list[str]:
        return [*super().warnings(), *self.acquisition.audit_leaks()]

    def pool(self, cycle: int, arrays: Arrays, last: LastCycle) -> Pool:
        return self.acquisition.summed(cycle, arrays, last)

    def after_epoch(
        self, mark: Mark, weights: Arrays, all_labels: bool, epochs: int
    ) -> Callable[[Arrays], None] | None:
        return self.acquisition.after_epoch(mark, weights, all_labels, epochs)

    @cached_property
    def novel_sets(self) -> Mapping[str, Samples]:
        config = self.experiment.data
        has_own = config.unknown and not config.holds_out(self.name)
        return {**self.novel(self.schema), **({UNKNOWN: self.data.unfamiliar} if has_own else {})}

    def keep_outlines(self, network: Network, omega: list[float] | None) -> None:
        diagnostics.save_outlines(self, network, omega)


def rehearsing(sites: dict[str, Site]) -> dict[str, Site]:
    """Have a simulation's sites mask their replies as real centres do, if the experiment asks for that."""
    if any(site.experiment.privacy.secure is True for site in sites.values()):
        for name, keys in Keys.rehearsed(sites).items():
            site = sites[name]
            site.masker = Masker(keys, "rehearsal", site.experiment, site.files.nonce)
    return sites
