"""Each kind of sample knows its geometry, and the way back to its file's grid."""

import io

import nibabel
import numpy as np
import pytest
from PIL import Image

from feal.data.media.native import slice_of
from feal.schema import geometry

VALUES = [["0"], ["255"]]


@pytest.fixture
def scans(tmp_path):
    """Two scans of 8 × 12 voxels and 4 slices, stored from right to left, with their masks."""
    for folder in ("images", "masks"):
        (tmp_path / folder).mkdir()
        for number in range(2):
            voxels = np.zeros((8, 12, 4), np.uint8)
            voxels[:4, 6:, 2:] = 255
            voxels[7, 0, 0] = number * (folder == "images")
            nibabel.save(
                nibabel.Nifti1Image(voxels, np.diag([-1, 1, 1.2, 1])), tmp_path / folder / f"{number}.nii"
            )
    return tmp_path


def test_an_images_mask_returns_to_the_files_size(save, whole, tmp_path):
    box = np.zeros((32, 48), np.uint8)
    box[:16, 24:] = 255
    save("images/0.png", box), save("masks/0.png", box)
    found = whole(tmp_path, image_size=24)
    assert found.site.pool.geometry == geometry.Image((1, 24, 24))
    mask = found.site.pool.placement(0, found.schema).restored(found.targets[0])
    content, suffix = found.site.pool.native(0).mask_file(mask, VALUES)
    assert suffix == ".png"
    np.testing.assert_array_equal(Image.open(io.BytesIO(content)), box)


def test_a_volumes_mask_returns_to_the_files_grid_and_orientation(scans, whole):
    found = whole(scans, unit="volume", volume_size=[4, 6, 8])
    pool = found.site.pool
    assert pool.geometry == geometry.Volume((1, 4, 6, 8))
    assert pool.ends_scan.all()
    content, suffix = pool.native(0).mask_file(found.targets[0], VALUES)
    (file := scans / f"mask{suffix}").write_bytes(content)
    written, original = nibabel.load(file), nibabel.load(scans / "masks/0.nii")
    np.testing.assert_array_equal(written.affine, original.affine)
    np.testing.assert_array_equal(written.get_fdata(), original.get_fdata())


def test_a_slice_knows_its_place_in_its_scan(scans, whole):
    pool = whole(scans).site.pool
    assert pool.geometry == geometry.Slice((1, 12, 8))
    assert pool.ends_scan.tolist() == [False, False, False, True] * 2
    assert [pool.native(index).index for index in range(8)] == [0, 1, 2, 3] * 2


def test_a_slice_whose_id_was_taken_keeps_its_number():
    assert list(map(slice_of, ["a.nii#012", "a.nii#012+", "a.png", "12"])) == [12, 12, 0, 0]
