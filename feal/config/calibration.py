"""The table `[calibration]` sets the search for ω, prediction sets, and the score of uncertainty."""

from typing import Annotated, Literal

from pydantic import Field

from feal.config.fields import Count, Section

UncertaintyName = Literal[
    "auto", "probability", "entropy", "evidence", "differential-entropy", "mutual-information", "aleatoric"
]


class CalibrationConfig(Section):
    enabled: bool = True
    """Search for Hybrid-EDL's ω after training."""
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.1
    """The share of acquired labels held out for it. They count against the budget."""
    finish: Annotated[float, Field(ge=0, le=1)] = 0.25
    """Add this share of the rounds, search for ω half-way, and train the rest on the held-out labels too. ω
    is drawn towards 1 where few labels found it. 0 is the paper's plain hold-out, as with `train.stop_on`."""
    rule: Literal["paper", "rescale", "probabilities"] = "probabilities"
    """All predict the same probabilities. `paper` uses α·ω, and `rescale` then restores Σα. `probabilities`
    does too, but scores unfamiliar inputs by the α that ω has not touched."""
    min_labels: Count = 1
    """A class with fewer validation labels than this keeps ω = 1. The analytic head needs at least 2."""
    min_gain: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """ω moves only for a gain in the validation score above this."""
    sampling: bool = True
    """Apply ω to the α of every model that the query strategy sees."""
    coverage: Annotated[float, Field(gt=0, lt=1)] = 0.9
    """How often the prediction set of `feal predict` is to hold the true class."""
    abstain: Annotated[float, Field(gt=0, lt=1)] = 0.95
    """`feal predict` abstains above this quantile of the uncertainty on the sites' own samples."""
    uncertainty: UncertaintyName | Annotated[list[UncertaintyName], Field(min_length=1)] = "auto"
    """The score that detects unfamiliar inputs and wrong predictions, and on which `feal predict` abstains.
    `auto` is the differential entropy, or a softmax's entropy. Of a list, the first does all this, and each
    other one adds metrics such as `auroc_errors_evidence`."""
    positive: Literal["unfamiliar", "familiar"] = "unfamiliar"
    """The positive class of AUPR and FPR95: unfamiliar inputs and wrong predictions, or the others."""
