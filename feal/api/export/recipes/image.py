"""An image file, or one file for each channel, as a batch of one."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps


def from_image(about: dict[str, Any], *paths: str) -> Any:
    channels, height, width = about["shape"]
    planes = []
    for path in paths:
        with Image.open(path) as file:
            file.draft(None, (2 * max(height, width),) * 2)  # A large JPEG is decoded at a smaller size.
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith(("I", "F")):
            black, white = about["black_and_white"]["uint16" if image.mode.startswith("I;16") else "other"]
            values = np.nan_to_num(np.asarray(image, np.float32).clip(black, white), nan=black)
            image = Image.fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB" if channels > len(paths) else "L")
        planes.append(np.atleast_3d(np.asarray(image.resize((width, height), Image.Resampling.BILINEAR))))
    return np.concatenate(planes, axis=2).transpose(2, 0, 1)[None].astype(np.float32) / 255
