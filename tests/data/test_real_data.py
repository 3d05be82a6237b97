"""Real data runs from its path alone, and a short training learns from it.

A model that has learnt nothing has a UAR near 1/K, and a Dice below 0.1 on these masks. Each floor lies
between that and what the training reaches.
"""

import pytest
from made_up import pooled, run

pytestmark = pytest.mark.slow

FEW = {"train.rounds": 10, "query.budget": 20}
THUMBNAILS = {
    "data.image_size": 12,
    "train.rounds": 20,
    "train.restart": False,
    "query.initial": 100,
    "query.budget": 5,
}
MASKS = {"data.image_size": 32, "train.rounds": 15, "train.batch_size": 8, "train.restart": False}


@pytest.mark.parametrize(
    ("source", "settings", "floor"),
    [
        ("heart_disease", FEW, 0.65),
        ("ucr/ECG5000", FEW, 0.4),
        ("breastmnist.npz", FEW, 0.6),
        ("wbc_4sources", THUMBNAILS, 0.3),
        ("fed_isic_ham", THUMBNAILS, 0.18),
    ],
)
def test_classification(shared, tmp_path, source, settings, floor):
    assert pooled(run(shared / "data" / source, tmp_path, settings), "uar") > floor


@pytest.mark.parametrize(
    ("source", "settings"),
    [
        ("fundus_sample", {"train.rounds": 30}),
        ("hippocampus", {"data.sites": 2, "data.test": 0.05, "data.empty_slices": False}),
    ],
)
def test_segmentation(shared, tmp_path, source, settings):
    assert pooled(run(shared / "data" / source, tmp_path, MASKS | settings), "dice") > 0.3
