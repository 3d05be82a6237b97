"""A study reads new samples as it read the first ones, and learns nothing from its test images."""

import shutil
from pathlib import Path

import made_up
import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import feal
from feal.config.policy import Policy
from feal.data import Roster
from feal.federation.messages import Describe
from feal.progress import silent
from feal.schema import agree
from feal.server import growth
from feal.site import real_site, simulated_sites

OPEN = Policy.simulated(secure=False)
ONE_SITE = {"data.sites": 1}


class Study:
    """The sites as a run would make them, with no training."""

    def __init__(self, folder, settings=ONE_SITE, centre=False):
        self.data, self.out, self.centre = folder / "data", folder / "run", centre
        self.data.mkdir()
        self.experiment = feal.Experiment.load(None, {"data.source": self.data} | settings)

    def site(self):
        if self.centre:
            return real_site("north", self.experiment, str(self.data), self.out, OPEN)
        return next(iter(simulated_sites(self.experiment, self.out).values()))

    def begin(self):
        (site := self.site()).adopt(agree({"site": site.data.summary()}))
        site.enrol()
        self.schema, self.folder, self.first = site.schema, site.folder, self.inputs(site)

    def inputs(self, site):
        parts = [
            (part.ids, part.batch(np.arange(len(part)), site.schema))
            for part in (site.data.pool, site.data.test)
        ]
        return {
            sample: values.numpy() for ids, batch in parts for sample, values in zip(ids, batch, strict=True)
        }

    def new(self):
        """The inputs of the samples that have joined, once the others are found to be as they were."""
        now = self.inputs(self.site())
        for sample in Roster.read(self.folder).ids:
            np.testing.assert_array_equal(now.pop(sample), self.first[sample])
        return list(now.values())

    def erase(self, sample):
        Roster.read(self.folder).without([sample]).save(self.folder)

    def image(self, n, shape=(16, 16), top=255):
        pixels = (
            np.random.default_rng(n).uniform(0, top, shape).astype(np.uint8 if top == 255 else np.float32)
        )
        (path := self.data / "ab"[n % 2] / f"{n}.tif").parent.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(path)
        return pixels


ODD = [({}, {"shape": (20, 24)}), ({}, {"shape": (16, 16, 3)}), ({"top": 900}, {"top": 1300})]


@pytest.mark.parametrize("centre", [False, True])
@pytest.mark.parametrize(("usual", "odd"), ODD, ids=["size", "colour", "brightness"])
def test_an_odd_image_joins_in_the_form_of_the_others(tmp_path, usual, odd, centre):
    study = Study(tmp_path, centre=centre)
    for n in range(1, 9):
        study.image(n, **usual)
    study.begin()
    pixels = study.image(0, **odd)
    (joined,) = study.new()
    assert joined.shape == (1, 16, 16)
    if "top" in odd:
        np.testing.assert_allclose(joined[0], (pixels / study.schema.intensity[1]).clip(0, 1), atol=1 / 255)


@pytest.mark.parametrize(("usual", "odd"), ODD, ids=["size", "colour", "brightness"])
def test_the_form_outlasts_the_image_that_caused_it(tmp_path, usual, odd):
    study = Study(tmp_path, ONE_SITE | {"data.test": 0})
    for n in range(9):
        study.image(n, **(usual if n else odd))
    study.begin()
    study.erase("a/0.tif")
    (study.data / "a/0.tif").unlink()
    assert study.new() == []


def test_an_odd_image_joins_a_study_of_images_in_memory(tmp_path):
    rng = np.random.default_rng(0)
    images = [Image.fromarray(rng.integers(0, 256, s, np.uint8)) for s in [(12, 12)] * 12 + [(20, 20, 3)]]
    experiment = feal.Experiment.load(None, ONE_SITE | {"model.head": "analytic", "query.cycles": 1})
    for count in 12, 13:
        feal.run(experiment, tmp_path / "run", data=(images[:count], np.arange(count) % 2))
    record = made_up.RunFolder(tmp_path / "run").run()
    assert (record.agreed.shape, [site.pool + site.test for site in record.sites.values()]) == (
        (1, 12, 12),
        [13],
    )


def test_larger_scans_join_on_the_first_grid(tmp_path):
    study = Study(tmp_path, ONE_SITE | {"data.unit": "volume"})
    for n in range(9):
        if n == 4:
            study.begin()
        voxels = np.random.default_rng(n).random((6, 6, 4) if n < 4 else (10, 10, 8), np.float32)
        (study.data / "ab"[n % 2]).mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), study.data / "ab"[n % 2] / f"{n}.nii")
    assert [joined.shape for joined in study.new()] == [(1, 4, 6, 6)] * 5


