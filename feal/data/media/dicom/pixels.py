"""This module decodes a DICOM file's pixels, as the values that were measured or as a viewer shows them."""

from pathlib import Path
from typing import Any

import numpy as np

from feal.data.limits import MAX_PIXELS, MAX_VOXELS
from feal.data.media import intensity
from feal.data.media.dicom import headers
from feal.errors import InputError
from feal.maths.arrays import Array
from feal.schema import Levels

CT_WINDOW = (-1000.0, 1000.0)
"""In Hounsfield units, from air to bone. A header's own window differs from scanner to scanner."""
AIR = -1024


def values(path: str | Path) -> tuple[Array, tuple[float, float]]:
    """Return a grey file's values as float32, (frames, H, W), and its spacing. See `measured`."""
    with headers.opened(path, pixels=True) as file:
        planes = [measured(plane, file, frame) for frame, plane in enumerate(decoded(file, path))]
    return np.stack(planes), headers.pixel_spacing(path)


def measured(stored: Array, file: Any, frame: int) -> Array:
    """Give a frame in its modality's units, with higher values brighter. Padding is air, or the darkest."""
    plane = rescaled(stored, file, frame).astype(np.float32)
    plane = -plane if headers.is_inverted(file) else plane
    if (padding := _padding(stored, file)).any():
        plane[padding] = AIR if headers.has_hounsfield_units(file) else _darkest(plane[~padding])
    return plane


def _darkest(plane: Array) -> float:
    return float(plane.min()) if plane.size else 0


def rescaled(stored: Array, file: Any, frame: int) -> Array:
    from pydicom.pixels.processing import apply_modality_lut

    scale = headers.of_frame(file, frame, "PixelValueTransformationSequence")
    return np.asarray(apply_modality_lut(stored, scale))


def frames(path: str | Path, window: Levels | None, plainly: bool = False) -> Array:
    """Return uint8, (frames, H, W[, 3]), as a viewer shows them. `window` replaces the file's.

    Read `plainly`, all frames have one linear window, and no pixel is padding.
    """
    with headers.opened(path, pixels=True) as file:
        stored = decoded(file, path)
        if file.PhotometricInterpretation == "PALETTE COLOR":
            return _through_palette(stored, file, plainly)
        if not headers.is_grey(file):
            return intensity.to_bytes(stored, 0, 2 ** int(file.BitsStored) - 1)
        planes = np.stack([rescaled(plane, file, frame) for frame, plane in enumerate(stored)])
        is_ct = file.get("Modality") == "CT" if plainly else headers.has_hounsfield_units(file)
        padding = np.zeros(stored.shape, bool) if plainly else _padding(stored, file)
        if window := window or (CT_WINDOW if is_ct else None):
            shown = intensity.to_bytes(planes, *window)
        else:
            shown = _through_own_windows(planes, file, padding, plainly)
        shown = 255 - shown if headers.is_inverted(file) else shown
        return np.where(padding, np.uint8(0), shown)


def _through_palette(stored: Array, file: Any, plainly: bool) -> Array:
    from pydicom.pixels.processing import apply_color_lut

    colours = apply_color_lut(stored, file)[..., :3]
    # pydicom takes a whole palette to be little-endian, and heeds the order only in a segmented one.
    if not (plainly or file.original_encoding[1]) and "RedPaletteColorLookupTableData" in file:
        colours = colours.byteswap()
    return intensity.to_bytes(colours, 0, np.iinfo(colours.dtype).max)


def _through_own_windows(planes: Array, file: Any, padding: Array, plainly: bool) -> Array:
    from pydicom.pixels.processing import apply_voi_lut

    views = [
        file if plainly else headers.of_frame(file, k, "FrameVOILUTSequence") for k in range(len(planes))
    ]
    if all(view.get("WindowCenter") is not None and view.get("WindowWidth") for view in views):
        functions = ["LINEAR" if plainly else str(view.get("VOILUTFunction")).upper() for view in views]
        return np.stack(list(map(_windowed, planes, views, functions)))
    if all("VOILUTSequence" in view for view in views):
        planes = np.stack(list(map(apply_voi_lut, planes.astype(np.int64), views)))
    stored_as_shown = planes.dtype == np.uint8 or (
        not plainly and file.get("Modality") == "CT" and file.BitsStored <= 8
    )
    if stored_as_shown or padding.all():
        return intensity.to_bytes(planes, 0, 255)
    return intensity.to_bytes(planes, *intensity.Extent.of(planes[~padding] if padding.any() else planes)[:2])


def _windowed(plane: Array, view: Any, function: str) -> Array:
    """Apply the first window, by the formulas of the DICOM standard, PS3.3 C.11.2."""
    centre, width = (float(np.ravel(view.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    if function == "SIGMOID":
        return intensity.to_bytes(np.tanh(2 * (plane - centre) / width), -1, 1)
    return intensity.to_bytes(plane, centre - width / 2, centre + width / 2 - (function != "LINEAR_EXACT"))


def _padding(stored: Array, file: Any) -> Array:
    """Mark the pixels that only fill the frame. A value amid those of the image is a header's mistake."""
    if (value := file.get("PixelPaddingValue")) is None or stored.dtype.kind == "f":
        return np.zeros(stored.shape, bool)
    limit = file.get("PixelPaddingRangeLimit")
    # Scanners write a negative number as unsigned, so that -2000 becomes 63536.
    low, high = np.sort(np.array([value, value if limit is None else limit]).astype(stored.dtype))
    below, above = stored < low, stored > high
    return np.asarray(~(below | above) & ~(below.any() & above.any()))


def decoded(file: Any, path: str | Path) -> Array:
    """Return the stored values, (frames, H, W[, 3])."""
    count = headers.frame_count(file)
    if file.Rows * file.Columns > MAX_PIXELS or count * file.Rows * file.Columns > MAX_VOXELS:
        raise InputError(
            f"{path} has over {MAX_PIXELS:,} pixels in a frame, or {MAX_VOXELS:,} in all. Shrink it."
        )
    _require_decoder(file, path)
    return np.asarray(file.pixel_array if count > 1 else file.pixel_array[None])


def _require_decoder(file: Any, path: str | Path) -> None:
    from pydicom import uid
    from pydicom.pixels.decoders.base import get_decoder

    syntax = file.file_meta.TransferSyntaxUID
    name = syntax.name if syntax.name != str(syntax) else "a private format"
    fault = f"{path} is stored as {name}, for which no decoder is installed."
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise InputError(f"{fault} Export it again without compression.") from None
    is_deep_jpeg = syntax == uid.JPEGExtended12Bit and file.BitsStored > 8
    if not decoder.is_available or (is_deep_jpeg and "pylibjpeg" not in decoder.available_plugins):
        package = "pylibjpeg-openjpeg" if syntax in uid.JPEG2000TransferSyntaxes else "pylibjpeg-libjpeg"
        raise InputError(f"{fault} It needs {package}, which comes with: pip install 'feal[dicom]'.")
