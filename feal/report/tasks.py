"""All that the report does differently for each task. `feal.targets` would bring torch with it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskView:
    headline: str
    """The metric that a verdict is about, unless another is chosen."""
    meaning: str
    """What its main metrics are, for the caption of the table of sites."""
    by_class: tuple[str, ...]
    """The metrics that are also stored for each class, as METRIC_CLASS."""
    inline: range = range(0)
    """With this many classes, their own scores stand beside the others. Otherwise they have a table."""
    counted: str = "labels"
    """What a site's class counts count."""
    alphas: bool = True
    """Whether the view of a query holds one Dirichlet distribution for each sample."""
    outlines: bool = False
    """Whether sites keep test images with their true and predicted masks."""

    @property
    def counts_samples(self) -> bool:
        return self.counted == "labels"


TARGETS = {
    "classification": TaskView(
        headline="uar",
        meaning="UAR is the mean recall of the classes in that test set. ECE is the gap between confidence "
        "and accuracy, so lower is better.",
        by_class=("recall", "specificity"),
    ),
    "multilabel": TaskView(
        headline="auroc",
        meaning="AUROC, AP, UAR and F1 are means over the labels. AUROC is the chance that a sample with a "
        "label is ranked above one without; ω moves only the decisions. Lower ECE is better.",
        by_class=("auroc", "recall", "specificity"),
        alphas=False,
    ),
    "segmentation": TaskView(
        headline="dice",
        meaning="Dice is the overlap with the true mask, from 0 to 1. HD95 is the distance between outlines "
        "in pixels, unless it is marked mm, so lower is better.",
        by_class=("dice", "hd95", "hd95mm"),
        # Beside the background, a lone class's scores would repeat their mean.
        inline=range(3, 5),
        counted="pixels",
        alphas=False,
        outlines=True,
    ),
}
