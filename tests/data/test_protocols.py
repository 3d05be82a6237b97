"""LoGo's data: sites of one size, a fixed long tail, one test set, and no use of `val`."""

import math
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from feal import data
from feal.config import DataConfig, objects
from feal.data import memory
from feal.data.splitting import equal_sites, partition
from feal.errors import InputError

TAIL = [5000, 3584, 2569, 1842, 1320, 946, 678, 486, 348, 250]
LOGO = {"sites": 10, "partition": "dirichlet-equal", "concentration": 0.1}


def by_the_protocol(totals, sites, concentration, rng):
    """Count each site's samples of each class, as the protocol words it."""
    left, held = np.array(totals), np.zeros((sites, len(totals)), int)
    mix = rng.dirichlet([concentration] * len(totals), sites)
    for _ in range(2000):
        mix *= sites / len(totals) / mix.sum(0)
        mix /= mix.sum(1)[:, None]
    most = math.ceil(sum(totals) / sites)
    for quotas in np.rint(mix * totals), np.full(held.shape, most):
        before = None
        while before != left.sum():
            before = left.sum()
            for (site, c), quota in np.ndenumerate(quotas):
                count = int(min(quota, left[c], most - held[site].sum()))
                held[site, c] += count
                left[c] -= count
    return held


def dealt(labels, units=None, is_test=None, seed=0, **settings):
    units = np.arange(len(labels)) if units is None else units
    is_test = np.zeros(len(labels), bool) if is_test is None else is_test
    return partition.deal(units, labels, is_test, DataConfig(**LOGO | settings), seed)[1]


def table_of(counts, split, **columns):
    labels = [name for name, count in counts.items() for _ in range(count)]
    return pd.DataFrame({"label": labels, "split": split} | columns)


@pytest.fixture
def csv(save):
    def write(*frames):
        frame = pd.concat(frames, ignore_index=True)
        frame = frame.assign(id=range(len(frame)), x=np.random.default_rng(0).random(len(frame)))
        return save("t.csv", frame.to_csv(index=False))

    return write


def counts(site, part):
    return Counter(getattr(site, f"{part}_truth").labels)


def total(found, part):
    return sum((counts(site, part) for site in found.sites.values()), Counter())


@pytest.mark.parametrize("totals", [TAIL, [900] * 7, [40] * 25])
def test_equal_sites_hold_what_the_protocol_gives_them(totals):
    labels = np.repeat(np.arange(len(totals)), totals)
    for seed in range(3):
        sites = equal_sites.deal(np.ones_like(labels), labels, 10, 0.1, np.random.default_rng(seed))
        held = pd.crosstab(sites, labels).to_numpy()
        wanted = by_the_protocol(totals, 10, 0.1, np.random.default_rng(seed))
        assert np.ptp(held.sum(1)) <= 1
        assert np.abs(held - wanted).sum() / 2 < 0.02 * len(labels)


@pytest.mark.parametrize(("sites", "classes", "concentration"), [(10, 10, 0.1), (3, 20, 1e-3), (40, 2, 5)])
def test_the_mixes_are_scaled_to_the_protocol_s_sums(sites, classes, concentration):
    mix = equal_sites.mixes(sites, classes, concentration, np.random.default_rng(0))
    np.testing.assert_allclose(mix.sum(1), 1)
    np.testing.assert_allclose(mix.sum(0), sites / classes, rtol=1e-3)


def test_equal_sites_keep_patients_whole_and_test_on_their_own_mix():
    rng = np.random.default_rng(0)
    units = np.repeat(np.arange(1500), rng.integers(1, 6, 1500))
    labels, is_test = units % 5, units >= 1000
    sites = dealt(labels, units, is_test)
    assert (pd.Series(sites).groupby(units).nunique() == 1).all()
    assert np.ptp(np.bincount(sites[~is_test])) <= 5
    pools, tests = (pd.crosstab(sites[at], labels[at], normalize="index") for at in (~is_test, is_test))
    assert np.abs(pools - tests).to_numpy().max() < 0.1
    assert pools.max(axis=1).mean() > 0.6
    assert (dealt(labels, units, is_test, seed=1) != sites).any()


def test_equal_sites_are_never_empty():
    assert sorted(dealt(np.arange(10) % 3)) == list(range(10))
    assert len(set(dealt(np.zeros(109, int), np.maximum(np.arange(109), 99)))) == 10


def test_the_digits_are_dealt_to_equal_sites_after_they_are_thinned(simulate):
    assert np.ptp([len(site.pool) for site in simulate("digits", **LOGO).sites.values()]) <= 1


