"""What a strategy can keep and watch at its site: ids, a memory, each epoch, the augmenter and the head."""

import shutil
from itertools import pairwise
from pathlib import Path

import made_up
import numpy as np
import pytest
from faults import crashes, study

import feal
from feal.data import Roster
from feal.data.splitting.roster import ticket
from feal.site import erasure
from feal.storage import store
from feal.storage.folders import SiteFolder
from feal.testing import check_strategy
from feal.training.rounds import Train

EXAMPLE = f"{Path(__file__).parents[2]}/strategies/changing_predictions.py:most_changed"
WATCHED = {"query.strategy": EXAMPLE, "query.cycles": 3, "train.epochs": 3, "train.learning_rate": 0.2}


def at_random(pool, budget, rng):
    return rng.permutation(len(pool))[:budget]


def tally(pool, epoch):
    pool.memory["epochs"] = pool.memory.get("epochs", np.zeros(len(pool), int)) + 1
    pool.memory["name"] = np.array([list(name.encode()) for name in pool.ids])
    pool.site_memory["epochs"] = pool.site_memory.get("epochs", 0) + 1


@feal.strategy(after_epoch=tally)
def counting(pool, budget, rng):
    assert [bytes(list(row)).decode() for row in pool.memory["name"] if row.any()] == [
        name for name, seen in zip(pool.ids, pool.memory["epochs"], strict=True) if seen
    ]
    pool.site_memory["queries"] = pool.site_memory.get("queries", 0) + 1
    return at_random(pool, budget, rng)


