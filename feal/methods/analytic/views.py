"""`model.views = "auto"` under a trained head: the analytic head's leave-one-out error decides for it."""

from collections.abc import Iterator

from feal.federation.federation import Federation
from feal.methods.algorithm import Algorithm, AlgorithmWrapper, Previous, Stage, State
from feal.methods.analytic.sums import RidgeSums, Summing
from feal.models import feature_augmentation


class ChoosingViews(AlgorithmWrapper):
    """It chooses the view before a cycle's first round."""

    def __init__(self, inner: Algorithm, sums: RidgeSums) -> None:
        super().__init__(inner, sums.products, sums.squared)
        self._sums = sums

    def fit(self, federation: Federation, state: State, previous: Previous | None) -> Iterator[Stage]:
        if not state.record.rounds:
            total = Summing(federation)
            with federation.phase("train"):
                (best, _), *_ = self._sums.best_view(total, state.record.cycle, total.counts)
            backbone = self._sums.design.runner.template.backbone
            state.weights = state.weights | feature_augmentation.choice(backbone, best.view)
        yield from self._inner.fit(federation, state, previous)
