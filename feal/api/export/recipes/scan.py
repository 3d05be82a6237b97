"""A NIfTI file, or one for each channel: as a batch of one volume, or of slices if the model takes those."""

from typing import Any

import nibabel
import numpy as np
from monai.transforms.spatial.array import Resize
from PIL import Image


def from_nifti(about: dict[str, Any], *paths: str) -> Any:
    grid, channels = np.array(about["shape"][1:]), list[Any]()
    for path in paths:
        scan = nibabel.as_closest_canonical(nibabel.Nifti1Image.from_image(nibabel.load(path)))
        spacing = np.linalg.norm(scan.affine[:3, :3], axis=0)
        across = spacing.argmax() if spacing.max() > 1.5 * spacing[2] else 2  # Axial, or the coarse axis.
        spacing *= {"meter": 1000, "micron": 0.001}.get(scan.header.get_xyzt_units()[0], 1)
        steps = [float(f"{step:.3g}") for step in (spacing[across], *np.delete(spacing, across)[::-1])]
        every = np.nan_to_num(scan.get_fdata(dtype=np.float32), posinf=0, neginf=0)
        for voxels in np.moveaxis(every.reshape(*every.shape[:3], -1), 3, 0):
            window, mean, reach = about["windows"][len(channels)], voxels.mean(), 4 * (voxels.std() or 1)
            black, white = window or (mean - reach, mean + reach)
            shades = ((voxels - black) / (white - black)).clip(0, 1)
            upright = np.moveaxis(shades, across, 0).transpose(0, 2, 1)[:, ::-1, ::-1].copy()
            size = inner_size(about, upright.shape, np.array(steps))
            margins = [(0, 0)] * (3 - len(grid)) + [(gap // 2, gap - gap // 2) for gap in grid - size]
            channels.append(np.pad(resampled(upright, size), margins, constant_values=0 if window else 0.5))
    return np.stack(channels)[None] if len(grid) == 3 else np.stack(channels, axis=1)


def inner_size(about: dict[str, Any], shape: Any, steps: Any) -> Any:
    grid = np.array(about["shape"][1:])
    if not about["padded"]:
        return grid
    extent = (np.array(shape) * (steps if about["spacing_in"] == "mm" else 1))[-len(grid) :]
    wanted = np.rint(extent / about["spacing"]).clip(1)
    return np.rint(wanted * min(*grid / wanted, 1)).clip(1).astype(int)


def resampled(volume: Any, size: Any) -> Any:
    if len(size) == 2:
        return np.array(
            [Image.fromarray(p).resize((size[1], size[0]), Image.Resampling.BILINEAR) for p in volume]
        )
    averaged = np.where(2 * size <= volume.shape, size, volume.shape)
    halfway = Resize(averaged.tolist(), mode="area")(volume[None])
    return np.asarray(Resize(size.tolist(), mode="trilinear")(halfway))[0]
