import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from feal import data
from feal.config import DataConfig
from feal.data.splitting import partition
from feal.errors import InputError
from feal.schema import Schema, Summary, agree


@pytest.fixture
def table(save):
    def write(name="t.csv", **columns):
        count = len(columns["label"])
        frame = pd.DataFrame({"id": range(count), "x": np.random.default_rng(0).random(count)} | columns)
        return save(name, frame.to_csv(index=False))

    return write


def ids(found, part):
    return [int(i) for site in found.sites.values() for i in getattr(site, part).ids]


def counts(found, part):
    return Counter(label for site in found.sites.values() for label in getattr(site, f"{part}_truth").labels)


def test_a_drawn_split_is_stratified_and_follows_the_seed(table, simulate):
    path = table(label=["a"] * 160 + ["b"] * 32 + ["c"] * 8 + ["lone"])
    found = simulate(path)
    assert counts(found, "test") == {"a": 40, "b": 8, "c": 2}
    assert ids(found, "test") == ids(simulate(path), "test") != ids(simulate(path, seed=1), "test")


def test_a_site_without_test_samples_brings_a_warning_only_if_it_has_labels(table, simulate):
    path = table(label=["a", "b"] * 10 + ["a", "", ""], site=["large"] * 20 + ["small", "new", "new"])
    warnings = simulate(path).described["warnings"]
    assert [text for text in warnings if "no test" in text] == ["Site 'small' has no test samples."]


@pytest.mark.parametrize("seed", range(3))
def test_groups_and_copied_rows_stay_together_across_sites(table, simulate, seed):
    # Rows 2i and 2i+1 are one patient at two sites; rows 4i+1 and 4i+2 are copies.
    rows = np.arange(200)
    x = (rows - (rows % 4 == 2)) / 7
    path = table(label=rows % 3, site=rows % 2, group=rows // 2, x=x, u=x**2, v=x**3)
    tested = Counter(i // 4 for i in ids(simulate(path, seed, group_scope="all"), "test"))
    assert set(tested.values()) == {4}
    assert 10 <= len(tested) <= 15


def test_a_given_split_that_leaks_is_counted(table, simulate):
    path = table(
        label=list("ababab"),
        split=["train"] * 3 + ["test"] * 3,
        group=["p", "q", "", "P", "q", ""],
        x=[1, 2, 3, 4, 5, 3],
    )
    warnings = simulate(path, sites=1).described["warnings"]
    assert "2 of 3 test samples share a group" in warnings[-2]
    assert "1 of 3 test samples are identical" in warnings[-1]
    assert "data.split=none" in warnings[-1]
    assert "leaks" not in simulate(path, sites=1, split="none").warnings


def test_given_sites_and_split_do_not_depend_on_labels(table, simulate):
    rng = np.random.default_rng(0)
    fixed = {
        "site": rng.choice(["b", "a"], 60),
        "split": rng.choice(["train", "test"], 60),
        "group": rng.integers(0, 30, 60),
    }
    one, two = (simulate(table(f"{i}.csv", label=rng.integers(0, 2, 60), **fixed)) for i in range(2))
    assert (one.schema, ids(one, "pool"), ids(one, "test")) == (
        two.schema,
        ids(two, "pool"),
        ids(two, "test"),
    )
    np.testing.assert_array_equal(one.sites["a"].pool.groups, two.sites["a"].pool.groups)
    assert one.sites["a"].summary() == two.sites["a"].summary()
    assert one.sites["a"].fingerprint != two.sites["a"].fingerprint


def test_unlabelled_samples_are_never_tested_on(table, simulate):
    path = table(label=["a", "b", "", ""] * 20, split=["train"] * 40 + ["test"] * 40)
    assert counts(simulate(path, split="none"), "test") == {"a": 5, "b": 5}
    given_split = simulate(path)
    assert counts(given_split, "test") == {"a": 10, "b": 10}
    assert "20 test samples have no label" in given_split.warnings


@pytest.mark.parametrize(
    ("imbalance", "kept"), [(9.0, [10, 30, 90]), ([1.0, 0.5, 0.1], [9, 45, 90]), (1.0, [90] * 3)]
)
def test_imbalance_thins_the_pool_alone(table, simulate, imbalance, kept):
    found = simulate(table(label=list("abc") * 120), imbalance=imbalance)
    assert sorted(counts(found, "pool").values()) == kept
    assert set(counts(found, "test").values()) == {30}


def test_the_seed_chooses_the_rare_class():
    shares = [partition.class_shares(10, list("abc"), seed) for seed in range(12)]
    assert {min(share, key=share.get) for share in shares} == set("abc")
    with pytest.raises(InputError, match="2 shares for 3 classes"):
        partition.class_shares([1, 0.5], list("abc"), 0)


SAMPLES = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 4), st.booleans()), min_size=1, max_size=80)


