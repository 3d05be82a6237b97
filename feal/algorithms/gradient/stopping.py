"""Early stopping, by a metric of the sites' validation labels."""

from dataclasses import dataclass

from feal.algorithms.omega import on_validation
from feal.algorithms.state import State
from feal.federation.federation import Federation
from feal.federation.messages import Request
from feal.federation.statistic import Layout, SiteView, Statistic, layout_of
from feal.maths.arrays import Arrays, summed
from feal.models import Learner


class Validate(Request):
    """Tally the validation labels. Arrays: the global model."""


@dataclass(frozen=True)
class EarlyStopping(Statistic[Validate]):
    learner: Learner
    metric: str
    patience: int

    request = Validate

    def keep_best(self, federation: Federation, state: State, sites: list[str]) -> None:
        """A tie goes to the later model, which has fitted the training labels for longer."""
        request = Validate(cycle=state.record.cycle, arrays=state.weights)
        total, _ = federation.sum(self, request, sites, f"the validation of cycle {request.cycle}")
        if not total:  # No site has a validation label, or none answered.
            return
        score = self.learner.task.validation_score(total, self.metric)
        if state.best_score is None or score >= state.best_score:
            state.best, state.best_score, state.best_rounds = state.weights, score, state.record.rounds

    def exhausted(self, state: State) -> bool:
        return bool(state.best) and state.record.rounds - state.best_rounds >= self.patience

    def layout(self, request: Validate) -> Layout:
        return layout_of(self.learner.task.validation_tally(*self.learner.task.blank(), self.metric))

    def at_site(self, site: SiteView, request: Validate) -> Arrays:
        outputs = on_validation(self.learner, site, request.cycle, request.arrays)
        return summed(self.learner.task.validation_tally(*batch, self.metric) for batch in outputs)
