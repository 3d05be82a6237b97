"""The classes in `data.unknown` lie in the pools, and are neither learnt nor classified."""

import numpy as np
import pandas as pd
import pytest

from feal import data
from feal.config import DataConfig
from feal.errors import InputError


@pytest.fixture
def table(save):
    def write(count=120, names=("cat", "Dog", "ship", "truck"), order=slice(None)):
        rows = np.arange(count)
        x, labels = np.random.default_rng(0).random(count), np.array(names)[rows % len(names)]
        frame = pd.DataFrame({"id": [f"s{row}" for row in rows], "x": x, "label": labels})
        return save("t.csv", frame[order].to_csv(index=False))

    return write


@pytest.mark.parametrize("classes", [None, ["cat", "Dog"], ["cat", "ship", "Dog"]])
def test_unknown_classes_stay_in_the_pools_and_leave_the_task(table, simulate, classes):
    closed = simulate(table(), imbalance=2)
    found = simulate(table(), imbalance=2, unknown=["Ship", "truck"], classes=classes)
    assert found.schema.classes == found.described["classes"] == ["cat", "Dog"]
    assert list(map(str.lower, found.described["unknown"])) == ["ship", "truck"]
    assert not found.warnings
    for site, before in zip(found.sites.values(), closed.sites.values(), strict=True):
        assert site.pool.ids == before.pool.ids
        assert site.unknown.tolist() == [int(name[1:]) % 4 > 1 for name in site.pool.ids]
        assert site.test.ids == [name for name in before.test.ids if int(name[1:]) % 4 < 2]
        assert site.unfamiliar.ids == [name for name in before.test.ids if int(name[1:]) % 4 > 1]
        assert not before.unknown.any()


def test_minus_one_can_be_the_unknown_class(table, simulate):
    found = simulate(table(names=(0, 1, -1)), unknown=[-1], test=0)
    assert found.schema.classes == ["0", "1"]
    assert sum(site.unknown.sum() for site in found.sites.values()) == 40


def test_class_folders_need_not_be_listed_twice(save, simulate):
    for i in range(12):
        path = save(f"d/{('cat', 'dog', 'other')[i % 3]}/{i}.png", i)
    found = simulate(path.parent.parent, classes=["dog", "cat"], unknown=["other"], sites=1, test=0)
    assert (found.schema.classes, found.sites["site-1"].unknown.sum()) == (["dog", "cat"], 4)


def test_a_real_centre_may_lack_an_unknown_class(table):
    config = DataConfig(source=str(table()), unknown=["ship", "plane"])
    site = data.as_one_site(data.load(config), config, 0, "north")
    assert site.summary().classes == ["cat", "Dog", "truck"]


def test_unfamiliar_samples_are_kept_erased_and_checked_like_others(table, simulate):
    first = simulate(table(), unknown=["ship"], sites=1).sites["site-1"]
    gone, *others = first.unfamiliar.ids

    def resumed(path, roster):
        fresh = simulate(path, unknown=["ship"], sites=1)
        return data.continued(fresh.sites, {"site-1": roster}, fresh.config)["site-1"]

    grown = resumed(table(160, order=slice(None, None, -1)), first.roster().without([gone]))
    assert (grown.unfamiliar.ids, grown.test.ids) == (others, first.test.ids)
    assert grown.unknown.sum() == first.unknown.sum() + 10
    assert gone not in grown.roster().ids
    frame = pd.read_csv(path := table())
    frame.assign(x=frame["x"].mask(frame["id"] == gone, 7)).to_csv(path, index=False)
    with pytest.raises(InputError, match=f"changed: '{gone}'"):
        resumed(path, first.roster())


@pytest.mark.parametrize(
    ("names", "unknown", "message"),
    [
        (("cat", "dog", "ship"), ["shipp"], "'shipp', which no sample has.*'ship'"),
        (("cat", "dog", "ship"), ["dog", "ship"], "fewer than 2 classes"),
        (("cat", "dog", "ship"), [" "], "an empty name"),
        (("cat", "Unknown", "ship"), ["ship"], "'Unknown' is spelt like the answer"),
        (("cat", "cat|dog", "dog", "ship"), ["ship"], "which multilabel data has not"),
    ],
)
def test_an_open_set_that_cannot_be_is_refused(table, simulate, names, unknown, message):
    with pytest.raises(InputError, match=message):
        simulate(table(names=names), unknown=unknown)


def test_no_other_set_may_be_named_unknown(table, simulate):
    with pytest.raises(InputError, match=r"data\.ood\.unknown"):
        simulate(table(), unknown=["ship"], ood={"unknown": "svhn"})
