"""Early stopping, by a metric of the sites' validation labels."""

from dataclasses import dataclass

from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths.arrays import Arrays, summed
from feal.methods.algorithm import State
from feal.methods.hybrid_edl.omega_search import on_validation
from feal.models import ModelRunner


class Validate(Request):
    """Tally the validation labels. Arrays: the global model."""


@dataclass(frozen=True)
class EarlyStopping(Statistic[Validate]):
    """It scores the global model after each round, and keeps the best."""

    runner: ModelRunner
    metric: str
    patience: int

    request = Validate
    says = "the hits on the validation labels, by class"

    def keep_best(self, federation: Federation, state: State, sites: list[str]) -> None:
        """A tie goes to the later model, which has fitted the training labels for longer."""
        request = Validate(cycle=state.record.cycle, arrays=state.weights)
        total, _ = federation.sum(self, request, sites, f"the validation of cycle {request.cycle}")
        if not total:  # No site has a validation label, or none answered.
            return
        score = self.runner.target.validation_score(total, self.metric)
        if state.best_score is None or score >= state.best_score:
            state.best, state.best_score, state.best_rounds = state.weights, score, state.record.rounds

    def exhausted(self, state: State) -> bool:
        return bool(state.best) and state.record.rounds - state.best_rounds >= self.patience

    def layout(self, request: Validate) -> Layout:
        return layout_of(self.runner.target.validation_tally(*self.runner.target.blank(), self.metric))

    def at_site(self, site: SiteView, request: Validate) -> Arrays:
        outputs = on_validation(self.runner, site, request.cycle, request.arrays)
        return summed(self.runner.target.validation_tally(*batch, self.metric) for batch in outputs)
