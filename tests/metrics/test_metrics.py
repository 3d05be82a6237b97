import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_hausdorff_distance
from scipy import ndimage
from sklearn import metrics as sk

from feal.maths import dirichlet
from feal.maths.arrays import summed
from feal.metrics import Scorer, classification, novelty, segmentation
from feal.schema import IGNORED

seeds = st.integers(0, 10_000)
OF_LABELS = classification.Recall(), classification.CalibrationError()


def scored(metrics, *sites):
    """The first site's scores, and the pooled ones."""
    tallies = [summed(metric.tally(*site) for metric in metrics) for site in sites]
    pooled = summed(tallies)
    return [{k: v for m in metrics for k, v in m.value(t, pooled).items()} for t in (tallies[0], pooled)]


def mask_scores(predicted, truth, classes):
    return scored([segmentation.Dice(classes), segmentation.Hausdorff(classes)], (predicted, truth))[0]


@given(seeds)
def test_summed_tallies_give_scikit_learns_pooled_scores(seed):
    rng = np.random.default_rng(seed)
    p, labels = rng.dirichlet(np.ones(5) / 2, 200), rng.choice([0, 0, 0, 1, 2, 4], 200)
    sites = np.array_split(rng.permutation(200), [3, 50])
    _, scores = scored(OF_LABELS, *((p[s], labels[s]) for s in sites))
    predicted, confidence = p.argmax(axis=1), p.max(axis=1)
    assert scores["accuracy"] == pytest.approx(sk.accuracy_score(labels, predicted))
    assert scores["uar"] == pytest.approx(
        sk.recall_score(labels, predicted, labels=[0, 1, 2, 4], average="macro")
    )
    assert scores["minority_recall"] == pytest.approx(
        sk.recall_score(labels, predicted, labels=[1, 2, 4], average="macro")
    )
    bins = [(m / 10 < confidence) & (confidence <= (m + 1) / 10) for m in range(10)]
    gaps = [b.mean() * abs((predicted == labels)[b].mean() - confidence[b].mean()) for b in bins if b.any()]
    assert scores["ece"] == pytest.approx(sum(gaps))


def test_ece_bins_are_closed_on_the_right():
    # A wrong 0.6 belongs with a right 0.55, where their errors partly cancel, and not with a right 0.65.
    def ece(other):
        return scored(OF_LABELS, (np.array([[0.6, 0.4], [other, 1 - other]]), np.array([1, 0])))[0]["ece"]

    assert ece(0.55) == pytest.approx(abs(1 - 1.15) / 2)
    assert ece(0.65) == pytest.approx((0.6 + 0.35) / 2)


def test_a_test_set_of_the_majority_class_has_no_minority_recall():
    assert "minority_recall" not in scored(OF_LABELS, (np.eye(5)[:1], np.array([0])))[0]


@given(seeds, st.booleans())
def test_auroc_from_histograms_is_within_its_bound(seed, evidential):
    rng = np.random.default_rng(seed)
    familiar, novel = (1 + np.exp(rng.normal(centre, 3, (300, 4))) for centre in (2, 0))
    measure = dirichlet.epistemic if evidential else dirichlet.entropy
    scale = (novelty.differential_entropy if evidential else novelty.entropy)(4)
    value, bound = novelty.auroc(scale.histogram(measure(familiar)), scale.histogram(measure(novel)))
    exact = sk.roc_auc_score([0] * 300 + [1] * 300, np.r_[measure(familiar), measure(novel)])
    assert abs(value - exact) <= bound + 1e-12
    assert bound < 0.003


def test_quantiles_from_a_histogram_are_close():
    values = dirichlet.epistemic(1 + np.exp(np.random.default_rng(0).normal(1, 1, (5000, 3))))
    scale, shares = novelty.differential_entropy(3), np.array([0.05, 0.5, 0.95])
    np.testing.assert_allclose(
        scale.quantiles(scale.histogram(values), shares), np.quantile(values, shares), rtol=0.01
    )


@pytest.mark.parametrize("shape", [(24, 24), (6, 16, 16)])
@pytest.mark.parametrize("seed", range(3))
def test_dice_and_hd95_match_scikit_learn_and_monai(shape, seed):
    rng = np.random.default_rng(seed)
    predicted, truth = (
        ndimage.gaussian_filter(rng.normal(size=(3, *shape)), (0, *[2] * len(shape))).argmax(0) for _ in "ab"
    )
    scores = mask_scores(predicted, truth, list("abc"))
    tally = {name: [scores[f"{name}_{c}"] for c in "bc"] for name in ("dice", "hd95")}
    np.testing.assert_allclose(tally["dice"], sk.f1_score(truth.ravel(), predicted.ravel(), average=None)[1:])
    first, second = (torch.tensor(np.array([[mask == c for c in range(3)]])) for mask in (predicted, truth))
    with warnings.catch_warnings(action="ignore"):
        np.testing.assert_allclose(
            tally["hd95"], compute_hausdorff_distance(first, second, percentile=95)[0], rtol=1e-5
        )


def test_empty_masks_have_defined_scores():
    empty, dot = np.zeros((3, 4), int), np.eye(3, 4, dtype=int)
    for predicted, truth, dice, distance in [(empty, empty, 1, 0), (empty, dot, 0, 5), (dot, empty, 0, 5)]:
        scores = mask_scores(predicted, truth, ["background", "polyp"])
        assert scores == {"dice": dice, "dice_polyp": dice, "hd95": distance, "hd95_polyp": distance}


def test_ignored_pixels_count_for_neither_mask():
    truth = np.zeros((8, 8), np.uint8)
    truth[:3], truth[6:] = 1, IGNORED
    predicted = np.where(truth == IGNORED, 1, truth)
    assert mask_scores(predicted, truth, ["ground", "a"]) == {"dice": 1, "dice_a": 1, "hd95": 0, "hd95_a": 0}


def test_a_volume_that_spans_batches_is_scored_as_one_case():
    rng = np.random.default_rng(0)
    alpha, truth, scorer = (
        rng.random((5, 2, 4, 4)),
        rng.integers(2, size=(5, 4, 4)),
        Scorer([segmentation.Dice("ab")]),
    )
    for rows in slice(0, 2), slice(2, 5):
        scorer.add(alpha[rows], truth[rows], np.array([0, 0, 1, 0, 1], bool)[rows])
    dice = [sk.f1_score(truth[v].ravel(), alpha[v].argmax(1).ravel()) for v in (slice(0, 3), slice(3, 5))]
    np.testing.assert_allclose(scorer.total["dice"], [sum(dice), 2])
