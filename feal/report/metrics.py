"""What the report knows of each metric: its title, its scale, and which way is better."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from feal.errors import InputError, did_you_mean

_DIRECTIONS = {"max:": 1, "min:": -1}


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    direction: int = 1
    """1 where higher is better, and -1 where lower is."""
    style: str = ".3f"
    limits: tuple[float, float] = (0, 1)

    @classmethod
    def named(cls, name: str) -> "Metric":
        """A built-in one, also of one class or set as in `recall_CLASS`; or else a user's own."""
        kind, _, subject = name.partition("_")
        if name in _KNOWN:
            return _KNOWN[name]
        if kind in _KNOWN:
            return replace(_KNOWN[kind], name=name, title=f"{_KNOWN[kind].title} {subject}")
        return cls(name, name, limits=(-float("inf"), float("inf")))

    @classmethod
    def chosen(cls, word: str) -> "Metric":
        """From the value of `--metric`, which may begin with `min:` or `max:`."""
        if direction := _DIRECTIONS.get(word[:4]):
            return replace(cls.named(word[4:]), direction=direction)
        return cls.named(word)

    def require_among(self, scored: Collection[str]) -> None:
        if scored and self.name not in scored:
            raise InputError(
                f"--metric '{self.name}' is not among the scores. {did_you_mean(self.name, scored)}"
            )


_KNOWN = {
    metric.name: metric
    for metric in (
        Metric("uar", "UAR"),
        Metric("accuracy", "Accuracy"),
        Metric("minority_recall", "Minority recall"),
        Metric("ece", "ECE", direction=-1),
        Metric("auroc", "AUROC"),
        Metric("average_precision", "AP"),
        Metric("f1", "F1"),
        Metric("recall", "Recall"),
        Metric("specificity", "Specificity"),
        Metric("dice", "Dice"),
        Metric("hd95", "HD95", direction=-1, style=".1f", limits=(0, float("inf"))),
        Metric("hd95mm", "HD95 (mm)", direction=-1, style=".1f", limits=(0, float("inf"))),
    )
}
