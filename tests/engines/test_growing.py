import made_up
import pandas as pd
import pytest
from faults.study import outcome

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "settings",
    [
        {"data.hold_out": "s1", "query.audit": 5, "model.head": "analytic", "model.personalise": True},
        {"train.sharing": "local", "query.noise": 0.2},
    ],
    ids=["held-out", "local"],
)
def test_a_run_that_grows_on_flower_equals_the_same_in_process(tmp_path, settings):
    rows = pd.read_csv(source := made_up.table(tmp_path))
    for engine in "local", "flower":
        rows[(rows.label != "c2") & (rows.site != "s2")].to_csv(source, index=False)
        made_up.run(source, tmp_path / engine, settings | {"query.cycles": 1})
        rows[::-1].to_csv(source, index=False)
        made_up.run(source, tmp_path / engine, settings | {"engine": engine})
    assert outcome(tmp_path / "flower") == outcome(tmp_path / "local")
