"""A site's models, run over its pool when a query strategy asks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from feal import models, query
from feal.data import Samples
from feal.federation.messages import Standing
from feal.maths import seeding
from feal.maths.arrays import Array, Arrays
from feal.models import Network, runtime
from feal.site import analytic
from feal.site.workspace import Workspace
from feal.training import auxiliary


class Models:
    """The `query.Source` of a site, at the end of `cycle`."""

    def __init__(self, site: Workspace, weights: Arrays, cycle: int, standing: Standing) -> None:
        self._learner, self._division, self._memory = site.learner, site.division(cycle), site.memory
        self._weights, self._cycle, self._standing = weights, cycle, standing
        self._seed = site.seed(cycle + 1, "models")
        self._networks: dict[str, Network] = {}

    def pool(self, on_progress: Callable[[int, int], None]) -> query.Pool:
        learner, division = self._learner, self._division
        return query.Pool(
            self,
            size=len(division.unasked),
            classes=len(learner.schema.classes),
            labels=None if learner.task.per_pixel else division.training_targets,
            labelled=len(division.training),
            federation_counts=np.array(self._standing.federation_counts),
            statistic=self._standing.statistic,
            evidential=learner.experiment.model.evidential,
            segmentation=learner.task.per_pixel,
            pixels=learner.experiment.query.pixels,
            on_progress=on_progress,
        )

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        return self.outputs_on(self._division.training if labelled else self._division.unasked, model)

    def outputs_on(self, samples: Samples, model: str = "global") -> Iterator[tuple[Array, Array]]:
        calibrate = model == "global" and self._learner.experiment.calibration.sampling
        for _, alpha, features in self._learner.outputs(self.network(model), samples):
            yield self._learner.calibrated(alpha, self._standing.omega if calibrate else None), features

    def dropout_probabilities(self, model: str, passes: int) -> Iterator[Array]:
        network, samples = self.network(model), self._division.unasked
        for rows in self._learner.blocks(len(samples)):
            seed = seeding.derive(self._seed, model, "dropout", int(rows[0]))
            with torch.no_grad(), runtime.seeded(seed, self._learner.device):
                sampled = network.under_dropout(self._learner.inputs(samples, rows), passes)
            yield sampled.cpu().numpy()

    def gradient_norms(self, model: str) -> Array:
        network, samples = self.network(model), self._division.unasked
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        norms = []
        for rows in self._learner.blocks(len(samples)):
            for sample in self._learner.inputs(samples, rows).split(1):
                entropy = torch.special.entr(network.probabilities(sample).clamp(min=1e-30)).sum(dim=1).mean()
                gradients = torch.autograd.grad(entropy, parameters, materialize_grads=True)
                norms.append(torch.stack([gradient.norm() for gradient in gradients]).sum())
        return torch.stack(norms).double().cpu().numpy()

    def network(self, model: str) -> Network:
        if model not in self._networks:
            self._networks[model] = self._make(model)
        return self._networks[model]

    def _make(self, model: str) -> Network:
        learner, last_round = self._learner, self._standing.last_round
        if model == "previous":
            return learner.copy(self._memory.saved_global(self._cycle - 1) or self._initial())
        if model != "global" and learner.experiment.model.head == "analytic" and len(self._division.training):
            return learner.copy(analytic.local_weights(learner, self._division))
        if model == "local" and last_round is not None:
            return learner.copy(self._memory.local(self._cycle, last_round).weights)
        if model in ("global", "local") or not len(self._division.training):
            return learner.copy(self._weights)
        start, examples = learner.copy(self._initial()), self._division.examples
        seed = seeding.derive(self._seed, model)
        start.head.set_class_counts(torch.tensor(self._standing.federation_counts))
        if model == "student":
            return auxiliary.train_student(learner, start, self.network("global"), examples, seed)
        return auxiliary.train_local_only(learner, start, examples, seed)

    def _initial(self) -> Arrays:
        return models.initial_network(self._learner.experiment, self._learner.schema, self._cycle).weights()
