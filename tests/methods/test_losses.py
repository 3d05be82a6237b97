import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.losses import DiceLoss
from scipy import stats
from torch.distributions import Dirichlet, kl_divergence

from feal.methods.feal import loss as feal_loss
from feal.methods.feal.loss import EVIDENCE
from feal.methods.hybrid_edl.posterior import posterior_loss
from feal.methods.hybrid_edl.rivals import focal
from feal.models import losses
from feal.schema import IGNORED


def double(values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("index", range(3))
def test_classification_loss_matches_the_reference(reference, index):
    case = reference["classification_loss"][index]
    logits, counts = double(case["logits"]), double(case["class_counts"])
    labels, weight = torch.tensor(case["labels"]), case["regulariser_weight"]
    loss = feal_loss.classification(
        logits, EVIDENCE["relu"](logits), labels, counts / counts.sum(), case["round"], weight
    )
    assert loss.item() == pytest.approx(case["loss"], rel=1e-7)


@pytest.mark.parametrize("index", range(2))
def test_segmentation_loss_matches_the_reference(reference, index):
    case = reference["segmentation_loss"][index]
    logits, masks = double(case["logits"]), torch.tensor(case["masks"])
    loss = feal_loss.segmentation(
        logits, EVIDENCE["squared"](logits), masks, case["round"], case["regulariser_weight"]
    )
    assert loss.item() == pytest.approx(case["loss"], rel=1e-7)


@given(st.lists(st.floats(1, 1e3), min_size=2, max_size=10))
def test_the_divergence_is_torchs(row):
    alpha = double([row])
    expected = kl_divergence(Dirichlet(alpha), Dirichlet(torch.ones_like(alpha)))
    torch.testing.assert_close(feal_loss.divergence_from_uniform(alpha), expected)


def test_expected_cross_entropy_is_the_mean_over_draws():
    draws = -np.log(np.random.default_rng(0).dirichlet([4, 1, 2.5], 200_000)[:, 2])
    value = feal_loss.expected_cross_entropy(double([[4, 1, 2.5]]), torch.tensor([2])).item()
    assert value == pytest.approx(draws.mean(), abs=4 * stats.sem(draws))


def test_posterior_loss_subtracts_the_differential_entropy():
    alpha, labels = double([[4, 1, 2.5], [1, 1, 9]]), torch.tensor([0, 1])
    gap = posterior_loss(alpha, labels, 1.0) - posterior_loss(alpha, labels, 0.0)
    entropies = [stats.dirichlet(row).entropy() for row in ([4, 1, 2.5], [1, 1, 9])]
    assert gap.item() == pytest.approx(stats.dirichlet([1, 1, 1]).entropy() - np.mean(entropies))


def test_evidential_dice_counts_the_expected_square_of_each_probability():
    alpha = np.array([3.0, 1.5])
    draws = np.random.default_rng(0).dirichlet(alpha, 400_000)
    truth = np.array([1, 0])
    expected = 1 - np.mean(2 * draws.mean(0) * truth / ((draws**2).mean(0) + truth))
    pixel = double(alpha).view(1, 2, 1, 1)
    assert feal_loss.segmentation(pixel, pixel, torch.zeros(1, 1, 1).long(), 0, 0).item() == pytest.approx(
        expected, abs=1e-3
    )


def test_softmax_dice_is_monais():
    torch.manual_seed(0)
    p, masks = torch.randn(3, 4, 8, 8).softmax(dim=1), torch.randint(4, (3, 8, 8))
    truth = losses.one_hot(masks, p)
    torch.testing.assert_close(losses.dice(p, truth), DiceLoss(squared_pred=True, batch=True)(p, truth))


def test_focal_loss_follows_its_formula():
    logits = double([[0.8, 0.2], [0.3, 0.7]]).log()
    expected = -(0.2**2 * np.log(0.8) + 0.7**2 * np.log(0.3)) / 2
    assert focal(None, logits, torch.tensor([0, 0]), None).item() == pytest.approx(expected)


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("logit", [-500.0, 500.0])
def test_a_wrong_prediction_always_has_a_finite_gradient_that_mends_it(evidence, logit):
    logits = double([[-500.0, logit]]).requires_grad_()
    feal_loss.classification(
        logits, EVIDENCE[evidence](logits), torch.tensor([0]), double([0.5, 0.5]), 20, 0.01
    ).backward()
    assert logits.grad.isfinite().all()
    assert logits.grad[0, 0] < 0 <= logits.grad[0, 1]


@pytest.mark.parametrize("evidence", EVIDENCE)
@pytest.mark.parametrize("round_", [0, 3, 20])
def test_the_loss_and_its_gradient_are_those_of_torchs_distributions(evidence, round_):
    torch.manual_seed(0)
    logits, labels = (4 * torch.randn(9, 4, dtype=torch.float64)).requires_grad_(), torch.randint(4, (9,))
    alpha, shares, rows = EVIDENCE[evidence](logits), double([0.4, 0.3, 0.2, 0.1]), torch.arange(9)
    wrong = torch.where(torch.eye(4).bool()[labels], 1, alpha)
    expected = (
        (2 - shares[labels]) * (alpha.sum(1).digamma() - alpha[rows, labels].digamma())
        + 0.3 * min(1, round_ / 10) * kl_divergence(Dirichlet(wrong), Dirichlet(torch.ones_like(wrong)))
        - 0.3 * 4 / alpha.sum(1).detach() * logits[rows, labels]
    ).mean()
    found = feal_loss.classification(logits, alpha, labels, shares, round_, 0.3)
    torch.testing.assert_close(found, expected)
    gradients = (torch.autograd.grad(2 * value, logits, retain_graph=True) for value in (found, expected))
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize("logit", [5.0, 15.0, 19.0])
def test_the_segmentation_kl_has_its_true_gradient_at_a_large_wrong_logit(logit):
    logits = torch.tensor([0.0, logit]).view(1, 2, 1, 1).requires_grad_()
    truth = losses.one_hot(torch.zeros(1, 1, 1).long(), logits)
    feal_loss.penalty(logits, EVIDENCE["exp"](logits), truth, 10).backward()
    # For Dir(1, a) the divergence is ln a − 1 + 1/a.
    evidence = np.exp(logit)
    assert logits.grad[0, 1].item() == pytest.approx((evidence / (1 + evidence)) ** 2, rel=1e-4)


def test_ignored_pixels_count_for_nothing_in_the_loss():
    torch.manual_seed(0)
    logits, masks = torch.randn(2, 3, 6, 4, dtype=torch.float64), torch.randint(3, (2, 6, 4))
    partly = torch.cat([masks[:, :4], torch.full((2, 2, 4), IGNORED)], dim=1)

    def both(logits, masks):
        softmax = losses.dice(logits.softmax(1), losses.one_hot(masks, logits))
        return softmax, feal_loss.segmentation(logits, EVIDENCE["exp"](logits), masks, 5, 0.1)

    torch.testing.assert_close(both(logits, partly), both(logits[:, :, :4], masks[:, :4]))
