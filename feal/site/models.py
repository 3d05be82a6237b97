"""A site's models, run over its pool when a query strategy asks."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from feal import query
from feal.data import Samples
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.methods.algorithm import Fitted
from feal.models import Network, runtime
from feal.site.workspace import Workspace

LocalModel = Callable[[str, Fitted], Network]
"""A function that trains the site's "local", "local-only" or "student" model."""


class SiteModels:
    """The models that a site has at the end of a cycle. They are its pool's `query.Source`."""

    def __init__(self, site: Workspace, fitted: Fitted, local_model: LocalModel) -> None:
        self._local_model = local_model
        self._site, self._fitted, self._runner = site, fitted, site.method.runner
        labels = site.labels(fitted.cycle)
        self._labelled, self._unasked = labels.fitted(fitted.last.all_labels), labels.unasked
        self._omega = fitted.last.omega if site.experiment.calibration.sampling else None
        self._networks: dict[str, Network] = {}

    def pool(self, on_progress: Callable[[int, int], None]) -> query.Pool:
        target = self._runner.target
        return query.Pool(
            self,
            size=len(self._unasked),
            classes=len(target.classes),
            labels=self._labelled.targets,
            labelled=len(self._labelled),
            federation_counts=np.array(self._fitted.last.federation_counts[: len(target.classes)]),
            evidential=self._runner.evidential,
            segmentation=target.per_pixel,
            multilabel=target.multilabel,
            pixels=self._site.experiment.query.pixels,
            on_progress=on_progress,
        )

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        return self.outputs_on(self._labelled.samples if labelled else self._unasked, model)

    def outputs_on(self, samples: Samples, model: str = "global") -> Iterator[tuple[Array, Array]]:
        """Give α and features. Every model gets the same ω, or a comparison of two would mostly measure ω."""
        for _, alpha, features in self._runner.outputs(self.network(model), samples):
            yield self._runner.calibrated(alpha, self._omega), features

    def dropout_probabilities(self, model: str, passes: int, rate: float | None = None) -> Iterator[Array]:
        network, samples = self.network(model), self._unasked
        cycle_seed = self._site.seed(self._fitted.cycle + 1, "models")
        for rows in self._runner.blocks(len(samples)):
            seed = seeding.derive(cycle_seed, model, "dropout", int(rows[0]))
            with torch.no_grad(), runtime.seeded(seed, self._runner.device):
                sampled = network.under_dropout(self._runner.inputs(samples, rows), passes, rate)
            yield np.stack([self._runner.calibrated(p, self._omega) for p in sampled.cpu().numpy()])

    def gradient_norms(self, model: str) -> Array:
        network, samples = self.network(model), self._unasked
        parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        norms = []
        for rows in self._runner.blocks(len(samples)):
            for sample in self._runner.inputs(samples, rows).split(1):
                p = self._runner.calibrated_probabilities(network.probabilities(sample), self._omega)
                entropy = torch.special.entr(p.clamp(min=1e-30)).sum(dim=1).mean()
                gradients = torch.autograd.grad(entropy, parameters, materialize_grads=True)
                norms.append(torch.stack([gradient.norm() for gradient in gradients]).sum())
        return torch.stack(norms).double().cpu().numpy()

    def network(self, model: str) -> Network:
        if model not in self._networks:
            self._networks[model] = self._make(model)
        return self._networks[model]

    def _make(self, model: str) -> Network:
        runner, cycle = self._runner, self._fitted.cycle
        if model == "previous":
            state = self._site.state
            shared = state.saved_global(cycle - 1) or runner.initial_network(cycle).weights()
            return runner.copy(shared | state.personal(cycle - 1))
        if model == "global" or not len(self._labelled):
            return runner.copy(self._fitted.weights)
        return self._local_model(model, self._fitted)
