"""Intervals count patients, and come from the sites' summed tallies alone."""

import made_up
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from feal.maths.arrays import summed
from feal.metrics import Scorer, intervals
from feal.metrics.classification import Recall
from feal.metrics.multilabel import Decisions
from feal.metrics.segmentation import Dice
from feal.report import status
from feal.schema import IGNORED

STUDIES = 300
DESIGNS = {
    "few patients": {"count": 6},
    "weak correlation": {"correlation": 0.02},
    "strong correlation, at three sites": {"correlation": 0.95, "sites": 3},
    "unequal sizes": {"unequal": True},
    "mixed classes": {"mixed": True, "count": 15},
    "near 1": {"recall": 0.97, "correlation": 0.8, "mixed": True},
}


def tally(metric, alpha, targets, patients, ends_case=None):
    scorer = Scorer([metric])
    scorer.add(alpha, targets, np.ones(len(alpha), bool) if ends_case is None else ends_case, patients)
    return scorer.total


def skills(rng, count, recall, correlation):
    spread = 1 / correlation - 1
    return rng.beta(recall * spread, (1 - recall) * spread, count)


def study(rng, size, count=30, recall=0.8, correlation=0.5, unequal=False, mixed=False, sites=1):
    patients = np.arange(count).repeat(rng.geometric(1 / size, count) if unequal else size)
    truth = rng.integers(3, size=len(patients)) if mixed else patients % 3
    is_wrong = rng.random(len(truth)) > skills(rng, count, recall, correlation)[patients]
    alpha = 1 + np.eye(3)[(truth + is_wrong) % 3]
    at = (patients % sites == site for site in range(sites))
    # Each site numbers its patients from 0.
    total = summed(tally(Recall(), alpha[rows], truth[rows], patients[rows] // sites) for rows in at)
    return Recall().intervals(total)


def held(found, truth):
    ends = np.array([list(study.values()) for study in found])
    return ((ends[..., 0] <= truth) & (truth <= ends[..., 1])).mean(axis=0).min()


@pytest.mark.parametrize("size", [1, 10, 30])
@pytest.mark.parametrize("design", DESIGNS.values(), ids=DESIGNS)
def test_accuracy_and_uar_are_held(design, size):
    rng = np.random.default_rng(size)
    assert held([study(rng, size, **design) for _ in range(STUDIES)], design.get("recall", 0.8)) >= 0.92


@pytest.mark.parametrize("size", [1, 10, 30])
def test_the_scores_of_several_labels_are_held(size):
    rng, patients, metric, found = (
        np.random.default_rng(size),
        np.arange(20).repeat(size),
        Decisions("abc"),
        [],
    )
    for _ in range(STUDIES):
        truth = (rng.random((20, 3)) < [0.5, 0.3, 0])[patients].astype(int)
        said = truth ^ (rng.random(truth.shape) > skills(rng, 20, 0.85, 0.7)[patients, None])
        truth[rng.random(truth.shape) < 0.1] = IGNORED
        total = tally(metric, 1 + np.stack([1 - said, said], axis=1), truth, patients)
        found.append(metric.intervals(total))
    assert held(found, 0.85) >= 0.92
    shares = total["pooled/groups/uar/sums"][:2, metric.averaged("uar", total["pooled/groups/uar/sums"][1])]
    assert np.mean(shares[0] / shares[1]) == pytest.approx(metric.value(total, total)["uar"])


@pytest.mark.parametrize("size", [1, 10, 30])
def test_a_mean_that_a_few_patients_spoil_is_held(size):
    """Dice is often so: near 0.9 for most patients, and 0 where the structure is missed."""
    rng, patients, found = np.random.default_rng(size), np.arange(20).repeat(size), []
    for _ in range(STUDIES):
        dice = rng.beta(45, 5, len(patients)) * (rng.random(20) > 0.06)[patients]
        total = intervals.tally(np.stack([dice, np.ones(len(dice))], axis=1)[..., None], patients)
        found.append({"dice": intervals.of_mean(total, np.ones(1, bool))})
    assert held(found, 0.9 * 0.94) >= 0.92


def test_a_patients_repeated_images_and_volumes_do_not_narrow_dice():
    rng, metric = np.random.default_rng(0), Dice(["ground", "organ"])
    alpha, masks = rng.random((12, 2, 4, 4)), rng.integers(2, size=(12, 4, 4))
    for ends_case in np.ones(12, bool), np.arange(12) % 3 == 2:
        parts = alpha, masks, np.arange(12) // 3, ends_case
        once = metric.intervals(tally(metric, *parts))["dice"]
        copies = [np.concatenate([part] * 5) for part in parts]
        assert metric.intervals(tally(metric, *copies))["dice"] == pytest.approx(once)
        copies[2] = np.arange(60) // 3
        assert np.ptp(metric.intervals(tally(metric, *copies))["dice"]) < np.ptp(once) / 2


@pytest.mark.parametrize("classes", [3, intervals.MOST_PAIRED + 1])
@pytest.mark.parametrize("copies", [1, 7])
def test_patients_who_are_all_right_or_all_wrong_get_clopper_and_pearsons_interval(classes, copies):
    hits, sizes = np.array([20, 5, 0]), np.array([20, 9, 3])
    truth = np.arange(3).repeat(sizes)
    is_wrong = np.concatenate([np.arange(size) >= hit for hit, size in zip(hits, sizes, strict=True)])
    parts = np.eye(classes)[(truth + is_wrong) % 3], truth, np.arange(32)
    found = Recall().intervals(tally(Recall(), *(part.repeat(copies, axis=0) for part in parts)))
    assert found["accuracy"] == pytest.approx(tuple(stats.binomtest(25, 32).proportion_ci()))
    ends = np.array([tuple(stats.binomtest(*pair).proportion_ci()) for pair in zip(hits, sizes, strict=True)])
    distances = np.linalg.norm(ends.T - hits / sizes, axis=1) / 3
    assert found["uar"] == pytest.approx(np.mean(hits / sizes) + distances * [-1, 1])


def test_among_many_patients_with_mixed_classes_the_interval_is_the_bootstraps():
    rng, patients = np.random.default_rng(0), np.arange(600).repeat(9)
    truth = np.arange(len(patients)) % 3
    is_right = rng.random(len(truth)) < skills(rng, 600, 0.7, 0.6)[patients]
    found = Recall().intervals(tally(Recall(), np.eye(3)[(truth + ~is_right) % 3], truth, patients))
    draws = rng.choice(is_right.reshape(600, 9).mean(axis=1), (2000, 600)).mean(axis=1)
    assert found["uar"] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.004)


def test_a_run_counts_the_patients_of_its_test_and_audit_samples_together(tmp_path):
    rows = pd.read_csv(made_up.table(tmp_path, rows=120, apart=1))
    rows = rows.assign(patient=rows.id).loc[rows.index.repeat(4)].reset_index(drop=True)
    rows.assign(id=rows.index, u=rows.u + rows.index * 1e-9).to_csv(tmp_path / "table.csv", index=False)
    settings = {"model.head": "analytic", "query.audit": 20, "query.cycles": 1}
    run = made_up.run(tmp_path / "table.csv", tmp_path / "run", settings)
    tested = pd.concat(map(pd.read_csv, run.path.glob("sites/*/predictions.csv")))
    exact = stats.binomtest(int((tested.label == tested.prediction).sum()) // 4, 36 + 15).proportion_ci()
    assert run.cycles()[-1].intervals["accuracy"] == pytest.approx(tuple(exact))
    assert "That is on 204 test samples of 51 patients." in status.read(run.path).sentences()
