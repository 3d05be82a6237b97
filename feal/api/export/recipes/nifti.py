"""A NIfTI file, or one for each channel: as a batch of one volume, or of slices if the model takes those."""

from typing import Any

import nibabel
import numpy as np
from PIL import Image


def from_nifti(about: dict[str, Any], *paths: str) -> Any:
    *slices, height, width = about["shape"][1:]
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
            volume = resized(upright, height, width)
            channels.append(
                resized(volume.swapaxes(0, 1), slices[0], width).swapaxes(0, 1) if slices else volume
            )
    batch = np.stack(channels)[None] if slices else np.stack(channels, axis=1)
    return batch.astype(np.float32) / 255


def resized(planes: Any, height: int, width: int) -> Any:
    return np.array([Image.fromarray(p).resize((width, height), Image.Resampling.BILINEAR) for p in planes])