def test_a_longer_signal_joins_at_the_first_length_and_is_known_again(tmp_path):
    study = Study(tmp_path)
    shutil.copytree(made_up.signals(tmp_path, count=8), study.data, dirs_exist_ok=True)
    study.begin()
    for length in 50, 70:
        with (study.data / "Waves_TRAIN.tsv").open("a") as file:
            file.write("\t".join(map(str, [1, *range(length)])) + "\n")
        assert [joined.shape for joined in study.new()] == [(1, 32)]
        (site := study.site()).enrol()
        study.first = study.inputs(site)


COLUMNS = {
    "text that turns to numbers": (["II", "III", "1"] * 4, ["1", "2", "3"] * 10),
    "a feature that comes to look like ids": (
        [str(3 * n) for n in range(12)],
        [str(40 + n) for n in range(20)],
    ),
}


@pytest.mark.parametrize(("first", "later"), COLUMNS.values(), ids=list(COLUMNS))
def test_a_column_keeps_its_type(tmp_path, first, later):
    study, cells = Study(tmp_path), first + later
    rows = pd.DataFrame(
        {"x": np.sin(np.arange(len(cells))), "grade": cells, "label": np.arange(len(cells)) % 2}
    )
    rows[: len(first)].to_csv(study.data / "t.csv", index=False)
    study.begin()
    rows.to_csv(study.data / "t.csv", index=False)
    assert len(study.new()) == len(later)


def test_the_decimal_mark_outlasts_the_row_that_showed_it(tmp_path):
    study, lines = Study(tmp_path), [f"n{n}x;{n},{125 + n};{'ab'[n % 2]}\n" for n in range(1, 12)]
    (study.data / "t.csv").write_text("".join(["id;dose;label\n", "odd;2,5;a\n", *lines]))
    study.begin()
    study.erase("odd")
    (study.data / "t.csv").write_text("".join(["id;dose;label\n", *lines]))
    assert study.new() == []


def test_minus_one_stays_a_class_when_a_third_joins(tmp_path):
    study, rows = Study(tmp_path), pd.DataFrame({"x": np.sin(np.arange(13)), "label": [-1, 1] * 6 + [0]})
    rows[:12].to_csv(study.data / "t.csv", index=False)
    study.begin()
    rows.to_csv(study.data / "t.csv", index=False)
    assert study.site().data.summary().classes == ["-1", "0", "1"]


def test_blanks_stay_absent_when_a_zero_joins(tmp_path):
    study = Study(tmp_path, ONE_SITE | {"data.label": ["a", "b"], "data.test": 0})
    lines = ["x,a,b\n", *(f"{np.sin(n)},{['1,', ',1', '1,1'][n % 3]}\n" for n in range(12))]
    (study.data / "t.csv").write_text("".join(lines))
    study.begin()
    (study.data / "t.csv").write_text("".join([*lines, "5.5,0,0\n", "6.5,,1\n"]))
    assert study.site().data.pool_truth.labels == ["a", "b", "a|b"] * 4 + ["none", "b"]


def test_new_spellings_rename_no_class_and_no_site(tmp_path):
    settings = {"model.head": "analytic", "query.cycles": 1}
    rows = pd.read_csv(source := made_up.table(tmp_path, 60))
    rows[1:].to_csv(source, index=False)
    before = made_up.run(source, tmp_path / "run", settings).run()
    rows.loc[0, ["label", "site"]] = "C0", "S0"
    rows.to_csv(source, index=False)
    after = made_up.run(source, tmp_path / "run", settings).run()
    assert (after.agreed, after.sites.keys()) == (before.agreed, before.sites.keys())
    assert after.sites["s0"].pool == before.sites["s0"].pool + 1


@pytest.mark.parametrize(("value", "index"), [(1, 1), (128, 2)])
def test_a_new_mask_value_is_never_taken_for_background(tmp_path, value, index):
    settings = {"query.cycles": 1, "query.budget": 2, "train.rounds": 1, "model.width": 4}
    rows = pd.read_csv(source := made_up.pictures(tmp_path, 12, masks=True))
    marked = np.asarray(Image.open(tmp_path / "0-mask.png")) > 0
    Image.fromarray(marked * np.uint8(value)).save(tmp_path / "0-mask.png")
    rows[1:].to_csv(source, index=False)
    made_up.run(source, tmp_path / "run", settings)
    rows.to_csv(source, index=False)
    record = made_up.run(source, tmp_path / "run", settings | {"query.cycles": 2}).run()
    site = simulated_sites(record.experiment, tmp_path / "run")["s0"]
    (target,) = site.data.pool_truth.targets([site.data.pool.ids.index("0.png")], site.schema)
    np.testing.assert_array_equal(target, marked * index)


