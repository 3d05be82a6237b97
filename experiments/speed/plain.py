"""The baseline for a whole run: an ordinary PyTorch script, with feal's model, loss and steps.

A DataLoader decodes and augments each image whenever it is used, and the sites take turns. After making its
own selection it goes on with the labels that feal's run acquired, so that both take the same steps.
"""

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image
from selection import plain_choice
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from feal.annotation.ledger import TRAIN, VALIDATION, Entry
from feal.assembly import runner_for
from feal.assembly.training import schedule_for, trainer_for
from feal.config import Experiment
from feal.config.query import count_of
from feal.data import Samples, SiteData
from feal.maths.arrays import Array
from feal.methods.hybrid_edl.oversampling import balanced
from feal.models import Network
from feal.nn import evidential_loss
from feal.schema import Schema
from feal.training import augment
from feal.training.examples import batches
from feal.training.schedule import RoundConfig

AUGMENTATIONS = {
    "flip": [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip()],
    "warp": [
        transforms.RandomAffine(
            augment.DEGREES,
            translate=(augment.SHIFT / 2,) * 2,
            scale=(1 - augment.ZOOM, 1 + augment.ZOOM),
            interpolation=transforms.InterpolationMode.BILINEAR,
        )
    ],
    "colour": [transforms.ColorJitter(augment.LIGHT, augment.LIGHT)],
}


class Images(Dataset[tuple[Tensor, int]]):
    def __init__(self, samples: Samples, labels: Array, schema: Schema, kinds: Sequence[str] = ()) -> None:
        self.paths, self.labels, self.mode = samples.paths, labels, "RGB" if schema.shape[0] == 3 else "L"
        steps = [step for kind in kinds for step in AUGMENTATIONS[kind]]
        self.transform: Callable[[Image.Image], Tensor] = transforms.Compose(
            [transforms.Resize(schema.shape[1:]), *steps, transforms.ToTensor()]
        )

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        with Image.open(str(self.paths[index])) as image:
            return self.transform(image.convert(self.mode)), self.labels[index]


@dataclass
class Centre:
    data: SiteData
    acquired: list[Entry]

    def images(
        self, schema: Schema, cycle: int, wanted: Collection[str | None], kinds: Sequence[str] = ()
    ) -> Images:
        """The pool's samples that have one of these roles by then; those with none are unlabelled."""
        roles = {entry.id: entry.role for entry in self.acquired if entry.cycle <= cycle}
        rows = np.flatnonzero([roles.get(sample) in wanted for sample in self.data.pool.ids])
        return Images(self.data.pool.subset(rows), self.data.pool_truth.targets(rows, schema), schema, kinds)

    def test_images(self, schema: Schema) -> Images:
        labels = self.data.test_truth.targets(np.arange(len(self.data.test)), schema)
        return Images(self.data.test, labels, schema)


def run(experiment: Experiment, schema: Schema, centres: list[Centre]) -> float:
    """The last cycle's pooled UAR, uncalibrated."""
    for cycle in range(1, experiment.query.cycles + 1):
        server, clients = _train(experiment, schema, centres, cycle)
        for centre in centres:
            if len(validation := centre.images(schema, cycle, [VALIDATION])):
                _outputs(server, validation)
        tests = [centre.test_images(schema) for centre in centres if len(centre.data.test)]
        predicted = np.concatenate([_outputs(server, test)[0].argmax(axis=1) for test in tests])
        labels = np.concatenate([test.labels for test in tests])
        for centre, client in zip(centres, clients, strict=True):
            if cycle < experiment.query.cycles and len(pool := centre.images(schema, cycle, [None])):
                budget = count_of(experiment.query.budget, len(centre.data.pool))
                plain_choice(_outputs(server, pool)[0], *_outputs(client, pool), budget)
    return float(np.mean([np.mean(predicted[labels == label] == label) for label in np.unique(labels)]))


def _train(
    experiment: Experiment, schema: Schema, centres: list[Centre], cycle: int
) -> tuple[Network, list[Network]]:
    """The global model, and each site's local one."""
    runner, train, rng = runner_for(experiment, schema), experiment.train, np.random.default_rng(cycle)
    schedule, kinds = schedule_for(experiment, runner.target), trainer_for(experiment, runner).augmentations
    server = runner.initial_network(cycle)
    for parameter in server.parameters():
        parameter.data = parameter.data.contiguous()  # PyTorch's usual layout.
    clients = [copy.deepcopy(server) for _ in centres]
    optimisers = [torch.optim.Adam(c.parameters(), weight_decay=train.weight_decay) for c in clients]

    def update(round_config: RoundConfig) -> list[float]:
        """Trains every client, and returns its share of the labels."""
        roles = [TRAIN, VALIDATION] if round_config.all_labels else [TRAIN]
        sets = [centre.images(schema, cycle, roles, kinds) for centre in centres]
        for client, optimiser, images in zip(clients, optimisers, sets, strict=True):
            client.train().load_state_dict(server.state_dict())
            optimiser.param_groups[0]["lr"] = round_config.rate
            for _ in range(round_config.epochs):
                order = balanced(images.labels, rng, train.epoch_cap)
                counts = np.bincount(images.labels[order], minlength=len(schema.classes))
                sampler = [rows.tolist() for rows in batches(order, train.batch_size)]
                for inputs, targets in DataLoader(images, batch_sampler=sampler):
                    optimiser.zero_grad()
                    evidential_loss(
                        client(inputs), targets, round=round_config.age, class_counts=counts
                    ).backward()
                    optimiser.step()
        return [len(images) / sum(map(len, sets)) for images in sets]

    for round_ in range(schedule.total):
        shares, states = (
            update(schedule.round_config(cycle, round_)),
            [client.state_dict() for client in clients],
        )
        server.load_state_dict(
            {key: sum(w * state[key] for w, state in zip(shares, states, strict=True)) for key in states[0]}
        )
    if cycle < experiment.query.cycles:
        update(schedule.afterwards(cycle, all_labels=schedule.finish > 0))
    return server, clients


@torch.no_grad()
def _outputs(network: Network, images: Images) -> tuple[Array, Tensor]:
    """α and features."""
    network.eval()
    alpha, features = zip(*(network.predict(inputs) for inputs, _ in DataLoader(images, 32)), strict=True)
    return torch.cat(alpha).numpy(), torch.cat(features)