def remembered(out, site="a"):
    """The site's latest memory: each array's rows by id, and the other arrays."""
    folder = SiteFolder(out / "sites" / site)
    file = max(folder.memory, key=lambda file: [*map(int, file.stem.split("-")[1:])])
    arrays, header = store.read_arrays(file)
    other = file.with_name(f"site-{file.name}")
    rows = {
        key.partition("/")[2]: dict(zip(header["ids"], a.tolist(), strict=True)) for key, a in arrays.items()
    }
    return rows, {
        key: a.tolist() for key, a in (store.read_arrays(other)[0] if other.exists() else {}).items()
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return study.write(tmp_path_factory.mktemp("memory") / "data.csv", study.rows("ab"))


def test_the_example_counts_what_a_plain_loop_counts(source, tmp_path):
    """With one epoch in a round, each reply holds an epoch's weights. They predict here, in NumPy."""
    predicted = {}

    def overhear(name, site, request):
        reply = site.handle(request)
        if isinstance(request, Train) and name == "a":
            pool = site.data.pool
            inputs = pool.batch(np.arange(len(pool)), site.schema).numpy()
            logits = inputs @ reply.arrays["head.linear.weight"].T + reply.arrays["head.linear.bias"]
            predicted.setdefault(request.cycle, []).append(logits.argmax(axis=1))
            predicted["ids"] = pool.ids
        return reply

    settings = study.settings(source, WATCHED | {"train.epochs": 1, "train.rounds": 8, "model.frozen": True})
    del settings["model.width"]
    study.run_through(overhear, feal.Experiment.load(None, settings), tmp_path)
    ids, asked = predicted.pop("ids"), study.read(tmp_path / "sites/a/labels.csv")
    changes, left = dict.fromkeys(ids, 0), set(ids)
    for cycle, epochs in predicted.items():
        chosen = {row["id"] for row in asked if row["cycle"] == str(cycle)}
        left -= chosen
        assert min(changes[sample] for sample in chosen) >= max(changes[sample] for sample in left)
        for before, after in pairwise(epochs):
            for sample, has_changed in zip(ids, before != after, strict=True):
                changes[sample] += int(has_changed)
    assert len(set(changes.values())) > 2
    assert remembered(tmp_path)[0]["changes"] == {sample: changes[sample] for sample in left}


def test_a_hook_sees_each_epoch_and_changes_no_result(source, tmp_path):
    heard = []

    def watch(pool, epoch):
        heard.append((epoch, pool.probabilities("local"), pool.probabilities("global")))
        pool.augmented().dropout_votes("local")

    settings = {
        "train.epochs": 3,
        "data.only_sites": ["a"],
        "model.dropout": 0.2,
        "calibration.enabled": False,
    }
    plain, watched = (
        study.run(study.experiment(source, settings | {"query.strategy": strategy}), tmp_path / name)
        for name, strategy in (("plain", at_random), ("watched", feal.strategy(after_epoch=watch)(at_random)))
    )
    assert plain | {"metrics.csv": ""} == watched | {"metrics.csv": ""}
    epochs, local, sent = zip(*heard, strict=True)
    assert epochs == tuple((c, r, e) for c in (1, 2) for r in (1, 2) for e in (1, 2, 3))
    assert len({p.tobytes() for p in local}) == 12
    np.testing.assert_array_equal(sent[0], sent[2])
    np.testing.assert_allclose(sent[3], local[2], atol=1e-6)  # A federation of one adopts its site's model.


def test_each_request_sent_twice_to_a_new_process_counts_once(source, tmp_path):
    asked = []

    def twice(name, site, request):
        if isinstance(request, Train) and name == "a":
            asked.append(request.round_config.epochs)
        study.afresh(name, site, request)
        return study.afresh(name, site, request)

    study.run_through(twice, study.experiment(source, WATCHED | {"query.strategy": counting}), tmp_path)
    rows, others = remembered(tmp_path)
    epochs = sum(asked)
    assert others == {"epochs": epochs, "queries": 2}
    assert list(rows["epochs"].values()) == [epochs] * 9
    assert len(list(SiteFolder(tmp_path / "sites/a").memory)) == 2


def test_the_example_resumes_with_its_memory(source, tmp_path):
    experiment = study.experiment(source, WATCHED)
    whole = study.run(experiment, tmp_path / "whole")
    study.run(experiment, tmp_path / "parts", until=2)
    assert study.run(experiment, tmp_path / "parts") == whole
    assert remembered(tmp_path / "parts") == remembered(tmp_path / "whole")
    assert any(remembered(tmp_path / "whole")[0]["changes"].values())


@pytest.mark.slow
def test_a_crash_at_any_write_counts_nothing_twice(source, tmp_path):
    settings = {"query.strategy": counting, "data.only_sites": ["a"], "model.width": 2}
    experiment, out = study.experiment(source, settings), tmp_path / "run"
    for copy in crashes.at_every_write(lambda: study.run(experiment, out), out, tmp_path):
        if "memory" in copy.name or "ledger" in copy.name:
            assert study.run(experiment, copy) == study.outcome(out)
            assert remembered(copy) == remembered(out), copy.name
        shutil.rmtree(copy)


def test_an_erased_sample_leaves_the_memory_and_a_new_one_starts_at_zero(tmp_path):
    rows = [row | {"id": f"scan-{row['id']}"} for row in study.rows("a", pool=27)]
    source, out, site = (
        study.write(tmp_path / "data.csv", rows[3:]),
        tmp_path / "run",
        tmp_path / "run/sites/a",
    )
    settings = {"query.strategy": counting, "calibration.enabled": False}
    study.run(study.experiment(source, settings), out)
    gone, *kept = remembered(out)[0]["epochs"]
    name = np.array(list(ticket(Roster.read(site).fingerprint, gone).encode())).tobytes()
    assert any(name in content for content in study.contents(out).values())
    assert erasure.erase(out, gone, None) == []
    assert not any(name in content or gone.encode() in content for content in study.contents(out).values())
    assert (remembered(out)[0]["epochs"], remembered(out)[1]) == (dict.fromkeys(kept, 4), {})

    study.write(source, rows)
    study.run(study.experiment(source, settings | {"query.cycles": 3, "query.budget": 1}), out)
    epochs = remembered(out)[0]["epochs"]
    assert all(count == (6 if sample in kept else 2) for sample, count in epochs.items())
    assert set(epochs.values()) == {2, 6}


def test_an_augmented_pool_is_the_pool_under_trainings_augmentation(tmp_path):
    heard = []

    def listening(pool, budget, rng):
        views = pool, pool.augmented(), pool.augmented(0), pool.augmented(1), pool.augmented(kinds=["noise"])
        heard.extend(view.features().reshape(len(pool), -1, 16, 16) for view in views)
        assert pool.augmented().ids == pool.ids
        assert not any(character.isdigit() for character in "".join(pool.ids + pool.labelled_ids))
        with pytest.raises(feal.InputError, match="cannot apply 'roll'"):
            pool.augmented(kinds=["roll"])
        return at_random(pool, budget, rng)

    def pixels(shape):
        import torch

        return torch.nn.Flatten()

    settings = {"query.strategy": listening, "model.backbone": pixels, "train.augment": ["mirror"]}
    made_up.run(
        made_up.pictures(tmp_path), tmp_path / "run", settings | {"train.rounds": 1, "query.budget": 3}
    )
    plain, first, again, second, noisy = heard[:5]
    is_same, is_mirrored = ((first == image).all(axis=(1, 2, 3)) for image in (plain, plain[..., ::-1]))
    assert (is_same ^ is_mirrored).all()
    assert 0 < is_mirrored.mean() < 1
    assert (first == again).all()
    assert (first != second).any()
    assert (noisy != plain).mean() > 0.99


@pytest.mark.parametrize(
    "settings",
    study.quick_first(
        [
            {"query.initial": 20, "calibration.validation": 0.5, "calibration.min_labels": 1},
            {"model.head": "analytic"},
            {"model.head": "postnet", "train.rounds": 10, "train.learning_rate": 0.01, "query.initial": 15},
            {"model.head": "softmax", "model.baseline": "ensemble", "data.only_sites": ["a"]},
            {"model.head": "softmax", "model.baseline": "mahalanobis", "data.only_sites": ["a"]},
        ]
    ),
    ids=str,
)
def test_a_pools_head_repeats_its_predictions_and_its_gradient_leads_away_from_them(
    source, tmp_path, settings
):
    heard = []

    def listening(pool, budget, rng):
        z, g = pool.features(), pool.feature_gradients()
        step = 3 * z.std() * g / np.linalg.norm(g, axis=1, keepdims=True).clip(1e-30)
        heard.append([pool.probabilities().argmax(axis=1), *map(pool.classify, (z, z + step, z - step))])
        return at_random(pool, budget, rng)

    study.run(study.experiment(source, settings | {"query.strategy": listening}), tmp_path)
    predicted, same, uphill, downhill = np.concatenate(heard, axis=1)
    assert (same == predicted).all()
    assert (uphill != predicted).mean() > (downhill != predicted).mean()


def test_the_gradient_at_the_features_is_that_of_a_linear_softmax(source, tmp_path):
    heard = []

    def listening(pool, budget, rng):
        heard.append((pool.probabilities(), pool.feature_gradients()))
        return at_random(pool, budget, rng)

    settings = {"model.head": "softmax", "calibration.enabled": False, "query.strategy": listening}
    experiment = study.experiment(source, settings)
    study.run(experiment, tmp_path, until=1)
    weight = store.read_arrays(tmp_path / "model.safetensors")[0]["head.linear.weight"]
    study.run(experiment, tmp_path)
    p, found = heard[0]
    np.testing.assert_allclose(found, (p - np.eye(3)[p.argmax(axis=1)]) @ weight, atol=1e-6)


def test_the_check_runs_a_hook_and_judges_its_memory():
    check_strategy(EXAMPLE)
    for hook, message in (
        (lambda pool, epoch: pool.memory.update(mean=np.zeros(3)), "a row for each of the 40 samples"),
        (lambda pool, epoch: pool.site_memory.update(ids=pool.ids), "other than an array of real numbers"),
        (lambda pool, epoch: np.random.random(), "other than rng"),
    ):
        with pytest.raises(AssertionError, match=message):
            check_strategy(feal.strategy(after_epoch=hook)(at_random))
    with pytest.raises(AssertionError, match="KeyError"):
        check_strategy(counting)  # It takes for granted that its site has trained.


def test_a_hook_is_refused_where_there_are_no_epochs(source, tmp_path):
    with pytest.raises(feal.InputError, match="analytic head has none"):
        study.run(study.experiment(source, {"query.strategy": EXAMPLE, "model.head": "analytic"}), tmp_path)
