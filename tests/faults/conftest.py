import pytest
from faults import study


@pytest.fixture(scope="session")
def two_sites(tmp_path_factory):
    return study.write(tmp_path_factory.mktemp("data") / "two.csv", study.rows("ab"))


@pytest.fixture(scope="session")
def three_sites(tmp_path_factory):
    return study.write(tmp_path_factory.mktemp("data") / "three.csv", study.rows("abc"))


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory):
    """The outcome of an experiment that nothing happens to."""
    known = {}

    def of(experiment):
        key = experiment.model_dump_json(exclude={"faults"})
        if key not in known:
            known[key] = study.run(experiment, tmp_path_factory.mktemp("undisturbed"))
        return known[key]

    return of
