"""Images and scans keep their geometry, follow one intensity rule, and are scored on their own grids."""

from types import SimpleNamespace

import made_up
import nibabel
import numpy as np
import pandas as pd
import pytest
import torch
from monai.metrics import compute_dice, compute_hausdorff_distance
from PIL import Image

import feal
from feal import data, server
from feal.annotation import survival
from feal.api import prediction_files
from feal.api.export import inputs
from feal.api.export.recipes.image import from_image
from feal.api.export.recipes.scan import from_nifti
from feal.assembly import runner_for
from feal.config import DataConfig
from feal.config.policy import Policy
from feal.data.media.placement import ModelGrid
from feal.engines.local import InProcess
from feal.evaluation.delivery import Delivery
from feal.federation.keys import Keys
from feal.federation.messages import Describe
from feal.metrics import segmentation
from feal.progress import silent
from feal.schema import agree, scaling
from feal.site import real_site
from feal.storage.folders import RunFolder

QUICK = {"query.cycles": 1, "query.budget": 3, "query.strategy": "random", "calibration.enabled": False}
LEARN = QUICK | {"train.rounds": 6, "train.epochs": 4, "train.learning_rate": 0.03}
CASES = [  # The last is a test scan, and is longer than any in a pool.
    ((16, 16, 6), (1, 1, 2)),
    ((20, 16, 6), (0.8, 1, 2)),
    ((16, 14, 4), (1, 1, 3)),
    ((16, 16, 6), (1, 1, 2)),
    ((12, 12, 6), (1.3, 1.3, 2)),
    ((16, 18, 6), (1, 1, 2)),
    ((20, 20, 4), (0.8, 0.8, 3)),
    ((30, 16, 8), (1, 1, 2)),
]


@pytest.fixture(scope="module")
def ct(tmp_path_factory):
    """Soft tissue in air, with a dense box. Only the test scans hold metal."""
    folder, rng, rows = tmp_path_factory.mktemp("ct"), np.random.default_rng(0), []
    for number, (shape, spacing) in enumerate(CASES):
        mask, scan = np.zeros(shape, np.uint8), np.full(shape, -1000, np.int16)
        mask[-10:-3, 3:9, 1:4] = 1
        scan[1:-1, 1:-1] = rng.integers(-60, 60, scan[1:-1, 1:-1].shape)
        scan[mask > 0], scan[2, 2:-2] = 300, 3000 if number > 5 else 35
        for name, voxels in {f"{number}.nii": scan, f"{number}-mask.nii": mask}.items():
            nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*spacing, 1])), folder / name)
        rows.append(
            (f"{number}.nii", f"{number}-mask.nii", "abc"[number % 3], "test" if number > 5 else "train")
        )
    pd.DataFrame(rows, columns=["path", "mask", "site", "split"]).to_csv(folder / "all.csv", index=False)
    return folder / "all.csv"


def study(source, **settings):
    config = DataConfig(source=str(source), **settings)
    dataset = data.load_study(config, lambda whole: data.federate(whole, config, 0))
    schema = agree({name: site.summary() for name, site in data.federate(dataset, config, 0).items()})
    return dataset, schema, config


def test_the_plan_is_the_pools_median_spacing_and_their_bodies_percentiles(ct):
    dataset, schema, config = study(ct, unit="volume")
    assert (schema.shape, schema.plan.spacing) == ((1, 6, 18, 16), (2, 1, 1))
    pools = np.concatenate([nibabel.load(ct.parent / f"{n}.nii").get_fdata().ravel() for n in range(6)])
    np.testing.assert_allclose(
        schema.plan.windows[0], np.percentile(pools[pools > -500], [0.5, 99.5]), atol=8
    )
    black, white = schema.plan.windows[0]
    voxels = nibabel.load(ct.parent / "0.nii").get_fdata().T[:, ::-1, ::-1]
    seen = dataset.everything().batch([0], schema).numpy()
    np.testing.assert_allclose(
        seen[0, 0, :, 1:-1] * (white - black) + black, voxels.clip(black, white), atol=0.01
    )
    as_array = data.load_like(voxels[None], schema, config).everything().batch([0], schema)
    np.testing.assert_array_equal(as_array[0, 0, :, 1:-1], seen[0, 0, :, 1:-1])
    assert study(ct, unit="volume", spacing=[4.0, 2.0, 2.0])[1].shape == (1, 3, 9, 8)
    assert study(ct, unit="volume", spacing="none")[1].shape == (1, 6, 18, 20)


