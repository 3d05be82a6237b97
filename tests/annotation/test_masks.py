"""Masks that come back as files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from faults import study
from PIL import Image

from feal import WaitingForLabels
from feal.errors import InputError
from feal.storage.folders import RunFolder

SMALL = {
    "model.width": 2,
    "train.rounds": 1,
    "query.budget": 3,
    "data.sites": 1,
    "data.classes": ["air", "lesion"],
}


def squares(count):
    masks = np.zeros((count, 16, 16), np.uint8)
    for index, mask in enumerate(masks):
        mask[index : index + 5, 2 : 6 + index] = 255
    return masks // 2 + np.random.default_rng(0).integers(0, 100, masks.shape, np.uint8), masks


def experiments(folder, table, changes=()):
    """The simulated experiment, and the one that asks people for the pool's masks."""
    hidden = [row | {"mask": ""} if row["split"] == "train" else row for row in table]
    changes = SMALL | dict(changes)
    return (
        study.experiment(study.write(folder / "all.csv", table), changes),
        study.experiment(study.write(folder / "pool.csv", hidden), changes | {"query.oracle": "human"}),
    )


@pytest.fixture
def pictures(tmp_path):
    table = []
    for index, (image, mask) in enumerate(zip(*squares(9), strict=True)):
        Image.fromarray(image).save(tmp_path / f"{index}.png")
        Image.fromarray(mask).save(tmp_path / f"{index} mask.png")
        split = "train" if index < 7 else "test"
        table.append({"path": f"{index}.png", "mask": f"{index} mask.png", "split": split})
    return experiments(tmp_path, table)


def waiting(experiment, out, cycle):
    with pytest.raises(WaitingForLabels):
        study.run(experiment, out)
    (queue,) = out.glob(f"sites/*/queue/cycle-{cycle}.csv")
    return queue, study.read(queue)


def true_mask(row):
    path = Path(row["path"])
    return path.with_name(path.name.replace(".", " mask.", 1))


def results(outcome):
    return {name: value for name, value in outcome.items() if not name.endswith("labels.csv")}


def test_true_masks_give_the_simulated_run_though_the_files_are_then_removed(pictures, tmp_path):
    (simulated, human), out = pictures, tmp_path / "run"
    queue, rows = waiting(human, out, 1)
    (drawn := queue.parent / "drawn").mkdir()
    for row in rows:
        row["label"] = "drawn\\" + Path(shutil.copy(true_mask(row), drawn)).name
    study.write(queue, rows)
    queue, rows = waiting(human, out, 2)
    shutil.rmtree(drawn)
    (queue.parent / "masks").mkdir()
    for row in rows:
        with Image.open(true_mask(row)) as mask:
            mask.resize((32, 32), Image.Resampling.NEAREST).save(queue.parent / f"masks/{row['ticket']}.png")
    assert results(study.run(human, out)) == results(study.run(simulated, tmp_path / "simulated"))


def test_bad_masks_are_refused_and_one_drawn_anew_is_a_correction(pictures, tmp_path):
    human, out = pictures[1].updated({"query.budget": 4, "query.cycles": 1}), tmp_path / "run"
    queue, rows = waiting(human, out, 1)
    study.write(queue, [row | {"label": f"{index}.png"} for index, row in enumerate(rows)])

    def draw(index, value, width=16):
        Image.new("L", (width, 16), value).save(queue.with_name(f"{index}.png"))

    draw(0, 255)
    draw(1, 77)
    draw(2, 0, width=32)
    with pytest.raises(
        InputError, match=r"(?s)row 3: .* holds 77.*row 4: .* is 16×32.*row 5: cannot read the mask"
    ):
        study.run(human, out)
    assert [row["id"] for row in study.read(queue.parents[1] / "labels.csv")] == [rows[0]["id"]]
    for index in range(4):
        draw(index, 0)
    study.run(human, out)
    (record,) = RunFolder(out).cycles()
    assert np.add(record.training_counts(), record.validation_counts()).tolist() == [4 * 16 * 16, 0]


def test_a_slice_is_taken_from_the_mask_of_its_volume(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    table, affine = [], np.diag([-1.0, -1, 3, 1])

    def save(voxels, name, affine):
        nibabel.save(nibabel.Nifti1Image(voxels.transpose(1, 2, 0), affine), tmp_path / name)

    for split, count in (("train", 8), ("test", 4)):
        images, masks = squares(count)
        save(images, f"{split}.nii.gz", affine)
        save(masks // 255, f"{split} mask.nii.gz", affine)
        table.append({"path": f"{split}.nii.gz", "mask": f"{split} mask.nii.gz", "split": split})
    (simulated, human), out = experiments(tmp_path, table, {"query.cycles": 1}), tmp_path / "run"
    queue, rows = waiting(human, out, 1)
    save(squares(8)[1] // 255, "adrift.nii.gz", np.eye(4))
    study.write(queue, [row | {"label": tmp_path / "adrift.nii.gz"} for row in rows])
    with pytest.raises(InputError, match="Save it with that file's affine"):
        study.run(human, out)
    study.write(queue, [row | {"label": true_mask(row)} for row in rows])
    assert results(study.run(human, out)) == results(study.run(simulated, tmp_path / "simulated"))
