"""The other tables of an experiment file set the model, training, queries, calibration and faults."""

import math
from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from feal.config.fields import Amount, Count, Grid, Section, Share, Weight, name_or_plugin
from feal.config.plugins import is_plugin

Augmentation = Literal["mirror", "flip", "warp", "colour", "brightness", "noise", "stretch", "roll", "splice"]


def _augment(value: object, check: ValidatorFunctionWrapHandler) -> object:
    try:
        return check(value)
    except ValidationError:
        kinds = ", ".join(get_args(Augmentation))
        raise ValueError(f'should be "auto", true, false, "flips" or a list of some of {kinds}') from None


def count_of(amount: int | str, pool: int) -> int:
    """How many samples an amount stands for in a pool of this size. A share is at least one sample."""
    return amount if isinstance(amount, int) else max(1, math.floor(float(amount[:-1]) * pool / 100 + 0.5))


class ModelConfig(Section):
    backbone: str = "auto"
    """`mlp`, `cnn`, `fcn`, `unet`, `dinov2-small`, `dinov2-base`, `dinov2-large`, a torchvision name,
    `timm:NAME` or `file.py:function`. `auto` suits the data. To segment, DINOv2 or a timm model gets a
    decoder. On whole volumes, `cnn` and `unet` are 3-D networks."""
    pretrained: bool = True
    """Start a DINOv2, torchvision or timm backbone from its published weights."""
    width: Annotated[int, Field(ge=1, le=8192)] | None = None
    """The first layer's width in a built-in backbone, or the width of a decoder. Unset: each one's own."""
    patch: Grid = Field(default=[64, 64, 64])
    """To segment a volume that has more slices, rows or columns than this, the network learns from patches of
    this size, and slides over the volume to predict."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """Dropout between the backbone and the head."""
    frozen: bool = False
    """Train the head alone, on the backbone's features, which are computed once and cached. Tables and
    signals go to the head as they are, and a volume's features are pooled over its slices. In segmentation,
    a small decoder is trained with the head."""
    stages: bool = True
    """A frozen CNN's features also hold the mean and spread of each earlier stage, not just its last."""
    views: Literal["none", "mirror", "all", "auto"] = "none"
    """Average an image's frozen features with its mirror image's, or with `all` over four turns and flips.
    `auto` lets the labels so far decide in each cycle."""
    personalise: bool | Literal["head", "norm"] = False
    """Give each site a model of its own, which never leaves it. `true` is `head`. `norm` adapts a trained
    backbone's normalisation layers instead."""
    head: Annotated[str, name_or_plugin("edl", "postnet", "softmax", "analytic")] = "edl"
    """What turns features into a prediction: `edl`, `postnet`, `softmax`, `analytic` or `file.py:Class`."""
    evidence: Literal["exp", "relu", "softplus", "squared"] = "exp"
    """How the `edl` head turns a logit into α."""
    latent: Annotated[int, Field(ge=1, le=1024)] = 6
    """The dimensions in which the `postnet` head estimates densities."""
    flows: Annotated[int, Field(ge=1, le=256)] = 6
    """Radial layers in each class's flow."""
    rescale_density: bool = False
    """Scale `postnet`'s density by (4π)^(latent/2), as NatPN does. Otherwise, in a `latent` of many
    dimensions, the density is so small that no class gets any evidence."""
    baseline: Literal["none", "mc-dropout", "ensemble", "early-exit", "bagging", "mahalanobis"] = "none"
    """One of Hybrid-EDL's rivals, on the `softmax` head. The last three run on one site only."""
    members: Annotated[int, Field(ge=2, le=100)] = 5
    """The baseline's number of passes, networks, exits or layers."""

    @property
    def evidential(self) -> bool:
        return self.head != "softmax"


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
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """Adam's rate. Unset: 0.003, or 0.0005 for a torchvision or timm backbone."""
    schedule: Literal["constant", "cosine", "step"] = "cosine"
    """How the rate falls over a cycle's rounds; `step` divides it by ten half-way."""
    weight_decay: Weight = 5e-4
    """Adam's L2 penalty."""
    regulariser: Weight | None = None
    """λ, the weight of the evidential loss's KL and evidence terms. Unset: the paper's."""
    oversample: bool = True
    """Balance each site's classes anew in every epoch."""
    epoch_cap: Annotated[float, Field(ge=1)] = 2.0
    """An oversampled epoch is at most this many times as long as the site's labelled set."""
    augment: Annotated[bool | Literal["auto", "flips"] | list[Augmentation], WrapValidator(_augment)] = "auto"
    """`auto` does only what cannot change a label: it warps images together with their masks. `true` takes
    the usual kinds: `warp` and `colour` for images and volumes, `noise` for signals and `roll` for audio.
    `flips` also flips colour images, as suits cells and skin. Or list some of `mirror`, `flip`, `warp`,
    `colour`, `brightness`, `noise`, `stretch`, `roll` and `splice`."""
    noise: Weight = 0.1
    """The standard deviation of the `noise` augmentation. Images lie between 0 and 1, and other inputs are
    standardised."""
    loss: Annotated[str, name_or_plugin("auto", "focal", "kafal")] = "auto"
    """`auto` is the head's own loss. `focal` is for the `softmax` head. `kafal` adds class priors to the
    logits, and distillation on the pool. Or `file.py:function`."""
    stop_on: Literal["none", "accuracy", "uar", "dice", "loss"] = "none"
    """Keep the round that is best by this validation metric. `loss` is the class-balanced log loss."""
    patience: Count = 10
    """With `stop_on`, stop after this many rounds without a gain."""
    aggregation: str = "fedavg"
    """`fedavg`, `fedprox`, `fedavgm`, `fedadam`, `fedyogi`, `median` or `file.py:function`."""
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


