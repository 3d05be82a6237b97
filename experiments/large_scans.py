"""Peak memory on twenty made-up CT scans: `python experiments/large_scans.py FOLDER [--set KEY=VALUE]...`.

One site labels two scans, trains for a round, and queries the rest with FEAL. The cache starts empty.
"""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nibabel
import numpy as np

SHAPE, SCANS = (512, 512, 300), 20
SETTINGS = (
    "data.unit=volume",
    "data.sites=1",
    "data.test=0.05",
    "train.rounds=1",
    "query.cycles=2",
    "query.budget=2",
)


def write(folder: Path) -> None:
    """Noise with a bright box, and the box as its mask."""
    rng = np.random.default_rng(0)
    for number in range(SCANS):
        mask, corner = np.zeros(SHAPE, np.uint8, order="F"), rng.integers(20, 180, 3)
        mask[tuple(map(slice, corner, corner + 100))] = 1
        scan = rng.integers(-100, 100, SHAPE[::-1], np.int16).T + 200 * mask
        for kind, voxels in {"images": scan, "masks": mask}.items():
            (folder / kind).mkdir(parents=True, exist_ok=True)
            nibabel.save(
                nibabel.Nifti1Image(voxels, np.diag([0.7, 0.7, 1, 1])), folder / kind / f"{number}.nii"
            )


if __name__ == "__main__":
    root, *more = sys.argv[1:]
    data, work = Path(root) / "scans", Path(root) / "work"
    if not data.exists():
        write(data)
    shutil.rmtree(work, ignore_errors=True)
    words = [f"--data={data}", f"--out={work / 'run'}", *(f"--set={own}" for own in SETTINGS), *more]
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "feal", "run", *words], env=os.environ | {"FEAL_CACHE": str(work)}, check=True
    )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024
    print(f"Peak memory {peak / 1e9:.2f} GB, in {time.perf_counter() - start:.0f} s")
