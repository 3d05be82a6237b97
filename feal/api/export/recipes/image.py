"""An image file, or one file for each channel, as a batch of one."""

from typing import Any

import numpy as np
from PIL import Image, ImageOps


def from_image(about: dict[str, Any], *paths: str) -> Any:
    channels, height, width = about["shape"]
    planes = []
    for path in paths:
        with Image.open(path) as file:
            columns, rows = file.size
            file.draft(None, (2 * max(height, width),) * 2)  # A large JPEG is decoded at a smaller size.
            image = ImageOps.exif_transpose(file)
            columns, rows = (columns, rows) if image.size == file.size else (rows, columns)
        if image.mode.startswith(("I", "F")):
            black, white = about["black_and_white"]["uint16" if image.mode.startswith("I;16") else "other"]
            values = np.nan_to_num(np.asarray(image, np.float32).clip(black, white), nan=black)
            image = Image.fromarray(np.rint((values - black) * (255 / (white - black))).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image = image.convert("RGB" if channels > len(paths) else "L")
        scale = min(height / rows, width / columns)
        h, w = (
            (max(round(side * scale), 1) for side in (rows, columns)) if about["padded"] else (height, width)
        )
        pixels = np.atleast_3d(np.asarray(image.resize((w, h), Image.Resampling.BILINEAR)))
        top, left = (height - h) // 2, (width - w) // 2
        planes.append(np.pad(pixels, [(top, height - h - top), (left, width - w - left), (0, 0)]))
    return np.concatenate(planes, axis=2).transpose(2, 0, 1)[None].astype(np.float32) / 255
