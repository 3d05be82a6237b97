"""The built-in data sets that are downloaded are read from their publishers' files."""

import tarfile
from pathlib import Path

import numpy as np

from feal.data import cache
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.storage import store

CIFAR_HOME = "https://www.cs.toronto.edu/~kriz"
CIFAR_ARCHIVES = {
    "cifar10": ("cifar-10-binary.tar.gz", "c32a1d4ab5d03f1284b67883e8d87530"),
    "cifar100": ("cifar-100-binary.tar.gz", "03b5dce01913d631647c71ecec9e9cb8"),
}
CIFAR10_CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR_SHAPE = (3, 32, 32)
_MNISTS = {"mnist": "MNIST", "fashion-mnist": "FashionMNIST"}

Part = dict[str, Array]


def parts(name: str, splits: list[str]) -> dict[str, Part]:
    """Give the inputs and labels of these splits, from the cache or else from the publisher."""
    folder = cache.root() / "downloads" / name
    if any(folder.glob("[!.]*")) and not (folder / store.LOCK).exists():
        (folder / cache.SUPPLIED).touch()
    read = _mnist if name in _MNISTS else _cifar if name in CIFAR_ARCHIVES else _svhn
    with store.exclusive(folder, wait=-1):
        try:
            return {split: read(name, folder, split) for split in splits}
        except (OSError, RuntimeError) as error:
            (folder / cache.SUPPLIED).touch()
            reason = str(error).strip().splitlines()[-1]
            place = folder / _MNISTS[name] / "raw" if name in _MNISTS else folder
            raise InputError(
                f"Could not download {name}: {reason}. Go online, or put its published files in {place}."
            ) from None


def classes(name: str) -> list[str] | None:
    """Give the publisher's order of the classes, where it is not that of their names."""
    from torchvision import datasets

    return list(datasets.FashionMNIST.classes) if name == "fashion-mnist" else None


def _mnist(name: str, folder: Path, split: str) -> Part:
    from torchvision import datasets

    found = getattr(datasets, _MNISTS[name])(folder, train=split == "train", download=True)
    labels, names = found.targets.numpy(), classes(name)
    return {"inputs": found.data.numpy(), "label": np.array(names)[labels] if names else labels}


def _svhn(_: str, folder: Path, split: str) -> Part:
    from torchvision import datasets

    found = datasets.SVHN(folder, split=split, download=True)
    return {"inputs": found.data, "label": found.labels}


def _cifar(name: str, folder: Path, split: str) -> Part:
    """torchvision's CIFAR classes unpickle their files, so this reads the publisher's binary editions."""
    from torchvision.datasets.utils import download_url

    file, md5 = CIFAR_ARCHIVES[name]
    download_url(f"{CIFAR_HOME}/{file}", folder, file, md5)
    wanted = ("train.bin", "data_batch") if split == "train" else ("test.bin", "test_batch")
    with tarfile.open(folder / file) as archive:
        members = (m for m in archive if Path(m.name).name.startswith((*wanted, "fine_label_names")))
        found = {Path(m.name).name: content.read() for m in members if (content := archive.extractfile(m))}
    # A record is its label and then its pixels. CIFAR-100 has a coarse label before the fine one.
    start = 2 if name == "cifar100" else 1
    names = found.pop("fine_label_names.txt").decode().split() if name == "cifar100" else CIFAR10_CLASSES
    records = np.frombuffer(b"".join(found[member] for member in sorted(found)), np.uint8)
    records = records.reshape(-1, start + np.prod(CIFAR_SHAPE))
    pictures = records[:, start:].reshape(-1, *CIFAR_SHAPE)
    return {"inputs": pictures, "label": np.array(names)[records[:, start - 1]]}