@given(
    SAMPLES,
    st.integers(1, 12),
    st.sampled_from(["iid", "dirichlet", "shards"]),
    st.sampled_from([1e-4, 0.01, 100.0]),
)
def test_every_partition_fills_each_site_with_whole_units(samples, count, scheme, concentration):
    units, classes, is_test = map(np.array, zip(*samples, strict=True))
    config = DataConfig(sites=count, partition=scheme, concentration=concentration)
    if len(set(units[~is_test])) < count:
        with pytest.raises(InputError, match=r"Lower data.sites"):
            partition.deal(units, classes, is_test, config, 0)
        return
    names, sites = partition.deal(units, classes, is_test, config, 0)
    assert names == sorted(set(names))
    assert set(sites[~is_test]) == set(sites) == set(range(count))
    assert len(set(zip(units, sites, strict=True))) == len(set(units))


@given(SAMPLES, st.floats(0, 0.99))
def test_every_split_keeps_units_whole_and_leaves_a_pool(samples, share):
    units, classes, eligible = map(np.array, zip(*samples, strict=True))
    is_test = partition.draw_test(units, classes, eligible, share, np.random.default_rng(0))
    assert not set(units[is_test]) & set(units[~is_test])
    assert eligible[is_test].all()
    assert not is_test.all()
    assert is_test.any() == (share > 0 and len(set(units) - set(units[~eligible])) > 1)


@pytest.mark.parametrize(
    ("settings", "fewest", "most"),
    [
        ({}, 10, 10),
        ({"partition": "shards"}, 2, 2),
        ({"partition": "dirichlet", "concentration": 0.01}, 1, 3),
    ],
)
def test_partitions_differ_in_how_many_classes_a_site_sees(table, simulate, settings, fewest, most):
    sites = simulate(table(label=np.arange(1000) % 10), sites=5, test=0.2, **settings).sites.values()
    assert fewest <= np.mean([len(set(site.pool_truth.labels)) for site in sites]) <= most
    if settings.get("partition") == "shards":
        assert all(set(site.test_truth.labels) == set(site.pool_truth.labels) for site in sites)


def test_subsets_and_empty_batches(table, whole):
    found = whole(table(label=list("abcabc")))
    pool, truth = found.site.pool.subset(np.array([4, 0])), found.site.pool_truth.subset(np.array([4, 0]))
    assert (pool.ids, pool.paths, truth.labels) == (["4", "0"], [None, None], ["b", "a"])
    np.testing.assert_array_equal(pool.batch(np.arange(2), found.schema), found.inputs[[4, 0]])
    assert pool.thumbnails(np.arange(2)) is None
    assert found.site.test.batch([], found.schema).shape == (0, 1)
    assert found.site.test_truth.targets([], found.schema).shape == (0,)


def test_the_description_is_plain_json(table, simulate):
    described = simulate(table(label=list("abab"), site=list("yyxx"), split=["train", "test"] * 2)).described
    site = {"samples": 2, "pool": 1, "test": 1, "classes": {"a": 1, "b": 1}}
    expected = {
        "task": "classification",
        "samples": 4,
        "classes": ["a", "b"],
        "sites": {"x": site, "y": site},
    }
    (warning,) = described["warnings"]
    assert "2 test samples are of a class that the training pool lacks: 'b'" in warning
    assert json.loads(json.dumps(described)) == expected | {"warnings": [warning]}


def alone(source, name, **settings):
    config = DataConfig(source=str(source), **settings)
    return data.as_one_site(data.load(config), config, 0, name)


def assert_as_simulated(found, sources):
    centres = {name: alone(source, name) for name, source in reversed(sources.items())}
    schema = agree(
        {name: Summary.model_validate_json(c.summary().model_dump_json()) for name, c in centres.items()}
    )
    assert Schema.model_validate_json(schema.model_dump_json()) == found.schema
    for name, centre in centres.items():
        for part in ("pool", "test"):
            real, simulated = getattr(centre, part), getattr(found.sites[name], part)
            every = np.arange(len(simulated))
            np.testing.assert_array_equal(real.groups, simulated.groups)
            np.testing.assert_array_equal(real.batch(every, schema), simulated.batch(every, schema))
            targets = [
                getattr(site, f"{part}_truth").targets(every, schema) for site in (centre, found.sites[name])
            ]
            np.testing.assert_array_equal(*targets)