class QueryConfig(Section):
    strategy: str = "feal"
    """A name from `feal strategies`, or `file.py:function`."""
    cycles: Annotated[int, Field(ge=1, le=10_000)] = 5
    """How many times the model is trained and evaluated. There is a query between cycles."""
    budget: Amount = 20
    """Labels per site and cycle, or a share of the site's pool such as `"5%"`."""
    initial: Amount | None = None
    """Labels drawn at random for the first cycle. Unset: `budget`."""
    limit: Amount | None = None
    """The most labels that a site may acquire in all, such as `"85%"`."""
    first: Literal["random", "coverage"] = "random"
    """How a site chooses its first batch, before there is a model: at random, or to cover its pool."""
    allocation: Literal["equal", "proportional", "adaptive"] = "equal"
    """How the federation's total is shared after the first cycle: as `budget` says, by pool size, or by
    where the most informative samples are."""
    floor: Annotated[int, Field(ge=0)] = 0
    """The fewest labels that `proportional` and `adaptive` give a site in a cycle."""
    cap: Count | None = None
    """The most labels that they give a site in a cycle."""
    oracle: Literal["simulated", "human"] = "simulated"
    """Who annotates: the data's own labels, or people, who are handed a queue."""
    audit: Annotated[int, Field(ge=0)] = 0
    """Samples per site that are drawn at random before the first query, by whole groups, and annotated. They
    join its test set, are never trained on, and count as labels."""
    suggest: bool = False
    """Show the model's guess in `feal annotate`, and start the brush from its outline. Never for an audit."""
    noise: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share of simulated labels that are of a wrong class, or in multi-label data flipped. Test
    labels stay right."""
    pixels: Literal["mean", "boundary", "top"] = "mean"
    """In segmentation, which pixels' uncertainty stands for an image."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the strategy."""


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


class FaultsConfig(Section):
    retries: Annotated[int, Field(ge=0, le=100)] = 2
    """How often a request that failed is sent again."""
    timeout: Annotated[float, Field(gt=0)] = 3600.0
    """Seconds that the Flower engine waits for a reply."""
    quorum: Share = 1.0
    """The run goes on while this share of the sites answers, and records who was absent. Below it, the run
    stops and can be resumed."""
    checkpoint_seconds: Annotated[float, Field(ge=0)] = 60.0
    """The time between checkpoints within a cycle."""


def conflicts(
    model: ModelConfig, train: TrainConfig, query: QueryConfig, calibration: CalibrationConfig
) -> list[str]:
    """A sentence for each pair of settings that cannot hold together."""
    holding = {
        f'model.baseline = "{model.baseline}" needs model.head = "softmax".': (
            model.baseline != "none" and model.evidential
        ),
        'model.baseline = "mc-dropout" needs model.dropout above 0.': (
            model.baseline == "mc-dropout" and not model.dropout
        ),
        'train.loss = "focal" needs model.head = "softmax".': train.loss == "focal" and model.evidential,
        "train.stop_on needs calibration.validation above 0.": (
            train.stop_on != "none" and not calibration.validation
        ),
        'model.head = "analytic" has no rounds, so train.stop_on does not apply.': (
            model.head == "analytic" and train.stop_on != "none"
        ),
        "model.views averages frozen features. Set model.frozen = true.": (
            model.views != "none" and not model.frozen
        ),
        'model.personalise = "norm" needs a backbone that is trained. Set it to true.': (
            model.personalise == "norm" and model.head == "analytic"
        ),
        "model.personalise does not apply to a model.baseline.": (
            bool(model.personalise) and model.baseline != "none"
        ),
        'model.head = "analytic" trains no backbone. Set model.frozen = true.': (
            model.head == "analytic" and not model.frozen and model.backbone != "auto"
        ),
        'model.head = "analytic" is not trained by a loss, so it takes no plug-in as train.loss.': (
            model.head == "analytic" and is_plugin(train.loss)
        ),
        "query.noise is for simulated labels, and query.oracle is human.": (
            query.noise > 0 and query.oracle == "human"
        ),
        'train.sharing = "central" is for simulations, and query.oracle is human.': (
            train.sharing == "central" and query.oracle == "human"
        ),
        'query.audit draws test samples by site, so it does not go with train.sharing = "central".': (
            train.sharing == "central" and query.audit > 0
        ),
        "query.floor is above query.cap.": query.cap is not None and query.floor > query.cap,
    }
    return [message for message, holds in holding.items() if holds]