def test_a_scan_beyond_the_grid_is_segmented_in_parts_at_the_agreed_spacing(ct):
    def predict(inputs):
        assert inputs.shape[1:] == schema.shape
        return torch.cat([torch.full_like(inputs, 0.9), inputs], dim=1), None

    dataset, schema, _ = study(ct, unit="volume")
    samples, runner = dataset.everything(), runner_for(feal.Experiment(), schema)
    delivery = Delivery.of(runner, SimpleNamespace(predict=predict), samples, 7, np.ones(1))
    dense = nibabel.load(ct.parent / "7.nii").get_fdata().T[:, ::-1, ::-1] >= 300
    np.testing.assert_array_equal(delivery.mask(None), dense)


def test_mri_is_standardised_scan_by_scan(tmp_path):
    dataset, schema, _ = study(made_up.scans(tmp_path, count=8), unit="volume")
    voxels, samples = nibabel.load(tmp_path / "1.nii.gz").get_fdata().T[:, ::-1, ::-1], dataset.everything()
    seen = samples.placement(1, schema).cropped(samples.batch([1], schema).numpy())[0, 0]
    np.testing.assert_allclose(seen * 8 - 4, ((voxels - voxels.mean()) / voxels.std()).clip(-4, 4), atol=1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("unit", ["volume", "slice"])
def test_the_scores_are_monais_on_the_delivered_files_and_the_cards_recipe_is_feals(ct, tmp_path, unit):
    run = made_up.run(ct, tmp_path / "run", LEARN | {"data.unit": unit, "query.budget": "100%"})
    model, found = feal.load(tmp_path / "run"), []
    prediction_files.write(model, ct, tmp_path / "out.csv", silent)
    for number in 6, 7:
        pair = [
            nibabel.load(f)
            for f in (tmp_path / f"out_masks/{number}.nii.nii.gz", ct.parent / f"{number}-mask.nii")
        ]
        np.testing.assert_array_equal(pair[0].affine, pair[1].affine)
        masks = [torch.tensor(file.get_fdata())[None, None] for file in pair]
        spacings = None, list(map(float, pair[1].header.get_zooms()))
        distances = (compute_hausdorff_distance(*masks, True, percentile=95, spacing=s) for s in spacings)
        found.append([compute_dice(*masks).item(), *(distance.item() for distance in distances)])
    scores = pd.read_csv(tmp_path / "run/metrics.csv").query("site != site").set_index("metric").value
    np.testing.assert_allclose(scores[["dice", "hd95", "hd95mm"]], np.mean(found, axis=0), rtol=1e-5)
    assert min(dice for dice, *_ in found) > 0.2  # Both outlines are there to be compared.
    record = run.model()[0]
    new = data.load_like(ct.parent / "1.nii", record.agreed, record.experiment.data).everything()
    by_recipe = from_nifti(inputs.describe(record), str(ct.parent / "1.nii"))
    np.testing.assert_allclose(by_recipe, new.batch(np.arange(len(new)), record.agreed), atol=1e-4)


def test_real_centres_agree_the_simulations_plan_under_masks_and_show_nothing_of_their_own(ct, tmp_path):
    table, sites = pd.read_csv(ct), {}
    experiment = feal.Experiment.load(None, QUICK | {"data.unit": "volume", "train.rounds": 1})
    for name, keys in Keys.rehearsed("abc").items():
        table[table.site == name].to_csv(file := ct.parent / f"{name}.csv", index=False)
        sites[name] = real_site(name, experiment, str(file), tmp_path / name, Policy(min_labels=1))
        sites[name].join(keys, "study", experiment)
    assert len({site.data.dataset.plan.size for site in sites.values()}) > 1
    told = [site.handle(Describe()).summary for site in sites.values()]
    assert told[0] == told[1] == told[2] == scaling.withheld(told[0])
    server.serve(experiment, tmp_path / "run", InProcess(sites, silent), silent, real=True)
    assert RunFolder(tmp_path / "run").run().agreed.plan == study(ct, unit="volume")[1].plan


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spots")
    for number in range(8):
        mask = np.zeros((48, 96), np.uint8)
        mask[10 + number : 13 + number, 5 + 9 * number : 8 + 9 * number] = 255
        for kind, pixels in {"images": mask // 2 + 40 + number, "masks": mask}.items():
            (folder / kind).mkdir(exist_ok=True)
            Image.fromarray(pixels).save(folder / kind / f"{number}.png")
    return folder


def test_an_image_keeps_its_proportions_from_a_file_or_from_memory(spots, tmp_path):
    assert study(spots)[1].shape == (1, 48, 96)
    record = made_up.run(spots, tmp_path, QUICK | {"data.image_size": 96, "train.rounds": 1}).model()[0]
    file, schema = spots / "images/0.png", record.agreed
    expected = np.pad(np.asarray(Image.open(file)), [(24, 24), (0, 0)])[None, None] / 255
    for given in file, data.as_array([Image.open(file)], schema):
        seen = data.load_like(given, schema, record.experiment.data).everything().batch([0], schema)
        np.testing.assert_allclose(seen, expected, atol=1e-6)
    np.testing.assert_allclose(from_image(inputs.describe(record), str(file)), expected, atol=1e-6)


def test_a_size_that_loses_the_labelled_structures_is_refused(spots, tmp_path):
    with pytest.raises(feal.InputError, match=r"keep a Dice of only 0\.[0-4].*larger data.image_size"):
        made_up.run(spots, tmp_path, QUICK | {"data.image_size": 16, "data.sites": 1})


def test_the_lost_tip_of_a_structure_does_not_condemn_the_grid(spots):
    schema, halved = study(spots)[1], ModelGrid((24, 48)).place((48, 96))
    body, tip = np.zeros((2, 48, 96), np.uint8)
    body[10:30, 10:30], tip[4, 4] = 1, 1
    assert not halved.restored(halved.of_mask(tip)).any()
    assert not survival.judge([(tip, halved)], schema)
    assert survival.judge([(tip, halved), (tip, halved), (body, halved)], schema)


def test_a_large_scan_is_scored_slice_by_slice_as_a_small_one_is_at_once(monkeypatch):
    first, second = np.random.default_rng(0).random((2, 7, 9, 11)) < [[[[0.02]]], [[[0.3]]]]

    def scores():
        overlaps = segmentation.overlaps(first.astype(np.uint8), second.astype(np.uint8), 2)
        return [segmentation.hd95(first, second, np.array([3, 0.5, 0.8])), *overlaps.ravel()]

    expected = scores()
    monkeypatch.setattr(segmentation, "LARGE", 0)
    np.testing.assert_allclose(scores(), expected, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["volume", "slice"])
def test_real_grey_matter_survives_the_default_grid(shared, unit):
    source = shared / "data/spinal_gm/manifest.csv"
    dataset, schema, config = study(source, unit=unit, mask="grey_matter", test=0.0)
    for site in data.federate(dataset, config, 0).values():
        counts = 0
        for row, mask in enumerate(site.pool_truth.targets(np.arange(len(site.pool)), schema)):
            back = site.pool.placement(row, schema).restored(mask)
            counts += segmentation.overlaps(back, site.pool_truth.drawn(row, schema), 2)
        assert segmentation.dice(counts)[1] > 0.9
