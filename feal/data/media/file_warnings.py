"""These warnings about files follow a count, and name no file, since they leave the site."""

from collections.abc import Mapping

DIM_DEEP = "16-bit images are nearly black. If they use 12 bits, set data.bit_depth."
DIM = "images show almost no contrast on the data's intensity scale. Check their units, and data.intensity."
CLIPPED = "images have values beyond the data's intensity scale, which are clipped. See data.intensity."
UNSCALED = (
    "images hold values for which the model has no scale, so each is stretched between its own extremes. "
    "Give them as the training images were."
)
FIRST_PAGE = "files hold further frames, or pages of another size, which are left out."
MERGED = (
    "images have several masks, which are merged: a pixel is foreground if any marks it. "
    "To use just one of them, set data.mask."
)
_LOOK = "Check them with `feal inspect --sheet`."
RESIZED = f"masks differ in size from their images, and are stretched to fit. {_LOOK}"
TURNED = f"masks are turned as their images' EXIF orientation says, since only then do they fit. {_LOOK}"
ORIENTATION = (
    "masks differ from their images in EXIF orientation. Each file is read as a viewer shows it, which "
    f"misplaces a mask that was drawn on the stored pixels. {_LOOK}"
)
RESAMPLED = f"masks differ from their volumes in geometry, and are resampled to the volumes' grids. {_LOOK}"
OVERLAID = f"masks lack their volumes' geometry, and are laid on voxel for voxel. {_LOOK}"
TILTED = f"masks are on square grids, and are resampled to series whose gantry was tilted. {_LOOK}"
STACKED = f"masks have a slice for each of an uneven series' slices, and are laid on those. {_LOOK}"
UNEVEN = "DICOM series change their step between slices, and are resampled to the finer one."
LEFT_OUT = (
    "DICOM series lie beside localisers or other objects that are not their slices, which are left out."
)
PLANE = "volumes have their slices in another plane than the first, so the model sees them turned."
SHRUNK = "scans cover more than the model's grid, and are shrunk to fit it. Crop them as the others are."
NOT_CT = "scans do not seem to be in Hounsfield units, though the model takes CT. Check how they were saved."
CHANNELS = "cases have channels that differ in geometry, which are laid together voxel for voxel."


def notes(counts: Mapping[str, int]) -> list[str]:
    return [f"{count} {remark}" for remark, count in counts.items()]
