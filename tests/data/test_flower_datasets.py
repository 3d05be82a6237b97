"""Flower Datasets' own classes are data for a run. They read local files here."""

import numpy as np
import pandas as pd
import pytest

import feal
from feal import data
from feal.config import DataConfig, objects
from feal.data import memory
from feal.errors import InputError

SIZES = {"train": 90, "validation": 12, "test": 30}


@pytest.fixture(scope="module")
def flower():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLWR_TELEMETRY_ENABLED", "0")
        package = pytest.importorskip("flwr_datasets")
        patch.setattr("datasets.config.HF_HUB_OFFLINE", True)
        patch.setattr("datasets.config.HF_UPDATE_DOWNLOAD_COUNTS", False)
        yield package


@pytest.fixture(scope="module")
def federated(flower, tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("splits"), np.random.default_rng(0)
    for split, size in SIZES.items():
        rows = np.arange(size)
        columns = {"x": rng.random(size) + rows % 2, "label": rows % 2, "hospital": 7 + rows // 2 % 3}
        pd.DataFrame(columns).to_parquet(folder / f"{split}.parquet")

    def make(splits=tuple(SIZES), **partitioners):
        files = {split: str(folder / f"{split}.parquet") for split in splits}
        options = {"data_files": files, "cache_dir": str(folder / "cache")}
        return flower.FederatedDataset(dataset="parquet", partitioners=partitioners, **options)

    return make


def sites_of(given, **settings):
    held = memory.hold(given, DataConfig(**settings))
    config = DataConfig(source=objects.refer(held, "data"), **{"features": ["x"]} | settings)
    return data.federate(data.load(config), config, 0)


def values(samples):
    return sorted(samples.inputs.values[samples.rows, 0])


def expected(part):
    return sorted(np.float32(list(part["x"])))


def test_a_partition_is_a_site_and_the_test_split_is_shared(flower, federated):
    given = federated(train=flower.partitioner.DirichletPartitioner(3, "label", 1.0, 5))
    sites = sites_of(given)
    assert list(sites) == ["partition-0", "partition-1", "partition-2"]
    for number, site in enumerate(sites.values()):
        assert values(site.pool) == expected(given.load_partition(number))
        assert "The split 'validation' has no partitioner, and is left out." in site.warnings
    assert sorted(x for site in sites.values() for x in values(site.test)) == expected(
        given.load_split("test")
    )
    assert "validation" not in str(sites_of(given, validation="unused")["partition-0"].warnings)
    assert sum(len(site.test) for site in sites_of(given, test_split="val").values()) == 12
    assert sum(len(site.places) for site in sites_of(given, split="none").values()) == 90


def test_natural_ids_name_the_sites_of_both_splits(flower, federated):
    by_hospital = {split: flower.partitioner.NaturalIdPartitioner("hospital") for split in ("train", "test")}
    sites = sites_of(given := federated(["train", "test"], **by_hospital))
    assert list(sites) == ["7", "8", "9"]
    assert values(sites["8"].test) == expected(given.load_partition(1, "test"))


@pytest.mark.parametrize("split", ["train", "test"])
def test_a_lone_split_has_its_test_set_drawn(federated, split):
    for site in sites_of(federated([split], **{split: 2}), test=0.2).values():
        assert (len(site.places), len(site.test)) == (SIZES[split] / 2, SIZES[split] / 10)


def test_a_partitioner_of_images_runs_resumes_and_erases(flower, tmp_path):
    import datasets
    from PIL import Image

    from feal.site.erasure import erase

    pixels = np.random.default_rng(0).integers(0, 256, (60, 8, 8, 3), np.uint8)
    features = datasets.Features(img=datasets.Image(), label=datasets.ClassLabel(names=["cat", "dog"]))
    columns = {"img": list(map(Image.fromarray, pixels)), "label": np.arange(60) // 2 % 2}
    whole = datasets.Dataset.from_dict(columns, features)

    def run(cycles):
        partitioner = flower.partitioner.IidPartitioner(2)
        partitioner.dataset = whole.select(range(40))
        settings = {"query.cycles": cycles, "query.budget": 4, "train.rounds": 1, "model.backbone": "mlp"}
        given = {"train": partitioner, "test": whole.select(range(40, 60))}
        return feal.run(feal.Experiment.load(None, settings), tmp_path, data=given)

    def tested():
        return [data.Roster.read(site).is_test.sum() for site in sorted((tmp_path / "sites").iterdir())]

    run(1)
    assert tested() == [10, 10]
    erase(tmp_path, "test/3", None)
    assert set(run(2).metrics.query("cycle == 2")["site"]) == {"", "partition-0", "partition-1"}
    assert sum(tested()) == 19
    assert feal.load(tmp_path).classes == ["cat", "dog"]


def test_what_cannot_be_sites_is_refused(flower, federated):
    kinds = flower.partitioner
    refused = {
        "without data": kinds.IidPartitioner(2),
        "no partitioner for a split to train on": federated(test=2),
        "no site would train on: partition-2": federated(train=2, test=3),
        "splits the columns": federated(train=kinds.VerticalEvenPartitioner(2)),
        "could not load data.*'trian'": federated(trian=2),
        "limit is 1,000 sites": federated(train=1001),
    }
    for message, given in refused.items():
        with pytest.raises(InputError, match=message):
            sites_of(given)
