"""Real data runs from its path alone, with the defaults but for the length of training."""

import pytest
from made_up import pooled, run

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("source", "floor"),
    [
        ("heart_disease", 0.65),
        ("ucr/ECG5000", 0.3),
        ("breastmnist.npz", 0.45),
        ("wbc_4sources", 0.2),
        ("fed_isic_ham", 0.125),
    ],
)
def test_classification(shared, tmp_path, source, floor):
    folder = run(shared / "data" / source, tmp_path, {"train.rounds": 10, "query.budget": 20})
    assert folder.cycles()[-1].labels == 160
    assert pooled(folder, "uar") > floor


@pytest.mark.parametrize(("source", "classes"), [("fundus_sample", 3), ("prostate_nifti", 2)])
def test_segmentation(shared, tmp_path, source, classes):
    folder = run(shared / "data" / source, tmp_path)
    scores = {score.metric for score in folder.cycles()[-1].scores}
    assert len(scores) == 2 * classes
    assert 0 <= pooled(folder, "dice") <= 1
