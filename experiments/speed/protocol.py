"""Rounds of LoGo's protocol in each precision, against a plain PyTorch loop over the same batches."""

import copy
import time
from collections.abc import Iterator
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from bench import Bench, require_same, show
from torch import nn
from torch.nn import functional

from feal import Experiment, engines
from feal.api.session import session
from feal.models import runtime
from feal.models.network import Batch
from feal.progress import Event
from feal.training.trainer import Trainer

CLASSES, SIDE = 10, 32


def protocol(bench: Bench) -> None:
    """Whole rounds of logo-protocol on random images, by turns with a plain float32 loop, in CPU time."""
    sites, labels, rounds = bench.size((2, 255, 6), (2, 8, 2))
    rng, count = np.random.default_rng(0), 2 * sites * labels
    data = rng.integers(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8), np.arange(count) % CLASSES
    settings = {"device": "cpu", "data.sites": sites, "query.budget": labels, "train.rounds": rounds}
    settings |= {"query.strategy": "random", "query.cycles": 1} | bench.settings
    for precision in "float32", "bfloat16":
        if precision == "bfloat16" and not runtime.has_bfloat16(torch.device("cpu")):
            show(precision, "this CPU lacks it")
            continue
        described = Experiment.load("logo-protocol", settings | {"precision": precision})
        turns = Turns(described)
        with session(described, data) as (experiment, _), turns.recording():
            engines.execute(experiment, bench.scratch / precision, turns)
        require_same("images", turns.images, described.train.epochs * described.train.rounds * sites * labels)
        ours, theirs = np.array(turns.costs[1:]).T  # The first round pays for starting up.
        show(f"feal in {precision}", f"{1e3 * median(ours):.2f} ms for each image and epoch")
        show("plain loop in float32", f"{1e3 * median(theirs):.2f} ms")
        shares = ours / theirs
        show("feal's cost over the loop's", f"{median(shares):.2f} ({min(shares):.2f} to {max(shares):.2f})")


class Turns:
    """After each of a run's rounds, it has the plain loop train on that round's batches."""

    def __init__(self, experiment: Experiment) -> None:
        self._train, self._network = experiment.train, plain_network()
        self._batches: dict[int, list[Batch]] = {}
        self._since, self.images = time.process_time(), 0
        self.costs: list[tuple[float, float]] = []
        """Feal's and the loop's seconds for each image and epoch, by round."""

    def recording(self) -> Any:
        make = Trainer._batches

        def recorded(trainer: Trainer, examples: object, order: object) -> Iterator[Batch]:
            for batch in make(trainer, examples, order):
                self._batches.setdefault(id(examples), []).append(batch)
                yield batch

        return patch.object(Trainer, "_batches", recorded)

    def __call__(self, event: Event) -> None:
        if self._batches:
            turn = time.process_time()
            self._plain_round()
            images = sum(len(batch.inputs) for batches in self._batches.values() for batch in batches)
            self.costs.append(((turn - self._since) / images, (time.process_time() - turn) / images))
            self.images += images
            self._batches.clear()
        self._since = time.process_time()

    def _plain_round(self) -> None:
        train, states = self._train, []
        for batches in self._batches.values():
            network = copy.deepcopy(self._network)
            optimiser = torch.optim.SGD(
                network.parameters(), train.learning_rate, momentum=0.9, weight_decay=train.weight_decay
            )
            for inputs, targets in batches:
                optimiser.zero_grad()
                functional.cross_entropy(network((inputs.contiguous() - 0.5) / 0.25), targets).backward()
                optimiser.step()
            states.append(network.state_dict())
        self._network.load_state_dict({key: sum(s[key] for s in states) / len(states) for key in states[0]})


def plain_network() -> nn.Module:
    blocks = [
        nn.Sequential(nn.Conv2d(channels, 64, 3, padding=1), nn.BatchNorm2d(64), nn.ReLU(), nn.MaxPool2d(2))
        for channels in (3, 64, 64, 64)
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Linear(64 * (SIDE // 16) ** 2, CLASSES))
