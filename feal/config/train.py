"""The table `[train]` sets local training and aggregation."""

from typing import Annotated, Literal, get_args

from pydantic import (
    AfterValidator,
    Field,
    JsonValue,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from feal.config.fields import Count, Section, Share, Weight, name_or_plugin

Augmentation = Literal[
    "mirror", "flip", "warp", "colour", "brightness", "noise", "grain", "stretch", "roll", "splice"
]


def _augment(value: object, check: ValidatorFunctionWrapHandler) -> object:
    try:
        return check(value)
    except ValidationError:
        kinds = ", ".join(get_args(Augmentation))
        raise ValueError(f'should be "auto", true, false, "flips" or a list of some of {kinds}') from None


def _milestones(shares: list[float]) -> list[float]:
    if not shares or shares != sorted(shares) or not 0 < shares[0] <= shares[-1] < 1:
        raise ValueError("should be rising shares of the rounds, between 0 and 1, as in [0.5, 0.75]")
    return shares


class TrainConfig(Section):
    rounds: Count = 40
    """Rounds of federated training in each cycle."""
    epochs: Count = 1
    """Local epochs in each round."""
    batch_size: Annotated[int, Field(ge=2)] = 32
    """Samples in each step."""
    volume_batch_size: Annotated[int, Field(ge=2)] | None = None
    """The same for volumes or their patches. Unset: as many as hold half a million voxels, from 2 up to
    `batch_size`."""
    optimiser: Annotated[str, name_or_plugin("adam", "adamw", "sgd")] = "adam"
    """`adam`, `adamw`, `sgd` or `file.py:function`."""
    optimiser_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the optimiser: `momentum` and `nesterov` for `sgd`; `betas` (or `momentum`, the
    first of them) and `eps` for `adam` and `adamw`."""
    keep_optimiser: bool = True
    """Each site carries its optimiser's state from round to round. `false` makes a new one in each round."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """Unset: 0.01 for `sgd`, and otherwise 0.003, or 0.0005 for a torchvision or timm backbone. For the `mlp`
    on images under 16 pixels, it is 0.08 over the square root of an image's number of values."""
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    """How the rate falls over a cycle's rounds; `step` divides it by ten at each of `milestones`."""
    milestones: Annotated[list[float], AfterValidator(_milestones)] = Field(default=[0.5])
    """The shares of the rounds after which the `step` schedule lowers the rate."""
    weight_decay: Weight = 5e-4
    """The L2 penalty. `adamw` takes it off the weights directly."""
    regulariser: Weight | None = None
    """λ, the weight of the evidential loss's KL and evidence terms. Unset: the paper's."""
    oversample: bool = True
    """Balance each site's classes anew in every epoch."""
    epoch_cap: Annotated[float, Field(ge=1)] = 2.0
    """An oversampled epoch is at most this many times as long as the site's labelled set."""
    augment: Annotated[bool | Literal["auto", "flips"] | list[Augmentation], WrapValidator(_augment)] = "auto"
    """`auto` warps images together with their masks, and adds `grain` for the `mlp` on images under 16
    pixels. `true` takes the usual kinds: `warp` and `colour` for images and volumes, `noise` for signals and
    `roll` for audio. `flips` also flips colour images, as suits cells and skin. Or list some of `mirror`,
    `flip`, `warp`, `colour`, `brightness`, `noise`, `grain`, `stretch`, `roll` and `splice`."""
    noise: Weight = 0.1
    """The standard deviation of the `noise` augmentation. Images lie between 0 and 1, and other inputs are
    standardised."""
    loss: Annotated[str, name_or_plugin("auto", "focal", "kafal")] = "auto"
    """`auto` is the head's own loss. `focal` is for the `softmax` head. `kafal` adds class priors to the
    logits, and distillation on the pool. Or `file.py:function`."""
    loss_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the loss: `risk`, `variance`, `balance`, `kl`, `pull` and `annealing` under the
    `edl` head, `smoothing` under `softmax`, and `gamma` for `focal`. [Methods](methods.md) has their
    formulas."""
    stop_on: Literal["none", "accuracy", "uar", "dice", "loss"] = "none"
    """Keep the round that is best by this validation metric. `loss` is the class-balanced log loss."""
    patience: Count = 10
    """With `stop_on`, stop after this many rounds without a gain."""
    aggregation: str = "fedavg"
    """`fedavg`, `fedprox`, `fedavgm`, `fedadam`, `fedyogi`, `median`, `scaffold` or `file.py:function`.
    `scaffold` needs the optimiser `sgd`."""
    aggregation_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the aggregation."""
    participation: Share = 1.0
    """The share of sites that train in each round."""
    restart: bool = True
    """Start each cycle from new weights. `false` carries on the weights, the optimisers and the count of
    rounds."""
    sharing: Literal["federated", "local", "central"] = "federated"
    """The baselines of a federation: `local` is each site alone, and `central` is all pools as one, which
    only a simulation can do. The split and the total of labels stay the same."""
