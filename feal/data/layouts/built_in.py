"""The built-in data sets are asked for by name."""

import importlib.util
from dataclasses import replace
from pathlib import Path

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.layouts import arrays, downloads
from feal.data.splitting import partition
from feal.maths import seeding
from feal.maths.arrays import Array

DIGITS_IMBALANCE = 10
WIDEST_ROTATION = 30


def read(name: str, request: ReadRequest) -> Dataset:
    if name == "digits":
        return _digits(request)
    if name == "two-clusters":
        return _in_memory("two clusters (simulated)", {"": _two_clusters()}, request)
    parts = downloads.parts(name, ["test"] if request.like else ["train", "test"])
    return replace(_in_memory(name, parts, request), classes=downloads.classes(name))


def _in_memory(title: str, parts: dict[str, dict[str, Array]], request: ReadRequest) -> Dataset:
    content = cache.digest(*(part["inputs"] for part in parts.values()))
    dataset = arrays.read(title, f"{title} {content[:8]}", content, parts, "images", request)
    taken = dataset.account.taken | {"label": "its own", "site": "simulated"}
    return replace(dataset, account=Account(f"of {title}", taken))


def _digits(request: ReadRequest) -> Dataset:
    """Deal scikit-learn's digits to sites that each see them at another angle.

    The deal ignores the seed: the angle is part of the data, which must be the same for every trial.
    """
    config = request.config
    # Importing scikit-learn would take longer than all the rest.
    package = importlib.util.find_spec("sklearn")
    assert package is not None
    assert package.origin is not None
    rows = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    pictures, labels = rows[:, :-1].reshape(-1, 8, 8) / 16, rows[:, -1].astype(np.int64)
    # Sites of one size have to be dealt after the seed has thinned the pool, so they have no angles.
    if request.like or config.partition == "dirichlet-equal":
        upright = _in_memory("digits", {"": {"inputs": pictures, "label": labels}}, request)
        return replace(upright, imbalance=DIGITS_IMBALANCE)
    everyone = np.arange(len(labels))
    names, sites = partition.deal(everyone, labels, np.zeros(len(labels), bool), config, seed=0)
    angles = np.linspace(-WIDEST_ROTATION, WIDEST_ROTATION, len(names)) if len(names) > 1 else [0]
    turned = np.empty_like(pictures)
    for site, angle in enumerate(angles):
        turned[sites == site] = _rotated(pictures[sites == site], angle)
    part = {"inputs": turned, "label": labels, "site": np.array(names)[sites]}
    return replace(_in_memory("digits (simulated sites)", {"": part}, request), imbalance=DIGITS_IMBALANCE)


def _rotated(pictures: Array, degrees: float) -> Array:
    from scipy import ndimage

    turned = ndimage.rotate(pictures, degrees, axes=(1, 2), reshape=False, order=1, mode="grid-constant")
    return np.asarray(turned.clip(0, 1))


def _two_clusters() -> dict[str, Array]:
    """Draw Hybrid-EDL's study: two linearly separable clusters in the plane, of 800 and 200 points."""
    labels = np.repeat([0, 1], [800, 200])
    noise = seeding.generator(0, "two-clusters").normal(0, 0.5, (len(labels), 2))
    return {"inputs": noise + np.array([[-2.0, 0], [2, 0]])[labels], "label": labels}
