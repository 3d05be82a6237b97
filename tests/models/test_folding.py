"""The frozen backbone's fast copy, against the network as it was built."""

import made_up
import numpy as np
import pytest
import torch
from torch import nn

from feal import Experiment, data
from feal.data.embedding import embedded
from feal.models import folding, weights
from feal.models.frozen import Encoder


def trained(network):
    """A new BatchNorm changes nothing, so it would not show a wrong fold."""
    generator = torch.Generator().manual_seed(0)
    for norm in (module for module in network.modules() if isinstance(module, nn.BatchNorm2d)):
        for tensor in norm.weight, norm.bias, norm.running_mean, norm.running_var:
            tensor.data.uniform_(0.5, 1, generator=generator)
    return network.eval()


def encoder(backbone, side=32):
    settings = {"model.backbone": backbone, "model.frozen": True, "device": "cpu"}
    settings |= {"model.pretrained": False} if isinstance(backbone, str) else {}
    made = Encoder(Experiment.load(None, settings), (3, side, side), audio=False)
    trained(made.backbone)
    return made


def norms(network):
    return sum(isinstance(module, nn.BatchNorm2d) for module in network.modules())


@pytest.mark.parametrize("name", ["timm:test_resnet", "timm:test_efficientnet"])
def test_folded_features_are_the_networks_own_and_its_weights_stay(name):
    pytest.importorskip("timm")
    frozen, images = encoder(name), torch.rand(4, 3, 32, 32)
    before = weights.digest(frozen.backbone)
    with frozen.working(), torch.no_grad():
        np.testing.assert_allclose(frozen(images), frozen.backbone(images), rtol=1e-4, atol=1e-5)
    assert norms(frozen._fastest) == 0 < norms(frozen.backbone)
    assert weights.digest(frozen.backbone) == before


class Awkward(nn.Module):
    def __init__(self, habit):
        super().__init__()
        self.habit, self.convolution, self.norm = habit, nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)
        if habit == "hook":
            self.norm.register_forward_hook(lambda *_: None)

    def forward(self, images):
        maps = self.norm(raw := self.convolution(images))
        if self.habit == "view":
            return maps.view(len(maps), -1)
        return maps + {"skip": raw, "noise": torch.rand(1)}.get(self.habit, 0)


@pytest.mark.parametrize(("habit", "left"), [("view", 0), ("skip", 1), ("hook", None), ("noise", None)])
def test_a_network_is_rewritten_only_as_far_as_it_stays_the_same(habit, left):
    network, (probe, images) = trained(Awkward(habit)), torch.rand(2, 2, 3, 8, 8)
    found = folding.fastest(network, probe, lambda net, x: net(x))
    assert (found and norms(found)) == left
    if found:
        torch.testing.assert_close(found(images), network(images))


def test_features_depend_neither_on_the_cores_nor_on_the_other_rows(tmp_path, monkeypatch):
    pytest.importorskip("timm")
    source = made_up.pictures(tmp_path, count=70, size=33)
    config = Experiment.load(None, {"data.source": source}).data
    dataset, found = data.load(config), []
    for cores, first in (1, []), (3, [69, 5, 40]):
        monkeypatch.setenv("FEAL_CACHE", str(tmp_path / str(cores)))
        monkeypatch.setattr("feal.machine.own_cores", lambda threads, cores=cores: cores)
        samples = embedded(dataset, encoder("timm:test_efficientnet", 33), ["none", "mirror"]).everything()
        samples.subset(first).in_view(1)
        found.append(np.hstack([table.values for table in samples.in_view(1).inputs.tables.means]))
    assert len(np.unique(found[0], axis=0)) == 70
    np.testing.assert_array_equal(*found)
