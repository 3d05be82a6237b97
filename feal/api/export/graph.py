"""An exported graph holds all that lies between a sample and its probabilities."""

import numpy as np
import torch
from torch import Tensor, nn

from feal.data.embedding import VIEWS, views_of
from feal.maths import dirichlet
from feal.models import ModelRunner, Network, feature_augmentation, weights
from feal.models.frozen import Encoder
from feal.models.network import BaseHead
from feal.schema import Schema
from feal.schema.geometry import Row
from feal.storage.records import ModelRecord


class Standalone(nn.Module):
    """This module prepares a batch, runs the network and applies ω."""

    omega: Tensor

    def __init__(self, record: ModelRecord, runner: ModelRunner, network: Network) -> None:
        super().__init__()
        schema, self.network = record.agreed, runner.copy(network.weights()).cpu()
        for member in self.network.members():
            member.head = _InFloat32(member.head)
        self.rescaled = runner.omega_rule != "paper" or not runner.evidential
        self.target, omega = runner.target, record.omega or [1.0] * len(schema.classes)
        ones = np.ones((1, self.target.outcomes, *[1] * len(self.target.target_shape)))
        factors = dirichlet.reweighted(ones, self.target.factors(omega), False)
        self.register_buffer("omega", torch.from_numpy(factors).float())
        given = schema.sample_geometry
        self.input_shape = (len(schema.columns),) if isinstance(given, Row) else given.shape
        self.before = nn.Sequential()
        if schema.columns and schema.encoded:
            self.before.append(_Frozen(record, feature_augmentation.chosen(network.weights())))
        if schema.columns:
            self.before.append(_Columns(schema))
        elif not schema.geometry.has_pixels:
            self.before.append(_Channels(schema))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        raw = self.network.predict(self.before(inputs))[0]
        alpha = raw * self.omega
        probabilities = alpha / alpha.sum(dim=1, keepdim=True)
        alpha = probabilities * raw.sum(dim=1, keepdim=True) if self.rescaled else alpha
        return self.target.by_class(probabilities).float(), alpha.float()


class _InFloat32(BaseHead):
    """This head keeps α in float32, since ONNX's runtimes lack many operations in float64."""

    def __init__(self, head: BaseHead) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        logits: Tensor = self.head(features)
        return logits

    def alpha(self, logits: Tensor) -> Tensor:
        return self.head.alpha(logits.float())


class _Frozen(nn.Module):
    """This module computes a frozen backbone's chosen views, which fill every candidate's place."""

    def __init__(self, record: ModelRecord, chosen: int) -> None:
        super().__init__()
        encoded, experiment = record.agreed.encoded, record.experiment
        assert encoded is not None
        self.encoder = Encoder(
            experiment, encoded.shape, encoded.modality == "audio", record.agreed.preprocessing
        )
        weights.require_same(encoded, self.encoder.weights)
        settings = feature_augmentation.settings(experiment.model, encoded.modality)
        self.backbone = self.encoder.backbone
        self.views, self.candidates = views_of(settings[chosen], encoded.shape), len(settings)

    def forward(self, images: Tensor) -> Tensor:
        each = [self.encoder.features(self.backbone, VIEWS[view](images)) for view in self.views]
        return torch.stack(each).mean(dim=0).repeat(1, self.candidates)


class _Columns(nn.Module):
    """This module encodes and standardises a table's rows, as `Features.batch` does."""

    source: Tensor
    mean: Tensor
    std: Tensor
    code: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        inputs = [
            (place, column.mean, column.std, -1 if column.categories is None else code)
            for place, column in enumerate(schema.columns)
            for code in range(len(column.categories or [column.name]))
        ]
        for name, values in zip(("source", "mean", "std", "code"), zip(*inputs, strict=True), strict=True):
            self.register_buffer(
                name, torch.tensor(values, dtype=torch.int64 if name == "source" else torch.float32)
            )

    def forward(self, rows: Tensor) -> Tensor:
        values = rows.index_select(1, self.source)
        numbers = torch.where(values.isnan(), 0.0, (values - self.mean) / self.std)
        return torch.where(self.code < 0, numbers, (values == self.code).float())


class _Channels(nn.Module):
    """This module standardises each channel of a signal or a spectrogram."""

    mean: Tensor
    std: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        for name in "mean", "std":
            values = torch.tensor(getattr(schema, name), dtype=torch.float32)
            self.register_buffer(name, values.reshape(-1, *[1] * (len(schema.shape) - 1)))

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) / self.std
