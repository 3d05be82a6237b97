"""A site's models, run over its pool when a query strategy asks."""

import copy
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch

from feal import query
from feal.annotation.labels import Labelled
from feal.data import Samples
from feal.data.splitting.roster import ticket
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.methods.algorithm import Fitted
from feal.models import Network, runtime
from feal.site.augmented import augmented
from feal.site.head import NetworkHead
from feal.site.workspace import Workspace

LocalModel = Callable[[str, Fitted], Network]
"""A function that trains the site's "local", "local-only" or "student" model."""


class SiteModels:
    """The models that a site has at the end of a cycle. They are its pool's `query.Source`."""

    def __init__(
        self, site: Workspace, fitted: Fitted, local_model: LocalModel, moment: Sequence[int] = ()
    ) -> None:
        """`moment` tells the epochs of a cycle apart, so that each has other augmentations."""
        self._local_model, self._moment = local_model, moment
        self._site, self._fitted, self._runner = site, fitted, site.method.runner
        labels = site.labels(fitted.cycle)
        self._labelled, self.unasked = labels.fitted(fitted.last.all_labels), labels.unasked
        self._unknown: Samples | None = labels.unknown
        self._omega = fitted.last.omega if site.experiment.calibration.sampling else None
        self._networks: dict[str, Network] = {}

    def pool(self, on_progress: Callable[[int, int], None] | None = None) -> query.Pool:
        target, counts = self._runner.target, self._fitted.last.federation_counts
        return query.Pool(
            self,
            size=len(self.unasked),
            classes=len(target.classes),
            labels=self._labelled.targets,
            labelled=len(self._labelled),
            federation_counts=np.array(counts[: len(target.classes)]) if counts else None,
            evidential=self._runner.evidential,
            segmentation=target.per_pixel,
            multilabel=target.multilabel,
            pixels=self._site.experiment.query.pixels,
            on_progress=on_progress,
            unknown=self._over(self._unknown, self._labelled, None).pool() if self._unknown else None,
        )

    def _over(self, unasked: Samples, labelled: Labelled, unknown: Samples | None) -> "SiteModels":
        """The same networks, to be run over other samples."""
        other = copy.copy(self)
        other.unasked, other._labelled, other._unknown = unasked, labelled, unknown
        return other

    def ids(self, labelled: bool) -> list[str]:
        """A sample is named by its ticket, since its id may hold its class's folder."""
        samples = self._labelled.samples if labelled else self.unasked
        return [ticket(self._site.data.fingerprint, sample) for sample in samples.ids]

    def augmented(self, draw: int, kinds: Sequence[str] | None) -> query.Pool:
        def changed(samples: Samples, name: str) -> Samples:
            seed = self._site.seed(self._fitted.cycle, *self._moment, "augmented", name, draw)
            return augmented(self._site, samples, kinds, seed)

        labelled = Labelled(changed(self._labelled.samples, "labelled"), self._labelled.targets)
        unknown = changed(self._unknown, "unknown") if self._unknown else None
        return self._over(changed(self.unasked, "pool"), labelled, unknown).pool()

    def head(self, model: str) -> NetworkHead:
        return NetworkHead(self._runner, self.network(model), self._omega)

    def outputs(self, model: str, labelled: bool) -> Iterator[tuple[Array, Array]]:
        return self.outputs_on(self._labelled.samples if labelled else self.unasked, model)

    def outputs_on(self, samples: Samples, model: str = "global") -> Iterator[tuple[Array, Array]]:
        """Give α and features. Every model gets the same ω, or a comparison of two would mostly measure ω."""
        for _, alpha, features in self._runner.outputs(self.network(model), samples):
            yield self._runner.calibrated(alpha, self._omega), features

    def dropout_probabilities(self, model: str, passes: int, rate: float | None = None) -> Iterator[Array]:
        samples = self._runner.read_by(network := self.network(model), self.unasked)
        cycle_seed = self._site.seed(self._fitted.cycle + 1, "models")
        for rows in self._runner.blocks(len(samples)):
            seed = seeding.derive(cycle_seed, model, "dropout", int(rows[0]))
            with torch.no_grad(), runtime.seeded(seed, self._runner.device):
                sampled = network.under_dropout(self._runner.inputs(samples, rows), passes, rate)
            yield np.stack([self._runner.calibrated(p, self._omega) for p in sampled.cpu().numpy()])

    def gradient_norms(self, model: str) -> Array:
        samples = self._runner.read_by(network := self.network(model), self.unasked)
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
