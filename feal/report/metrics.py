from feal.metrics import ScoreKind
from feal.targets import score_kind


class Metric(ScoreKind):
    chosen = staticmethod(score_kind)
