"""`feal inspect` shows a data set's sites and classes, and draws a sheet of its samples."""

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from feal.config.data import DataConfig
from feal.data.dataset import Dataset
from feal.data.inputs import Features, Pictures, as_bytes
from feal.data.labels import labels_of
from feal.data.media import native
from feal.data.splitting.sites import federate
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import IGNORED
from feal.storage.outputs import Output

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLUMNS = 6
INCHES, DPI = 1.7 * COLUMNS, 110
MOST_ROWS = 20
MASKS_SEARCHED = 2000
COLOURS = ("#ff3b30", "#00e5ff", "#ffd60a", "#34ff59", "#ff66ff", "#ff9500")


def describe(dataset: Dataset, config: DataConfig, seed: int) -> dict[str, Any]:
    """Return what `feal inspect --json` prints. In segmentation, a class counts the samples that show it."""
    sites = federate(dataset, config, seed)
    labels = labels_of(dataset)
    classes = labels.classes()
    described = {
        name: {
            "samples": len(site.places),
            "pool": len(site.pool),
            "test": len(site.test),
            "classes": {label: len(at) for label, at in labels.members(site.places).items() if len(at)},
        }
        for name, site in sites.items()
    }
    warnings = list(dict.fromkeys(note for site in sites.values() for note in site.warnings))
    if len(classes) < 2:
        warnings.append("Training needs at least 2 classes. Check data.label, or name them in data.classes.")
    return {
        "task": dataset.task,
        "samples": sum(len(site.places) for site in sites.values()),
        "classes": classes,
        **({"unknown": dataset.unknown} if dataset.unknown else {}),
        "sites": described,
        "warnings": warnings,
    }


def draw_sheet(dataset: Dataset, path: Path) -> None:
    """Draw a few samples of each class as the model gets them, or a table's first few features."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    if path.suffix.lower() != ".png":
        raise InputError(f"The sheet is a PNG file, so {path} should end in .png.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no such folder.")
    rows = _by_class(dataset)
    shown = list(rows.items())[:MOST_ROWS]
    # A class may be called `$x$`.
    with rc_context({"text.parse_math": False, "font.size": 7}):
        figure = Figure(figsize=(INCHES, 1.9 * len(shown) + 0.3), layout="constrained")
        figure.suptitle(dataset.title + f": {len(shown)} of {len(rows)} classes" * (len(rows) > len(shown)))
        is_table = isinstance(dataset.inputs, Features)
        grid = figure.subplots(len(shown), COLUMNS, squeeze=False, sharex="col" if is_table else False)
        for line, (name, places) in zip(grid, shown, strict=True):
            if isinstance(dataset.inputs, Features):
                count = _histograms(line, dataset.inputs, dataset.rows[places])
            else:
                count = len(chosen := _spaced(places, COLUMNS))
                for axes, place in zip(line, chosen, strict=False):
                    _sample(axes, dataset, place)
            line[0].set_ylabel(name[:30], fontsize=9)
            for axes in line[count:]:
                axes.set_axis_off()
        figure.savefig(content := io.BytesIO(), format="png", dpi=DPI)
    Output(path, _is_sheet).write({path: content.getvalue()}, "Move it away, or choose another --sheet.")


def _is_sheet(file: Path) -> bool:
    """Tell whether it was drawn by matplotlib, at just the width and resolution of a sheet."""
    with Image.open(file) as picture:
        width, dpi = picture.width, round(picture.info.get("dpi", [0])[0])
        return (width, dpi) == (int(INCHES * DPI), DPI) and "Matplotlib" in picture.info.get("Software", "")


def _spaced(places: Array, count: int) -> Array:
    """Take the middles of equal stretches, since a volume's first and last slices show little."""
    count = min(count, len(places))
    return np.asarray(places[((np.arange(count) + 0.5) * len(places) / max(1, count)).astype(int)])


def _by_class(dataset: Dataset) -> dict[str, Array]:
    labels = labels_of(dataset)
    labelled, unlabelled = np.flatnonzero(labels.texts != ""), np.flatnonzero(labels.texts == "")
    if dataset.masks:
        (_, background), *others = labels.members(_spaced(labelled, MASKS_SEARCHED)).items()
        plain = [place for place in background if dataset.masks.classes_in(dataset.rows[place]) == {0}]
        rows = dict(others) | {"background only": np.array(plain, int), "no mask": unlabelled}
    else:
        rows = labels.members(np.arange(len(dataset))) | {"unlabelled": unlabelled}
    return {name: places for name, places in rows.items() if len(places)}


def _sample(axes: "Axes", dataset: Dataset, place: int) -> None:
    inputs, sample = dataset.inputs, dataset.table.iloc[place]
    values = inputs.values[dataset.rows[place]]
    mask = dataset.masks.at(dataset.rows[place]) if dataset.masks and sample["label"] else None
    if dataset.geometry.is_large:
        index = native.shown_slice(values.shape[1], mask)
        values, mask = values[:, index], None if mask is None else mask[index]
    axes.set(xticks=[], yticks=[])
    axes.set_title("\n".join(sample[name][-28:] for name in ("site", "id") if name in sample), fontsize=6)
    if not isinstance(inputs, Pictures):
        axes.plot(values.T, linewidth=0.8)
    elif inputs.sound:
        axes.imshow(values[0], origin="lower", aspect="auto", cmap="magma", vmin=0, vmax=255)
    else:
        pixels = as_bytes(values.transpose(1, 2, 0) if len(values) == 3 else values[0])
        axes.imshow(pixels, cmap="gray", vmin=0, vmax=255)
    if mask is not None:
        classes = np.pad(mask, 1)
        x, y = (np.arange(side) - 1 for side in classes.shape[::-1])
        for index in np.setdiff1d(classes, (0, IGNORED)):
            colour = COLOURS[(index - 1) % len(COLOURS)]
            axes.contour(x, y, classes == index, [0.5], colors=colour, linewidths=0.8)


def _histograms(line: Array, features: Features, rows: Array) -> int:
    names = (features.headers or features.names)[:COLUMNS]
    for place, (axes, name) in enumerate(zip(line, names, strict=False)):
        values = features.values[rows, place].astype(np.float64)
        axes.hist(values[~np.isnan(values)], bins=20)
        axes.set(title=name[:28], yticks=[])
    return len(names)
