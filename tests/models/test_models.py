import numpy as np
import pytest
import torch
from scipy.spatial.distance import mahalanobis

from feal import InputError
from feal.assembly.networks import build
from feal.config import ModelConfig
from feal.methods.hybrid_edl.posterior import PosteriorHead, RadialFlows
from feal.models import backbones
from feal.models.frozen import Stages
from feal.schema import Preprocessing, Schema
from feal.targets import TARGETS


def target_of(shape, task="classification"):
    modality = {1: "table", 2: "signal", 3: "image"}[len(shape)]
    schema = Schema(
        task=task,
        modality=modality,
        shape=shape,
        classes=list("abc"),
        mean=[0.5] * shape[0],
        std=[0.2] * shape[0],
    )
    return TARGETS[task](schema)


@pytest.mark.parametrize(
    ("backbone", "shape"),
    [
        ("auto", (5,)),
        ("auto", (2, 3)),
        ("auto", (1, 8, 8)),
        ("mlp", (3, 20, 20)),
        ("cnn", (1, 8, 8)),
        ("cnn", (1, 40, 130)),
        ("resnet18", (1, 32, 32)),
        ("squeezenet1_1", (3, 48, 48)),
        ("mobilenet_v3_small", (3, 32, 32)),
        ("timm:test_efficientnet", (3, 32, 32)),
        ("timm:test_vit", (3, 32, 32)),
    ],
)
def test_a_backbone_gives_one_dirichlet_per_sample(backbone, shape):
    network = build(ModelConfig(backbone=backbone), target_of(shape)).eval()
    alpha, features = network.predict(torch.rand(4, *shape))
    assert (alpha.shape, len(features), features.ndim) == ((4, 3), 4, 2)
    assert (alpha >= 1).all()


@pytest.mark.parametrize("size", [8, 27])
def test_the_unet_gives_a_dirichlet_per_pixel_at_any_size(size):
    network = build(ModelConfig(width=4), target_of((3, size, size), "segmentation")).eval()
    assert network.predict(torch.rand(2, 3, size, size))[0].shape == (2, 3, size, size)


@pytest.mark.parametrize(
    ("backbone", "shape", "task", "message"),
    [
        ("resnet81", (3, 32, 32), "classification", "Did you mean 'resnet18'"),
        ("timm:resnet_18", (3, 32, 32), "classification", "Did you mean 'resnet18'"),
        ("cnn", (5,), "classification", "cannot take table data"),
        ("cnn", (3, 32, 32), "segmentation", r"segmentation needs \(batch, features, 32, 32\)"),
        ("alexnet", (3, 8, 8), "classification", "cannot take inputs of shape"),
    ],
)
def test_a_backbone_that_does_not_fit_is_refused(backbone, shape, task, message):
    with pytest.raises(InputError, match=message):
        build(ModelConfig(backbone=backbone), target_of(shape, task))


@pytest.mark.parametrize("name", ["resnet18", "timm:resnet18"])
def test_frozen_features_hold_each_earlier_stages_mean_and_spread(name):
    body, inputs = (
        backbones.published(name, False, (64, 64), Preprocessing())[0].eval(),
        torch.rand(2, 3, 64, 64),
    )
    seen = []
    body.layer3.register_forward_hook(lambda _, __, output: seen.append(output))
    features = Stages(body)(inputs)
    assert features.shape == (2, 512 + 2 * (64 + 64 + 128 + 256))
    torch.testing.assert_close(features[:, :512], body(inputs))
    torch.testing.assert_close(features[:, -256:], seen[0].mean(dim=(2, 3)))


def bent_flows(dimensions):
    torch.manual_seed(0)
    flows = RadialFlows(classes=3, dimensions=dimensions, depth=4).double()
    flows.b.data += torch.randn_like(flows.b)
    return flows


def test_the_flows_determinant_is_autograds():
    flows, z = bent_flows(5), torch.randn(5, dtype=torch.float64)
    jacobians = torch.autograd.functional.jacobian(lambda point: flows.transform(point[None])[0][0], z)
    torch.testing.assert_close(flows.transform(z[None])[1][0], jacobians.logdet())


def test_each_classs_density_integrates_to_one():
    axis = torch.linspace(-12, 12, 601, dtype=torch.float64)
    mass = bent_flows(2)(torch.cartesian_prod(axis, axis)).exp().sum(dim=0) * (axis[1] - axis[0]) ** 2
    np.testing.assert_allclose(mass.detach(), 1, atol=1e-3)


def test_rescaling_keeps_a_wide_density_alive_and_an_absent_class_has_no_evidence():
    def alpha(rescale):
        torch.manual_seed(0)
        head = PosteriorHead(10, 3, latent=64, depth=4, rescale=rescale)
        head.set_class_counts(torch.tensor([100.0, 100.0, 0.0]))
        return head.alpha(head(torch.randn(64, 10)).double())

    assert alpha(False).max() == 1
    assert alpha(True)[:, :2].max() > 10
    assert (alpha(True)[:, 2] == 1).all()


def test_the_mahalanobis_score_is_scipys_distance_to_the_nearest_class():
    torch.manual_seed(0)
    network = build(ModelConfig(head="softmax", baseline="mahalanobis", width=3), target_of((4,)))
    for layer in network.backbone.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.bias.data += 5  # No unit is dead, so the covariance has an inverse.
            torch.nn.init.eye_(layer.weight)
    inputs, labels = torch.randn(300, 4), torch.arange(300) % 3
    network.finish([(inputs, labels)])
    alpha, features = (output.detach().numpy() for output in network.predict(inputs))
    expected = []
    for stage in np.split(features, 2, axis=1):
        means = np.array([stage[labels == c].mean(axis=0) for c in range(3)])
        inverse = np.linalg.inv(np.cov((stage - means[labels]).T, bias=True))
        expected.append(
            [min(mahalanobis(row, mean, inverse) for mean in means) ** 2 / 3 for row in stage[:10]]
        )
    np.testing.assert_allclose(
        network.uncertainty(alpha, features)[:10], np.mean(expected, axis=0), rtol=0.01
    )
