"""Scans whose sides are known: a bright mark lies towards the patient's left, front and head."""

import nibabel
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

AIR, WATER, MARK = -1000, 0, 700
MARKED_SIDES = set("LAS")


def phantom(shape, affine):
    """Hounsfield units on a grid. `affine` leads to NIfTI's axes, which point right, forwards and up."""
    places = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    low, high = places.min(axis=(0, 1, 2)), places.max(axis=(0, 1, 2))
    shares = np.where(high > low, (places - low) / np.maximum(high - low, 1e-9), np.nan)
    voxels = np.where((np.abs(shares - 0.5) > 0.45).any(axis=-1), AIR, WATER).astype(np.int16)
    voxels[~(np.abs(shares - (0.2, 0.8, 0.8)) > 0.12).any(axis=-1)] = MARK
    return voxels


def nifti(path, codes="RAS", shape=(20, 16, 12), spacing=(1, 1.25, 1.25)):
    """`codes` are the sides to which the stored axes point. `shape` and `spacing` are in RAS order."""
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = 5, -7, 11
    turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("RAS", codes)))
    nibabel.save(nibabel.Nifti1Image(phantom(shape, affine), affine).as_reoriented(turn), path)
    return path


def dicom(path, stored, shown="MONOCHROME2", **header):
    file = Dataset()
    file.file_meta = FileMetaDataset()
    file.SOPClassUID, file.Modality = uid.CTImageStorage, "CT"
    file.set_pixel_data(np.ascontiguousarray(stored), shown, 8 * stored.itemsize)
    file.update(header)
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)
    return path


def slices(folder, across, down, count=1):
    """CT of 20 rows by 16 columns, 0.5 and 0.75 mm apart. DICOM's axes point left, back and up."""
    step, series = 3 * np.cross(across, down), uid.generate_uid()
    affine = np.eye(4)
    affine[:3, :3] = np.diag([-1, -1, 1]) @ np.column_stack(
        [step, 0.5 * np.array(down), 0.75 * np.array(across)]
    )
    header = {"ImageOrientationPatient": [*across, *down], "PixelSpacing": [0.5, 0.75]}
    header |= {"RescaleSlope": 2, "RescaleIntercept": -1024, "SeriesInstanceUID": series}
    return [
        dicom(
            folder / f"{k}.dcm",
            ((plane + 1024) // 2).astype(np.uint16),
            **header,
            ImagePositionPatient=(k * step).tolist(),
        )
        for k, plane in enumerate(phantom((count, 20, 16), affine))
    ]
