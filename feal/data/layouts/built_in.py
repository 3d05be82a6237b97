"""The built-in data sets are asked for by name."""

import importlib.util
import tarfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from feal.data import cache
from feal.data.dataset import Account, Dataset, ReadRequest
from feal.data.layouts import arrays
from feal.data.splitting import partition
from feal.errors import InputError
from feal.maths import seeding
from feal.maths.arrays import Array
from feal.storage import store

DIGITS_IMBALANCE = 10
WIDEST_ROTATION = 30
CIFAR_ARCHIVE = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CIFAR_MD5 = "c32a1d4ab5d03f1284b67883e8d87530"
CIFAR_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")


def read(name: str, request: ReadRequest) -> Dataset:
    if name == "digits":
        return _digits(request)
    if name == "two-clusters":
        return _in_memory("two clusters (simulated)", {"": _two_clusters()}, request)
    folder = cache.root() / "downloads" / name
    if any(folder.glob("[!.]*")) and not (folder / store.LOCK).exists():
        (folder / cache.SUPPLIED).touch()
    with store.exclusive(folder, wait=-1):
        try:
            parts = {part: _download(name, folder, part) for part in ("train", "test")[bool(request.like) :]}
        except (OSError, RuntimeError) as error:
            (folder / cache.SUPPLIED).touch()
            reason = str(error).strip().splitlines()[-1]
            raise InputError(
                f"Could not download {name}: {reason}. Go online, or put its published files in {folder}."
            ) from None
    return _in_memory(name, parts, request)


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
    if request.like:
        return _in_memory("digits", {"": {"inputs": pictures, "label": labels}}, request)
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


def _download(name: str, folder: Path, part: str) -> dict[str, Array]:
    from torchvision import datasets

    if name == "mnist":
        mnist = datasets.MNIST(folder, train=part == "train", download=True)
        return {"inputs": mnist.data.numpy(), "label": mnist.targets.numpy()}
    if name == "svhn":
        svhn = datasets.SVHN(folder, split=part, download=True)
        return {"inputs": svhn.data, "label": svhn.labels}
    # torchvision's CIFAR-10 class unpickles its files, so this reads the publisher's binary edition.
    datasets.utils.download_url(CIFAR_ARCHIVE, folder, "cifar-10-binary.tar.gz", CIFAR_MD5)
    wanted = "data_batch" if part == "train" else "test_batch"
    with tarfile.open(folder / "cifar-10-binary.tar.gz") as archive:
        found = {
            m.name: file.read() for m in archive if wanted in m.name and (file := archive.extractfile(m))
        }
    records = np.frombuffer(b"".join(found[name] for name in sorted(found)), np.uint8).reshape(-1, 3073)
    return {"inputs": records[:, 1:].reshape(-1, 3, 32, 32), "label": np.array(CIFAR_CLASSES)[records[:, 0]]}
