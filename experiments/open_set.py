"""The cells, with photographs among them: `python experiments/open_set.py DATA`.

It makes DATA/cells_and_photographs from DATA/wbc_4sources and DATA/cifar10_ood. Each laboratory gets
photographs in proportion to its cells, so all pools are equally impure.
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def make(data: Path) -> None:
    out, parts = data / "cells_and_photographs", []
    for name in "wbc_4sources", "cifar10_ood":
        shutil.copytree(data / name / "images", out / name / "images", dirs_exist_ok=True)
        part = pd.read_csv(data / name / "manifest.csv", usecols=["path", "label", "site"])
        parts.append(part.assign(path=f"{name}/" + part.path))
    cells, photographs = parts
    evenly = np.sort(cells.site.to_numpy())[np.arange(len(photographs)) * len(cells) // len(photographs)]
    photographs = photographs.assign(label="photograph", site=np.random.default_rng(0).permutation(evenly))
    pd.concat([cells, photographs]).to_csv(out / "manifest.csv", index=False)


if __name__ == "__main__":
    make(Path(sys.argv[1]))
