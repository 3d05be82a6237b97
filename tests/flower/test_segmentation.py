import made_up
import pytest


@pytest.mark.slow
def test_a_segmentation_run_is_the_same_on_both_engines(tmp_path):
    source, settings = (
        made_up.pictures(tmp_path, masks=True),
        {"query.budget": 6, "calibration.validation": 0.3},
    )
    for engine in ("local", "flower"):
        made_up.run(source, tmp_path / engine, {**settings, "engine": engine})
    for file in ("metrics.csv", "omega.csv", "sites/s0/labels.csv", "sites/s1/labels.csv"):
        assert (tmp_path / "flower" / file).read_text() == (tmp_path / "local" / file).read_text()
