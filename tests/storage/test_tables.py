"""Tables that grew cycle by cycle are those that a resumed run writes whole."""

import made_up
import pytest


@pytest.mark.parametrize("sharing", ["federated", "local"])
def test_a_row_that_a_power_cut_tore_is_mended_on_resuming(tmp_path, sharing):
    source, settings = (
        made_up.table(tmp_path, rows=90, sites=2),
        {"model.head": "analytic", "train.sharing": sharing},
    )
    whole = made_up.run(source, tmp_path / "whole", settings | {"query.cycles": 3}).path
    torn = made_up.run(source, tmp_path / "torn", settings).path
    files = ["metrics.csv", "omega.csv", "sites/s0/predictions.csv"]
    for name in files:
        with (torn / name).open("a") as file:
            file.write("3")
    made_up.run(source, torn, settings | {"query.cycles": 3})
    for name in files:
        assert (torn / name).read_text() == (whole / name).read_text()
