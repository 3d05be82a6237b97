"""Masks that lie otherwise than their images, and TIFF stacks."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from feal.data.media.native import read_mask
from feal.errors import InputError

BOX = np.zeros((20, 30), np.uint8)
BOX[2:8, 3:12] = 1
ORGAN = np.zeros((24, 24, 8), np.uint8)
ORGAN[4:10, 12:18, 2:6] = 1
STACK = np.stack([np.roll(BOX, 2 * i, axis=0) for i in range(6)])


def exif(orientation):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = orientation
    return tags


def covers(found):
    return np.array_equal(found.inputs[:, 0] > 0.5, found.targets == 1) and found.targets.any()


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_a_mask_that_fits_only_the_stored_pixels_is_turned(save, whole, tmp_path, orientation):
    save("images/0.png", BOX * 255, exif=exif(orientation)), save("masks/0.png", BOX)
    found = whole(tmp_path)
    assert covers(found)
    assert "1 masks are turned" in found.warnings


@pytest.mark.parametrize("orientation", [2, 3, 6])
def test_a_mask_without_its_images_orientation_gets_a_warning(save, whole, tmp_path, orientation):
    with Image.open(save("images/0.png", BOX * 255, exif=exif(orientation))) as image:
        save("masks/0.png", np.asarray(ImageOps.exif_transpose(image)))
    found = whole(tmp_path)
    assert covers(found)
    assert "EXIF orientation" in found.warnings
    save("masks/0.png", BOX, exif=exif(orientation))
    assert covers(whole(tmp_path))
    assert "masks" not in whole(tmp_path).warnings


def test_a_mask_at_another_scale_gets_a_warning(save, whole, tmp_path):
    save("images/0.png", BOX * 255), save("masks/0.png", BOX.repeat(2, 0).repeat(2, 1))
    found = whole(tmp_path)
    assert covers(found)
    assert "1 masks differ in size" in found.warnings


def placed(origin, spacing=(1.0, 1.0, 1.0)):
    return nibabel.affines.from_matvec(np.diag(spacing), origin)


@pytest.fixture
def scan(tmp_path):
    def write(mask, affine):
        for folder, voxels, place in (("images", ORGAN * 200, placed((5, 6, 7))), ("masks", mask, affine)):
            (tmp_path / folder).mkdir()
            nibabel.save(
                nibabel.Nifti1Image(np.ascontiguousarray(voxels), place), tmp_path / folder / "0.nii"
            )
        return tmp_path

    return write


@pytest.mark.parametrize(
    ("mask", "affine", "warning"),
    [
        (ORGAN, placed((5.001, 6, 7)), ""),
        (np.roll(ORGAN, -9, axis=1), placed((5, 15, 7)), "resampled"),
        (ORGAN[4:10, 12:18, 2:6], placed((9, 18, 9)), "resampled"),
        (ORGAN[::2, ::2], placed((5.5, 6.5, 7), (2.0, 2.0, 1.0)), "resampled"),
        (ORGAN[::-1], placed((28, 6, 7), (-1.0, 1.0, 1.0)), "resampled"),
        (ORGAN, np.eye(4), "voxel for voxel"),
        (ORGAN, placed((500, 6, 7)), "voxel for voxel"),
        (ORGAN, placed((5, 6, 7), (1.1, 1.1, 1.0)), "voxel for voxel"),
    ],
)
def test_a_mask_lands_on_its_organ(scan, whole, mask, affine, warning):
    found = whole(scan(mask, affine))
    assert covers(found)
    assert warning in found.warnings
    assert ("masks" in found.warnings) == bool(warning)


def test_a_window_applies_to_volumes(scan, whole):
    found = whole(scan(ORGAN, placed((5, 6, 7))), intensity=[0, 1000])
    assert found.inputs.max() == pytest.approx(0.2)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32, np.float64])
def test_the_pages_of_a_tiff_are_slices_that_stay_together(simulate, whole, tmp_path, dtype):
    white = np.iinfo(dtype).max if np.issubdtype(dtype, np.integer) else 1
    for folder, pages in {"images": STACK.astype(dtype) * white, "masks": STACK}.items():
        (tmp_path / folder).mkdir()
        for i in range(4):
            with tifffile.TiffWriter(tmp_path / folder / f"{i}.tif") as file:
                file.write(np.roll(pages, i, axis=2), photometric="minisblack")
                file.write(pages[0, ::2, ::2], subfiletype=1)
    found = whole(tmp_path)
    assert covers(found)
    assert (len(found.ids), found.ids[1][-4:]) == (24, "#001")
    assert "left out" not in found.warnings
    np.testing.assert_array_equal(read_mask(tmp_path / "masks/0.tif", found.schema, 3), STACK[3])
    (site,) = simulate(tmp_path, sites=1, test=0.25).sites.values()
    assert (len(site.test), len({name.partition("#")[0] for name in site.test.ids})) == (6, 1)


def test_pages_that_are_channels_are_refused_and_further_frames_are_pointed_out(save, whole, tmp_path):
    frames = [Image.fromarray(page * 255) for page in STACK]
    save("a/0.gif", frames[0], save_all=True, append_images=frames[1:]), save("b/1.png", BOX)
    assert "1 files hold further frames" in whole(tmp_path).warnings
    tifffile.imwrite(tmp_path / "a/2.tif", STACK[:2], imagej=True, metadata={"axes": "CYX"})
    with pytest.raises(InputError, match="are channels"):
        whole(tmp_path)
