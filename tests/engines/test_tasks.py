import made_up
import pytest

VOLUMES = {"data.unit": "volume", "query.budget": 3}
TARGETS = {
    "masks": lambda folder: (made_up.pictures(folder, masks=True), {"query.budget": 6}),
    "masks of volumes": lambda folder: (
        made_up.scans(folder, masks=True),
        VOLUMES | {"model.patch": [8, 16, 16]},
    ),
    "diagnoses of volumes": lambda folder: (made_up.scans(folder), VOLUMES),
    "several labels": lambda folder: (made_up.findings(folder)[0], {}),
    "several labels, analytic": lambda folder: (
        made_up.findings(folder)[0],
        {"model.head": "analytic", "model.personalise": True},
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("task", TARGETS)
def test_each_task_is_the_same_on_both_engines(tmp_path, task):
    source, settings = TARGETS[task](tmp_path)
    for engine in ("local", "flower"):
        made_up.run(source, tmp_path / engine, {**settings, "calibration.validation": 0.3, "engine": engine})
    for file in ("metrics.csv", "omega.csv", "sites/s0/labels.csv", "sites/s1/labels.csv"):
        assert (tmp_path / "flower" / file).read_text() == (tmp_path / "local" / file).read_text()
