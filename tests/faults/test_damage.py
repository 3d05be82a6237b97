"""Files cut short, and folders that hold something else."""

import shutil

import pytest
from faults import study

from feal.errors import FealError, InputError
from feal.storage import store
from feal.training.rounds import Train

LONGER = {"train.rounds": 3, "faults.checkpoint_seconds": 0}


def cut(file, share=0.5):
    content = file.read_bytes()
    file.write_bytes(content[: int(len(content) * share)])


def labels(out):
    return {file: file.read_bytes() for file in out.glob("sites/*/l*.*")}


@pytest.fixture
def experiment(two_sites):
    return study.experiment(two_sites, LONGER)


@pytest.fixture
def out(experiment, tmp_path):
    """A run that was stopped before the last round of its last cycle."""

    def interrupt(name, site, request):
        if isinstance(request, Train) and (request.cycle, request.round) == (2, 2):
            raise KeyboardInterrupt
        return site.handle(request)

    with pytest.raises(KeyboardInterrupt):
        study.run_through(interrupt, experiment, tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize("share", [0, 0.05, 0.99])
def test_a_truncated_checkpoint_costs_only_its_cycles_training(share, out, experiment, undisturbed):
    before, events = labels(out), []
    cut(out / "checkpoint.safetensors", share)
    assert study.run(experiment, out, events.append) == undisturbed(experiment)
    assert any("checkpoint.safetensors is damaged" in e.text and "no label is lost" in e.text for e in events)
    assert labels(out) == before


@pytest.mark.parametrize(
    ("damaged", "delete"),
    [
        ("model.safetensors", "Delete it"),
        ("cycles/1.json", "Delete it"),
        ("sites/b/state/local-2-1.safetensors", "delete the run's checkpoint.safetensors"),
    ],
)
def test_a_truncated_file_is_named_with_a_remedy_that_works(damaged, delete, out, experiment, undisturbed):
    before = labels(out)
    cut(out / damaged)
    with pytest.raises(FealError, match=f"{out / damaged} is .*damaged.*{delete}"):
        study.run(experiment, out)
    (out / (damaged if delete == "Delete it" else "checkpoint.safetensors")).unlink()
    assert study.run(experiment, out) == undisturbed(experiment)
    assert labels(out) == before


@pytest.mark.parametrize("damaged", ["onward-1.safetensors", "sites/a/state/local-1-2.safetensors"])
def test_a_truncated_state_that_is_carried_into_the_next_cycle(damaged, experiment, undisturbed, tmp_path):
    experiment = experiment.updated({"train.restart": False})
    study.run(experiment, tmp_path, until=1)
    cut(tmp_path / damaged)
    with pytest.raises(FealError, match=r"No label is lost: delete .* model.safetensors"):
        study.run(experiment, tmp_path)
    (tmp_path / "checkpoint.safetensors").unlink(missing_ok=True)
    (tmp_path / "model.safetensors").unlink()
    assert study.run(experiment, tmp_path) == undisturbed(experiment)


@pytest.mark.parametrize(
    ("damaged", "share"),
    [
        ("run.json", 0.5),
        ("sites/a/schema.json", 0.5),
        *(("sites/a/ledger.sqlite", s) for s in (0, 0.001, 0.5)),
    ],
)
def test_what_cannot_be_made_again_stops_the_run_until_restored(damaged, share, out, experiment, undisturbed):
    backup = (out / damaged).read_bytes()
    cut(out / damaged, share)
    with pytest.raises(FealError, match=f"{out / damaged} is .*damaged.*backup"):
        study.run(experiment, out)
    (out / damaged).write_bytes(backup)
    assert study.run(experiment, out) == undisturbed(experiment)


def test_a_site_that_has_lost_its_folder_does_not_ask_for_its_labels_again(two_sites, tmp_path):
    experiment = study.experiment(two_sites, {"query.strategy": "random"})
    study.run(experiment, tmp_path, until=1)
    shutil.rmtree(tmp_path / "sites/a")
    with pytest.raises(FealError, match=r"Site 'a' failed.*ledger.*backup"):
        study.run(experiment, tmp_path)
    assert not (tmp_path / "sites/a/labels.csv").exists()


def test_a_changed_experiment_is_refused_with_what_differs(out, experiment):
    before = study.contents(out)
    with pytest.raises(
        InputError, match=r"query.budget was 5 and is now 6; seed was 0 and is now 1"
    ) as refusal:
        study.run(experiment.updated({"query.budget": 6, "seed": 1}), out)
    assert refusal.value.exit_status == 2
    assert study.contents(out) == before


@pytest.mark.parametrize(
    ("column", "value", "said"),
    [
        ("x0", 9.5, "site 'b' .changed: '0033'"),
        ("label", "naevus", "site 'b' .relabelled: '0033'"),
        ("split", "test", "site 'b' .in another split: '0033'"),
        ("site", "c", "site 'b' .withdrawn: '0033'"),
    ],
)
def test_changed_data_is_refused_with_the_site(column, value, said, out, tmp_path):
    table, before = study.rows(), study.contents(out)
    table[33][column] = value
    with pytest.raises(InputError, match=said) as refusal:
        study.run(study.experiment(study.write(tmp_path / "other.csv", table), LONGER), out)
    assert "site 'a'" not in str(refusal.value)
    assert study.contents(out) == before


def test_an_edited_plug_in_is_refused(two_sites, tmp_path):
    plug_in = tmp_path / "first.py"
    plug_in.write_text("def first(pool, budget, rng):\n    return list(range(budget))\n")
    experiment = study.experiment(two_sites, {"query.strategy": f"{plug_in}:first"})
    study.run(experiment, tmp_path / "run", until=1)
    plug_in.write_text("def first(pool, budget, rng):\n    return list(range(1, budget + 1))\n")
    with pytest.raises(InputError, match=r"the file behind query.strategy has been edited"):
        study.run(experiment, tmp_path / "run")


def test_the_run_and_its_data_may_move_and_the_fault_settings_change(out, experiment, undisturbed, tmp_path):
    copy = shutil.copy(experiment.data.source, tmp_path / "moved.csv")
    moved = experiment.updated({"data.source": str(copy), "faults.retries": 7})
    assert study.run(moved, out.rename(tmp_path / "elsewhere")) == undisturbed(experiment)


@pytest.mark.parametrize("name", ["thesis.tex", "sites/list.txt"])
def test_somebody_elses_folder_is_left_alone(name, experiment, tmp_path):
    store.write_bytes(tmp_path / name, b"mine")
    with pytest.raises(InputError, match="already holds other files"):
        study.run(experiment, tmp_path)
    assert study.contents(tmp_path) == {tmp_path / name: b"mine"}


def test_a_folder_in_use_is_refused_and_left_alone(out, experiment):
    with store.exclusive(out):
        before = study.contents(out)
        with pytest.raises(InputError, match="Another process is working in"):
            study.run(experiment, out)
        assert study.contents(out) == before
