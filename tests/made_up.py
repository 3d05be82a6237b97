"""Small generated data sets, and a quick run on them."""

import nibabel
import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from feal import Experiment, engines
from feal.progress import silent
from feal.schema import Schema
from feal.storage.folders import RunFolder
from feal.targets import target_for

QUICK = {"train.rounds": 3, "train.epochs": 1, "query.cycles": 2, "query.budget": 12, "device": "cpu"}


def quick(settings):
    return for_head(QUICK | settings)


def for_head(settings):
    """Tests share their settings between heads, and the analytic one refuses those that size the training."""
    sizes = ["train.rounds", "train.epochs", "train.learning_rate", "model.width", "calibration.validation"]
    dropped = sizes if settings.get("model.head") == "analytic" else []
    return {key: value for key, value in settings.items() if key not in dropped}


def target(shape=(4,)):
    """Two classes of rows, or of images."""
    modality = "table" if len(shape) == 1 else "image"
    schema = Schema(task="classification", modality=modality, classes=["a", "b"], shape=shape)
    return target_for(schema, Experiment().model.patch)


def table(folder, rows=360, shares=(0.7, 0.2, 0.1), apart=3.0, sites=3):
    """Gaussian classes, with their sites and split given."""
    rng = np.random.default_rng(0)
    labels = rng.choice(len(shares), rows, p=shares)
    centres = apart * rng.normal(size=(len(shares), 6)) / 2
    frame = pd.DataFrame(rng.normal(size=(rows, 6)) + centres[labels], columns=list("uvwxyz"))
    frame = frame.assign(
        id=[f"p{i:04}" for i in range(rows)],
        label=[f"c{label}" for label in labels],
        site=[f"s{i % sites}" for i in range(rows)],
        split=np.where(np.arange(rows) < 0.7 * rows, "train", "test"),
    )
    frame.to_csv(folder / "table.csv", index=False)
    return folder / "table.csv"


def pictures(folder, count=48, size=16, masks=False):
    """Noisy images with a bright square, red or green by class; with `masks`, it is to be outlined."""
    rng, rows = np.random.default_rng(0), []
    for i in range(count):
        image, mask = rng.integers(0, 90, (size, size, 3), dtype=np.uint8), np.zeros((size, size), np.uint8)
        top, left = rng.integers(0, size // 2, 2)
        mask[top : top + size // 2, left : left + size // 2] = 255
        image[..., i % 2] |= mask
        Image.fromarray(image).save(folder / f"{i}.png")
        row = {"path": f"{i}.png", "site": f"s{i // 2 % 2}", "split": "train" if i < 0.75 * count else "test"}
        if masks:
            Image.fromarray(mask).save(folder / f"{i}-mask.png")
        rows.append(row | ({"mask": f"{i}-mask.png"} if masks else {"label": ["red", "green"][i % 2]}))
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def scans(folder, count=16, masks=False, spacing=(1, 1, 2)):
    """NIfTI files of about 20 × 18 × 12 voxels. Every other has a bright box, or with `masks` all."""
    rng, rows = np.random.default_rng(0), []
    for i in range(count):
        shape = (20 + i % 3, 18, 12 + i % 2 * masks)
        mask, corner = np.zeros(shape, np.uint8), rng.integers(1, 6, 3)
        mask[tuple(map(slice, corner, corner + np.array([10, 8, 5])))] = masks or i % 2
        row = {
            "path": f"{i}.nii.gz",
            "site": f"s{i // 2 % 2}",
            "split": "train" if i < 0.75 * count else "test",
        }
        row |= {"mask": f"{i}-mask.nii.gz"} if masks else {"label": ["clear", "lesion"][i % 2]}
        for name, voxels in {"path": rng.normal(4.0 * mask).astype(np.float32), "mask": mask}.items():
            if name in row:
                nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*spacing, 1])), folder / row[name])
        rows.append(row)
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder / "manifest.csv"


def findings(folder, rows=360, shares=(0.5, 0.25, 0.1)):
    """A table in which each of the labels a, b and c shifts a feature of its own. Gives the flags too."""
    rng = np.random.default_rng(0)
    flags = pd.DataFrame(rng.random((rows, 3)) < shares, columns=list("abc")).astype(int)
    frame = pd.DataFrame(rng.normal(size=(rows, 3)) + 3 * flags.to_numpy(), columns=list("xzw"))
    frame = frame.assign(
        id=[f"p{i:04}" for i in range(rows)],
        label=["|".join(flags.columns[row == 1]) or "none" for row in flags.to_numpy()],
        site=[f"s{i % 3}" for i in range(rows)],
        split=np.where(np.arange(rows) < 0.7 * rows, "train", "test"),
    )
    frame.to_csv(folder / "table.csv", index=False)
    return folder / "table.csv", flags.set_index(frame.id)


def signals(folder, name="Waves", frequencies=(2, 5), count=60):
    """A UCR folder of noisy sines."""
    rng, time = np.random.default_rng(0), np.linspace(0, 2 * np.pi, 32)
    (folder / name).mkdir()
    for part in ("TRAIN", "TEST"):
        labels = np.arange(count) % len(frequencies)
        waves = np.sin(np.array(frequencies)[labels, None] * time) + rng.normal(0, 0.2, (count, 32))
        np.savetxt(folder / name / f"{name}_{part}.tsv", np.c_[labels, waves], "%.4g", "\t")
    return folder / name


def breaths(folder):
    """Hums in ICBHI's layout: ten patients, two devices and three cycles in a recording."""
    (folder := folder / "icbhi").mkdir()
    for patient in range(10):
        name = f"{101 + patient}_1b1_Al_sc_{['Meditron', 'Litt3200'][patient % 2]}"
        noise = np.random.default_rng(patient).normal(0, 0.05, 6000)
        soundfile.write(folder / f"{name}.wav", noise + 0.3 * np.sin(np.arange(6000) * 0.3), 4000)
        (folder / f"{name}.txt").write_text("0\t0.5\t0\t0\n0.5\t1\t1\t0\n1\t1.5\t0\t1\n")
    return folder


def run(source, out, settings=None, progress=silent):
    """Without the report, which has tests of its own."""
    engines.execute(Experiment.load(None, quick({"data.source": source, **(settings or {})})), out, progress)
    return RunFolder(out)


def pooled(folder, metric, site=""):
    return [s.value for s in folder.cycles()[-1].scores if (s.site, s.metric) == (site, metric)][-1]
