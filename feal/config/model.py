"""The table `[model]` sets the network and its head."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from feal.config.fields import Grid, Section, name_or_plugin


class ModelConfig(Section):
    backbone: str = "auto"
    """`mlp`, `cnn`, `cnn4`, `fcn`, `unet`, `dinov2-small`, `dinov2-base`, `dinov2-large`, a torchvision name,
    `timm:NAME` or `file.py:function`. `auto` suits the data, and `cnn4` is LoGo's network. To segment, DINOv2
    or a timm model gets a decoder. On whole volumes, `cnn` and `unet` are 3-D networks."""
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
    views: Literal["none", "mirror", "all", "auto", "hits"] = "none"
    """Average an image's frozen features with its mirror image's, or with `all` over four turns and flips.
    `auto` lets the labels so far decide in each cycle, from sums of their features. `hits` decides for a
    trained head from counts of hits alone."""
    personalise: bool | Literal["head", "norm"] = False
    """Give each site a model of its own, which never leaves it. `true` is `head`. `norm` adapts a trained
    backbone's normalisation layers instead."""
    head: Annotated[str, name_or_plugin("edl", "postnet", "softmax", "analytic")] = "edl"
    """What turns features into a prediction: `edl`, `postnet`, `softmax`, `analytic` or `file.py:Class`."""
    head_options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for the head. `edl` has `prior`, the α of no evidence, which is 1 unless set."""
    ridge: Literal["patients", "samples"] = "patients"
    """How the labels choose the analytic head's ridge. `patients` leaves out each patient in turn, and gives
    personal models the next stronger ridge if that is about as good. `samples` leaves out each sample and
    takes the best, which tends to be too weak."""
    self_training: bool | Literal["auto"] = False
    """The analytic head, or a frozen model's personal `edl` or `softmax` heads, also learn from their own
    surest predictions in the unlabelled pool. Under `auto`, real labels that were left out decide in each
    cycle."""
    random_features: Annotated[int, Field(ge=0, le=4096)] | Literal["auto"] = 0
    """The analytic head reads a table or a signal through this many random Fourier features, which make it
    nonlinear. `auto` lets the labels so far decide in each cycle."""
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