def test_the_long_tail_is_cifar_s():
    assert list(partition.long_tail(20, dict.fromkeys("abcdefghij", 5000)).values()) == TAIL


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("given", [[100] * 4, [100, 46, 21, 10]], ids=["whole", "thinned already"])
def test_an_ordered_tail_ignores_the_seed_and_spares_the_test_set(csv, simulate, seed, given):
    names = ["2", "9", "10", "11"]
    train, test = dict(zip(names, given, strict=True)), dict.fromkeys(names, 20)
    path = csv(table_of(test, "test"), table_of(train, "train")[::-1])
    found = simulate(path, seed, imbalance=10, thinning="ordered", test_set="shared", **LOGO)
    assert total(found, "pool") == {"2": 100, "9": 46, "10": 21, "11": 10}
    assert all(counts(site, "test") == dict.fromkeys(names, 2) for site in found.sites.values())
    assert not found.warnings


def test_the_order_also_holds_for_a_list_of_shares_and_for_the_digits_own_tail(csv, simulate):
    path = csv(table_of(dict.fromkeys("abcd", 10), "train"))
    for seed in range(2):
        found = simulate(path, seed, imbalance=[0.5, 1, 0.2, 0.7], thinning="ordered")
        assert total(found, "pool") == {"a": 5, "b": 10, "c": 2, "d": 7}
    sizes = total(simulate("digits", thinning="ordered"), "pool")
    assert [name for name, _ in sizes.most_common()] == list("0123456789")


def test_data_classes_orders_the_tail_and_a_short_class_is_told_of(csv, simulate):
    path = csv(table_of({"a": 80, "b": 80, "c": 30}, "train"))
    found = simulate(path, imbalance=4, thinning="ordered", classes=["b", "c", "a"])
    assert total(found, "pool") == {"b": 80, "c": 30, "a": 20}
    assert "1 of 3 classes have fewer samples" in found.warnings
    assert total(simulate(path, imbalance=1, thinning="ordered"), "pool") == {"a": 80, "b": 80, "c": 30}
    with pytest.raises(InputError, match="cannot be reached"):
        simulate(path, imbalance=81, thinning="ordered")


@pytest.mark.parametrize("site", ["auto", "none"])
def test_a_shared_test_set_is_scored_whole_by_the_sites_that_train(csv, simulate, site):
    pools = table_of({"a": 20, "b": 20}, "train", site=[f"site-{i // 10 + 1}" for i in range(40)])
    path = csv(pools, table_of({"a": 12, "b": 6}, "test", site=""))
    found = simulate(path, site=site, test_set="shared", only_sites=["site-1", "site-2"], hold_out="site-4")
    tests = {name: counts(site, "test") for name, site in found.sites.items()}
    assert tests.pop("site-4").total() == 10
    assert tests == {"site-1": {"a": 6, "b": 3}, "site-2": {"a": 6, "b": 3}}


def test_a_blank_site_among_the_sites_own_test_samples_is_a_mistake(csv, simulate):
    pools = table_of({"a": 4, "b": 4}, "train", site=["north", "south"] * 4)
    path = csv(pools, table_of({"a": 2, "b": 2}, "test", site=["north"] * 3 + [""]))
    with pytest.raises(InputError, match=r"row 13 has no site.*test_set"):
        simulate(path)
    assert [len(site.test) for site in simulate(path, test_set="shared").sites.values()] == [2, 2]


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_one_test_set_beside_the_sites_in_memory_stays_put_as_it_grows(form):
    x, y = np.random.default_rng(0).random((80, 3)), np.arange(80) % 2

    def sites(test, **more):
        pools = {"north": slice(20), "south": slice(20, 40)} | more
        given = {name: (form(x[at]), y[at]) for name, at in pools.items()}
        held = memory.hold({"train": given, "test": (form(x[test]), y[test])}, DataConfig())
        config = DataConfig(source=objects.refer(held, "data"))
        return data.federate(data.load(config), config, 0), config

    first, _ = sites(np.arange(40, 60))
    assert [counts(site, "test") for site in first.values()] == [{"0": 5, "1": 5}] * 2
    known = {name: site.roster() for name, site in first.items()}
    known["north"] = known["north"].without(first["north"].test.ids[:1])
    fresh, config = sites(np.arange(40, 70)[::-1], west=slice(70, 80))
    grown = data.continued(fresh, known, config)
    assert sum(len(site.test) for site in grown.values()) == 29
    for name, roster in known.items():
        assert (grown[name].roster().contents[: len(roster.ids)] == roster.contents).all()


def test_a_validation_split_can_be_left_out(csv, simulate):
    sizes = {"train": 10, "Val": 3, "test": 4}
    path = csv(*(table_of({"a": size, "b": size}, split) for split, size in sizes.items()))

    def parts(**settings):
        found = simulate(path, **settings)
        return total(found, "pool").total(), total(found, "test").total()

    assert parts() == (26, 8)
    assert parts(validation="unused") == (20, 8)
    assert parts(validation="unused", test_split="train") == (8, 20)
    assert parts(validation="unused", test_split="val") == (28, 6)
    assert "unused: 6 validation samples" in simulate(path, validation="unused").dataset.reading