@pytest.mark.parametrize(("name", "label"), [("images", "red"), ("masks", "odd-mask.png")])
def test_an_odd_image_joins_a_run_of_format_2(tmp_path, name, label):
    folder = shutil.copytree(Path(__file__).parents[1] / "format_2" / name, tmp_path / name)
    Image.fromarray(np.eye(40, dtype=np.uint8) * 200).save(folder / "data/odd.png")
    Image.fromarray(np.tri(40, dtype=np.uint8)).save(folder / "data/odd-mask.png")
    header, *lines = (manifest := folder / "data/manifest.csv").read_text().splitlines()
    manifest.write_text("\n".join([header, f"odd.png,s0,train,{label}", *lines]))
    record = made_up.RunFolder(folder / "run").run()
    site = simulated_sites(record.experiment.updated({"data.source": manifest}), folder / "run")["s0"]
    assert (site.data.dataset.shape, site.data.pool.ids[-1]) == (record.agreed.shape, "odd.png")
    assert len(site.data.pool) == record.sites["s0"].pool + 1


def test_a_new_centre_that_writes_a_column_otherwise_is_refused(tmp_path):
    rows = pd.read_csv(source := made_up.table(tmp_path, 60))
    record = made_up.run(source, tmp_path / "run", {"model.head": "analytic", "query.cycles": 1}).run()
    rows.assign(u=np.where(rows.u > 0, "high", "low")).to_csv(tmp_path / "new.csv", index=False)
    reply = real_site("new", record.experiment, str(tmp_path / "new.csv"), tmp_path / "new", OPEN).handle(
        Describe()
    )
    with pytest.raises(feal.InputError, match="'u' holds text at the new site 'new'"):
        growth.grown(record, record.experiment, {"new": reply}, 1)


def test_a_new_centre_with_another_intensity_scale_is_refused(tmp_path):
    study = Study(tmp_path, {"model.head": "analytic", "query.cycles": 1})
    for n in range(8):
        study.image(n, top=900)
    feal.engines.execute(study.experiment, study.out, silent)
    for n in range(8):
        study.image(n, top=4000)
    reply = real_site("new", study.experiment, str(study.data), tmp_path / "new", OPEN).handle(Describe())
    with pytest.raises(feal.InputError, match="images of the new site 'new' range over"):
        growth.grown(made_up.RunFolder(study.out).run(), study.experiment, {"new": reply}, 1)


@pytest.mark.parametrize("settings", [{}, {"data.hold_out": "far"}], ids=str)
def test_the_intensity_scale_is_that_of_the_pools(tmp_path, settings):
    study, rows = Study(tmp_path, settings), []
    for n in range(16):
        is_pool = n < 8
        brightest = study.image(n, top=900 if is_pool else 1e7).max()
        site, split = (
            ("near" if is_pool else "far", "train") if settings else ("near", ["test", "train"][is_pool])
        )
        rows.append(
            {"path": f"{'ab'[n % 2]}/{n}.tif", "label": n % 2, "site": site, "split": split, "top": brightest}
        )
    pd.DataFrame(rows).drop(columns="top").to_csv(study.data / "manifest.csv", index=False)
    assert study.site().data.summary().intensity == (0, max(row["top"] for row in rows[:8]))


def test_a_drawn_test_image_does_not_set_the_scale_of_an_array(tmp_path):
    images = np.random.default_rng(0).uniform(0, 1, (12, 8, 8)) * np.arange(900, 1020, 10)[:, None, None]
    np.savez(tmp_path / "set.npz", images=images, labels=np.arange(12) % 2)
    tops = set()
    for seed in range(4):
        settings = {"data.source": tmp_path / "set.npz", "data.test": 0.5, "seed": seed} | ONE_SITE
        (site,) = simulated_sites(feal.Experiment.load(None, settings), tmp_path / "run").values()
        assert site.data.summary().intensity == (0, images[site.data.pool.rows].max())
        tops.add(site.data.summary().intensity)
    assert len(tops) > 1


@pytest.mark.parametrize("size", [[1024, 1024, 1024], [600, 512, 512]])
def test_a_grid_that_cannot_fit_is_refused_before_anything_is_decoded(tmp_path, size):
    np.savez(tmp_path / "set.npz", images=np.zeros((4, 9, 9, 9), np.uint8), labels=np.arange(4) % 2)
    for source in made_up.scans(tmp_path, 4), tmp_path / "set.npz":
        settings = {"data.source": source, "data.unit": "volume", "data.volume_size": size}
        with pytest.raises(feal.InputError, match=r"Lower data\.volume_size"):
            simulated_sites(feal.Experiment.load(None, settings), tmp_path / "run")


def test_images_that_the_cache_has_no_room_for_are_refused(tmp_path):
    count = shutil.disk_usage(tmp_path).total // 2048**2 + 1
    np.savez(tmp_path / "set.npz", images=np.zeros((count, 2, 2), np.uint8), labels=np.arange(count) % 2)
    settings = {"data.source": tmp_path / "set.npz", "data.image_size": 2048}
    with pytest.raises(feal.InputError, match=r"GiB in the cache.*Lower data\.image_size"):
        simulated_sites(feal.Experiment.load(None, settings), tmp_path / "run")
