"""`feal.nn`, as it is used from other training code."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from torch.utils.data import DataLoader

import feal
from feal import nn


@pytest.mark.parametrize("index", range(2))
def test_the_losses_give_the_authors_values(reference, index):
    labels, masks = reference["classification_loss"][index], reference["segmentation_loss"][index]
    for loss, case, targets, options in [
        (nn.evidential_loss, labels, "labels", {"evidence": "relu", "class_counts": labels["class_counts"]}),
        (nn.evidential_dice_loss, masks, "masks", {"evidence": "squared"}),
    ]:
        logits, weight = torch.tensor(case["logits"], dtype=torch.float64), case["regulariser_weight"]
        found = loss(logits, torch.tensor(case[targets]), round=case["round"], regulariser=weight, **options)
        assert found.item() == pytest.approx(case["loss"], rel=1e-7)


def test_the_uncertainties_take_tensors_and_refuse_logits():
    alpha = torch.tensor([[4, 1, 2.5]], requires_grad=True)
    draws = np.random.default_rng(0).dirichlet([4, 1, 2.5], 100_000)
    assert nn.epistemic(alpha) == pytest.approx(stats.dirichlet([4, 1, 2.5]).entropy())
    assert nn.aleatoric(alpha) == pytest.approx(stats.entropy(draws, axis=1).mean(), abs=0.005)
    assert nn.probabilities(alpha)[0] == pytest.approx(draws.mean(axis=0), abs=0.005)
    with pytest.raises(feal.InputError, match="logits"):
        nn.epistemic(alpha - 2)


def test_the_oversampler_levels_a_data_loaders_classes_anew_in_each_epoch():
    labels = np.repeat(["common", "rare"], [20, 3])
    loader = DataLoader(range(23), 8, sampler=nn.Oversampler(labels))
    first, second = (torch.cat(list(loader)).numpy() for _ in range(2))
    assert len(loader) == 5
    assert (labels[first] == "rare").sum() == (labels[first] == "common").sum() == 20
    assert sorted(first) != sorted(second)


def test_omega_from_summed_counts_is_the_best_of_the_grid_on_the_pooled_predictions():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [60, 20])
    alpha = np.exp(rng.normal(size=(80, 2)) + 2 * np.eye(2)[labels]) * [16, 1]
    sites = np.array_split(rng.permutation(80), 3)
    omega = nn.search_omega(
        lambda candidates: sum(nn.omega_counts(alpha[s], labels[s], candidates) for s in sites),
        [160, 10],
        [60, 20],
    )
    scores = {w: balanced_accuracy_score(labels, (alpha * [1, w]).argmax(1)) for w in np.geomspace(1, 16, 9)}
    assert omega == pytest.approx([1, max(scores, key=scores.get)])
    assert balanced_accuracy_score(labels, nn.apply_omega(alpha, omega).argmax(1)) == max(scores.values())
