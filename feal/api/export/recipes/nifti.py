"""A NIfTI file, or one for each channel: as a batch of one volume, or of slices if the model takes those."""

from typing import Any

import nibabel
import numpy as np
from PIL import Image


def from_nifti(about: dict[str, Any], *paths: str) -> Any:
    grid = np.array(about["shape"][1:])
    channels = []
    for path in paths:
        scan = nibabel.as_closest_canonical(nibabel.Nifti1Image.from_image(nibabel.load(path)))
        spacing = np.linalg.norm(scan.affine[:3, :3], axis=0)
        across = spacing.argmax() if spacing.max() > 1.5 * spacing[2] else 2  # Axial, or the coarse axis.
        every = np.nan_to_num(scan.get_fdata(dtype=np.float32), posinf=0, neginf=0)
        for voxels in np.moveaxis(every.reshape(*every.shape[:3], -1), 3, 0):
            black, white = map(float, about["black_and_white"]["scans"] or np.percentile(voxels, (0.5, 99.5)))
            black, white = (black, white) if white > black else (voxels.min(), voxels.max())
            levels = np.rint((voxels.clip(black, white) - black) * (255 / (white - black))).astype(np.uint8)
            upright = np.moveaxis(levels, across, 0).transpose(0, 2, 1)[:, ::-1, ::-1]
            steps = np.array(
                [float(f"{step:.3g}") for step in (spacing[across], *np.delete(spacing, across)[::-1])]
            )
            size = inner_size(about, upright.shape, steps)
            *slices, height, width = size
            volume = resized(upright, height, width)
            volume = resized(volume.swapaxes(0, 1), slices[0], width).swapaxes(0, 1) if slices else volume
            margins = [(gap // 2, gap - gap // 2) for gap in grid - size]
            channels.append(np.pad(volume, [(0, 0)] * (not slices) + margins))
    batch = np.stack(channels)[None] if slices else np.stack(channels, axis=1)
    return batch.astype(np.float32) / 255


def inner_size(about: dict[str, Any], shape: Any, steps: Any) -> Any:
    grid = np.array(about["shape"][1:])
    extent = (np.array(shape) * (1 if about.get("spacing_in") == "voxels" else steps))[-len(grid) :]
    wanted = np.rint(extent / about["spacing"]).clip(1) if "spacing" in about else extent
    scale = min(*grid / wanted, 1 if "spacing" in about else np.inf)
    return np.rint(wanted * scale).clip(1).astype(int) if about["padded"] else grid


def resized(planes: Any, height: int, width: int) -> Any:
    return np.array([Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in planes])
