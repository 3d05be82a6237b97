"""Made-up multi-label images: `python experiments/two_digits.py FILE.npz`.

Each shows two of scikit-learn's handwritten digits side by side. No digit of a test image is in the pool.
"""

import sys

import numpy as np
from sklearn.datasets import load_digits

SIZES = {"train": 3000, "test": 1000}


def save(file: str) -> None:
    digits, rng, arrays = load_digits(), np.random.default_rng(0), {}
    for (part, size), own in zip(SIZES.items(), np.split(rng.permutation(1797), [1350]), strict=True):
        left, right = rng.choice(own, (2, size))
        pixels = np.concatenate([digits.images[left], digits.images[right]], axis=2)
        arrays[f"{part}_images"] = np.rint(pixels * 255 / 16).astype(np.uint8)
        arrays[f"{part}_labels"] = np.eye(10, dtype=np.uint8)[digits.target[[left, right]]].max(axis=0)
    np.savez_compressed(file, **arrays)


if __name__ == "__main__":
    save(sys.argv[1])