def test_real_centres_with_tables_equal_their_simulation(save, simulate, tmp_path):
    rng = np.random.default_rng(0)
    a = pd.DataFrame(
        {"age": rng.random(40), "BP": rng.random(40), "sex": list("FMMF") * 10, "label": ["Ill", "1"] * 20}
    )
    b = pd.DataFrame(
        {"Label": ["ill", "1.0", "well"] * 20, "Sex": list("mx") * 30, "Age": rng.random(60), "lab": ""}
    )
    sources = {"a": save("a.csv", a.to_csv(index=False)), "b": save("b.csv", b.to_csv(sep=";", decimal=","))}
    found = simulate(tmp_path)
    assert (found.schema.classes, found.schema.shape) == (["1", "Ill", "well"], (5,))
    assert len(set(found.ids)) == 100
    assert_as_simulated(found, sources)


@pytest.mark.parametrize("size", [8, 12, 80])
def test_real_centres_with_grey_and_colour_images_equal_their_simulation(save, simulate, tmp_path, size):
    for i in range(8):
        save(f"a/{['cat', 'Dog'][i % 2]}/{i}.png", i)
        save(
            f"b/{['dog', 'emu'][i % 2]}/{i}.png",
            np.random.default_rng(i).integers(0, 256, (size, size), np.uint8),
        )
    assert_as_simulated(simulate(tmp_path), {name: tmp_path / name for name in "ab"})


@pytest.mark.parametrize("values", [([0, 255], [0, 1]), ([255, 0], [255, 128, 0]), ([0], [0, 1, 2])])
def test_real_centres_with_masks_equal_their_simulation(save, simulate, tmp_path, values):
    for i in range(8):
        mask = np.full((8, 8), values[i % 2][0], np.uint8)
        mask[3, 2 : 2 + len(values[i % 2])] = values[i % 2]
        save(f"{'ab'[i % 2]}/images/{i}.png", i)
        save(f"{'ab'[i % 2]}/masks/{i}.png", mask)
    assert_as_simulated(simulate(tmp_path), {name: tmp_path / name for name in "ab"})


def test_sites_that_cannot_agree_are_named(save, table, tmp_path, simulate):
    save("pictures/x/1.png", 0)
    first = alone(table("tables/a.csv", label=list("xy") * 6), "a").summary()
    others = {
        "kind of data: table at 'a', image at 'b'": tmp_path / "pictures",
        "'x' holds numbers at 'a' but text at 'b'": table("tables/b.csv", label=list("xy") * 6, x="high"),
        "shares no column": save("c.csv", "z,label\n1,x\n2,y\n"),
    }
    for message, source in others.items():
        with pytest.raises(InputError, match=message):
            agree({"b": alone(source, "b").summary(), "a": first})
    with pytest.raises(InputError, match=r"numbers in .*a.csv but text in .*b.csv"):
        simulate(tmp_path / "tables")


def folds(save):
    rows = (f"{i / 7:.3f},{'ab'[i % 2]},{['Bern', 'Graz', 'Oslo'][i // 20]},{i % 5}\n" for i in range(60))
    return save("t.csv", "x,label,site,fold\n" + "".join(rows))


@pytest.mark.parametrize(("site", "names"), [("auto", ["Bern", "Oslo"]), ("none", ["site-1", "site-3"])])
def test_only_the_named_sites_take_part_and_keep_their_data(save, simulate, site, names):
    every = simulate(folds(save), site=site).sites
    some = simulate(folds(save), site=site, only_sites=[name.upper() for name in names]).sites
    assert {name: s.fingerprint for name, s in some.items()} == {n: every[n].fingerprint for n in names}
    with pytest.raises(InputError, match=f"only_sites names '{names[0]}x'.*Did you mean '{names[0]}'"):
        simulate(folds(save), site=site, only_sites=[f"{names[0]}x"])


def test_any_value_of_the_split_can_be_the_test_set(save, simulate, tmp_path):
    assert simulate(folds(save), split="fold", test_split=3).sites["Bern"].test.ids == ["4", "9", "14", "19"]
    with pytest.raises(InputError, match="test_split is '7'"):
        simulate(folds(save), split="fold", test_split=7)
    with pytest.raises(InputError, match="has no split"):
        simulate(folds(save), test_split=3)
    save("ucr/U_TRAIN.tsv", "1\t0\t1\n2\t1\t0\n")
    save("ucr/U_TEST.tsv", "1\t0\t2\n2\t2\t0\n2\t3\t0\n")
    (site,) = simulate(tmp_path / "ucr", sites=1, test_split="TRAIN").sites.values()
    assert (site.test.ids, len(site.pool)) == (["train/1", "train/2"], 3)
